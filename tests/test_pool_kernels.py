"""Every pooling kernel in the registry, at every lane width, against the reference.

Inputs, outputs and scratch lie against unmapped pages, so a stray access ends the process.
"""

import math
import os

import numpy as np
import pytest
import reference
from checks import FLOATS, INTEGERS, assert_matches_reference, random_array
from harness import TARGETS, DoesNotFit, guarded, only
from hypothesis import assume, given, reject, seed, settings
from hypothesis import strategies as st

import lanewise as lw
from lanewise._plan import registry

EXAMPLES = int(os.environ.get("KERNEL_EXAMPLES", "25"))
KERNELS = sorted({kernel.name for kernel in registry.rows("max_pool")})
FEW, MANY = [1, 1, 1, 2, 3, 4], [5, 8, 19, 64, 67, 150]
# Shapes that each kernel is for: pooled ranks, channels, planes, longest inner axis, widest window.
HABITATS = {
    "pool_pixels": ([1, 2, 2, 3], MANY, [1, 2], 23, 5),
    "pool_rows": ([1, 2, 2, 3], FEW, [1, 3], 300, 5),
    "pool_planes": ([1, 2, 2, 3], FEW, [64, 67], 19, 13),
    "pool_equal_runs": ([1], FEW, [1, 37, 70], 900, 130),
    "pool_runs": ([1], FEW, [1, 3, 37], 900, 300),
    "pool_lines": ([1, 2, 2, 3], FEW, [1, 2], 700, 70),
    "pool_channels": ([1, 2, 2, 3, 4], [1, 3, *MANY], [1, 2], 40, 13),
}


@st.composite
def calls(draw, kernel):
    ranks, channels, planes, longest, widest = HABITATS[kernel]
    # NumPy draws the details: Hypothesis would keep most of them at their minimum.
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))

    def pick(options):
        return options[rng.integers(len(options))]

    rank = pick(ranks)
    lengths = [int(rng.integers(1, 30 // rank**2 + 6)) for _ in range(rank - 1)]
    lengths.append(int(rng.integers(1, pick([longest, longest, longest // 4]) + 1)))
    shape = (pick(planes), *lengths, pick(channels))
    keywords = {"axes": tuple(range(1, rank + 1))}
    op = pick(["max", "min", "avg", "avg", "avg", "sum", "lp"])
    family = pick(["", "", "", "adaptive_", "global_"]) if op in ("max", "avg") else ""
    if family == "adaptive_":
        keywords["output_size"] = [int(rng.integers(1, min(n, 40) + 3)) for n in lengths]
    elif not family:
        sizes = [int(rng.integers(1, min(widest, 9 if rank < 3 else 3) + 1)) for _ in lengths]
        sizes[-1] = int(rng.integers(1, widest + 1))
        keywords |= {
            "size": sizes,
            "stride": [pick([1, 1, 1, 2, 2, 3, 4, k]) for k in sizes],
            "dilation": [pick([1] * 7 + [2, 3]) for _ in sizes],
            "padding": pick([0, "same", [rng.integers(0, k, 2).tolist() for k in sizes]]),
            "ceil_mode": pick([False, True, "keep"]),
        }
        try:
            reference.sliding_windows(shape, **keywords)
        except ValueError:
            reject()
    dtype = pick([FLOATS[2], pick(FLOATS), pick(INTEGERS)])
    if op == "lp":
        keywords["p"] = pick([1, 2, 2, 3, 1.5, math.inf])
    else:
        keywords["nan_policy"] = pick(["propagate", "propagate", "omit"])
    if op == "avg":
        keywords["rounding"] = pick(["half_even", "half_away", "trunc"])
        if not family:
            keywords["divisor"] = pick(["valid", "valid", "padded", "size", -3, 2.5])
    if op in ("avg", "sum") and rng.random() < 0.25:
        keywords["dtype"] = pick(FLOATS if dtype in FLOATS else FLOATS + INTEGERS)
    assume(math.prod(shape) <= 60_000)
    return f"{family}{op}_pool", random_array(rng, shape, dtype, rng.random() < 0.4), keywords


def test_every_kernel_has_a_habitat():
    assert sorted(HABITATS) == KERNELS


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.name)
@pytest.mark.parametrize("kernel", KERNELS)
def test_a_kernel_matches_the_reference_and_stays_inside_its_arrays(kernel, target):
    @seed(f"{kernel} {target.vector_bits}")
    @settings(max_examples=EXAMPLES)
    @given(calls(kernel))
    def check(call):
        name, x, keywords = call
        function = getattr(lw, name)
        with only(kernel, target):
            try:
                result = function(guarded(x, at_end=False), **keywords)
            except DoesNotFit:
                reject()
            assert_matches_reference(name, x, result, **keywords)
            for at_end in (False, True):
                out = guarded(np.full_like(result, 77), at_end)
                function(guarded(x, at_end), **keywords, out=out)
                assert out.tobytes() == result.tobytes()

    check()
