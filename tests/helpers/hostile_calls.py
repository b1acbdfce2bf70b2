"""Throws hostile calls at the whole public API. `test_hostile` runs it under caps."""

import contextlib
import os
import pickle
import signal

import numpy as np
from hypothesis import HealthCheck, Phase, given, note, seed, settings, strategies as st

import lanewise as lw
from tests.helpers import reference, reference_indices
from tests.helpers.activation_formulas import REFERENCES
from tests.helpers.checks import (
    COPYABLE,
    FLOATS,
    INTEGERS,
    NUMBERS,
    ORDERED,
    assert_same_bits,
    blank_like,
)
from tests.helpers.hostile_arrays import JUNK, arrays, laid_out, shapes
from tests.helpers.hostile_judge import ARRAYS, REFUSALS, assert_clear, judge, parameters
from tests.helpers.reference_softmax import SOFTMAXES
from tests.helpers.samples import parts

SCALE = float(os.environ.get("HOSTILE_SCALE", 1))
SEED = int(os.environ.get("HOSTILE_SEED", 0))
_SECONDS_FOR_A_CALL = 5
one_of = st.sampled_from


def accepted(name, options):
    return {key: value for key, value in options.items() if key in parameters(name)}


@st.composite
def geometries(draw, name):
    """A shape, arguments, and the shape that they pool it to: None if they do not fit."""
    shape = draw(shapes())
    longest_first = sorted(range(len(shape)), key=lambda axis: shape[axis] == 1)
    axes = draw(st.permutations(longest_first[:5]))[: draw(st.integers(1, 3))]

    def each(*values):
        return draw(one_of(values) | st.tuples(*[one_of(values)] * len(axes)))

    geometry = {"axes": [axis - len(shape) * draw(st.booleans()) for axis in axes]}
    if name.startswith("adaptive"):
        geometry["output_size"] = each(2, 1, 3, 8)
    elif not name.startswith("global"):
        geometry |= {
            "size": each(2, 3, 1, 5, 40),
            "stride": each(1, 2, 3, 2**40),
            "dilation": each(1, 1, 1, 2, 2**30),
            "padding": draw(one_of(["same", "causal", "same_lower", 0, 1])),
            "ceil_mode": draw(one_of([False, True, "keep"])),
        }
    try:
        windows = reference.windows_of(name, shape, **geometry)
    except ValueError:
        return shape, geometry, None
    return shape, geometry, reference_indices.pooled_shape(shape, windows)


@st.composite
def pooling(draw, name):
    shape, geometry, pooled = draw(geometries(name))
    x = draw(arrays(shape, NUMBERS if name.split("_")[-2] in ("avg", "sum", "lp") else ORDERED))
    options = {
        "nan_policy": draw(one_of(["propagate", "omit"])),
        "divisor": draw(one_of(["valid", "padded", "size", -3])),
        "rounding": draw(one_of(["half_even", "half_away", "trunc"])),
        "return_indices": draw(st.booleans()),
        "index_space": draw(one_of(["plane", "tensor"])),
        "keepdims": draw(st.booleans()),
        "p": draw(one_of([2, 1, 0.5, 30, np.inf])),
    }
    return {"x": x, **geometry, **accepted(name, options)}, pooled is not None


@st.composite
def unpooling(draw, name):
    shape, geometry, pooled = draw(geometries(name if "avg" in name else "adaptive"))
    is_sound, pooled = pooled is not None, pooled or shape
    options = {"shape": shape, "size": 2, **geometry}
    dtypes = FLOATS if name.endswith("_pool_grad") else ORDERED
    options["y"] = options["dy"] = draw(
        arrays(shape if name == "max_unpool_grad" else pooled, dtypes)
    )
    if name == "unpool_shape":
        return accepted(name, options), is_sound
    cells = min(max(int(np.prod([shape[axis] for axis in geometry["axes"]])), 1), 128)
    dtype, has_bad = draw(one_of(INTEGERS)), draw(st.booleans())
    indices = np.random.default_rng(cells).integers(0, cells, pooled).astype(dtype)
    if has_bad and indices.size:
        indices.flat[-1] = draw(one_of([np.iinfo(dtype).max, np.iinfo(dtype).min or 255]))
    options |= {"indices": draw(laid_out(indices)), "invalid": draw(one_of(["skip", "raise"]))}
    options |= {"fill": draw(one_of([0, 1])), "target": "tensor"}
    may_fail = name == "convert_indices" or (has_bad and options["invalid"] == "raise")
    return accepted(name, options), is_sound and ("avg" in name or not may_fail)


@st.composite
def activations(draw, name):
    shape = draw(shapes(least_rank=0))
    x = draw(arrays(shape, FLOATS * 3 + INTEGERS))
    options = {"x": x, "dy": draw(arrays(shape, [x.dtype.newbyteorder("=")], special=False))}
    bounds = one_of([1, -3, 0, 10**30, np.inf, -np.inf])
    options |= {key: draw(bounds) for key in ("t_min", "t_max", "threshold", "min", "max")}
    options |= {key: draw(one_of([2, -1.5, 0.25])) for key in ("beta", "exponent", "value")}
    options |= {"alpha": draw(one_of([0.2, 0, -7])), "eps": draw(one_of([None, 0, 1e-6, 0.5]))}
    if name.startswith("soft_shrink"):
        options["threshold"] = draw(one_of([0, 1.5]))
    elif name.startswith(("elu", "celu")):
        options["alpha"] = options["alpha"] or 1
    return accepted(name, options), True


@st.composite
def softmaxes(draw, name):
    shape, is_gradient = draw(shapes()), name.endswith("_grad")
    x = draw(arrays(shape, FLOATS * 3 + INTEGERS * (not is_gradient)))
    options = {"x": x, "axis": draw(st.integers(-len(shape), len(shape) - 1))}
    if is_gradient:  # Within [-1, 1], so that no sum overflows.
        values = (
            np.random.default_rng(0).uniform(-1, 1, (2, *shape)).astype(x.dtype.newbyteorder("="))
        )
        options |= {
            key: draw(laid_out(each)) for key, each in zip(("dy", "y"), values, strict=True)
        }
    return accepted(name, options), True


@st.composite
def prelus(draw, name):
    shape, dtype = draw(shapes(least_rank=0)), draw(one_of(FLOATS))
    lengths = [draw(one_of([1, n])) for n in shape[draw(st.integers(0, len(shape))) :]]
    rng, options = np.random.default_rng(0), {}
    for key, own in (("dy", shape), ("x", shape), ("slope", lengths)):
        options[key] = draw(laid_out(np.asarray(rng.uniform(-2, 2, own)).astype(dtype)))
    return accepted(name, options), True


@st.composite
def pieces(draw, name):
    shape, dtype = draw(shapes()), draw(one_of(COPYABLE))
    axis = draw(st.integers(-len(shape), len(shape) - 1))
    sizes = draw(st.lists(one_of([1, 0, 2, 3, 19]), min_size=1, max_size=4))

    def piece(size):
        lengths = list(shape)
        lengths[axis] = size
        return draw(arrays(tuple(lengths), [dtype]))

    if name == "concat":
        return {"arrays": list(map(piece, sizes)), "axis": axis}, True
    ways = [{"sizes": sizes}, {"sizes": [-1, *sizes[1:]]}, {"like": list(map(piece, sizes))}]
    return {"x": piece(sum(sizes)), "axis": axis, **draw(one_of(ways))}, True


ACTIVATIONS = [name + suffix for name in REFERENCES for suffix in ("", "_grad")]
POOLS = [name for name in lw.__all__ if name.endswith("_pool")]
UNPOOLS = [name for name in lw.__all__ if "pool_" in name or "unpool" in name]
# The strategy, the functions, and the examples for each: nearly every one compiles a kernel.
FAMILIES = {
    "pooling": (pooling, POOLS, 6),
    "unpooling": (unpooling, [*UNPOOLS, "convert_indices"], 6),
    "activations": (activations, ACTIVATIONS, 1),
    "softmaxes": (softmaxes, SOFTMAXES, 3),
    "prelus": (prelus, ["prelu", "prelu_grad"], 4),
    "pieces": (pieces, ["concat", "split"], 20),
}


def throw(family):
    """Each call is judged as it is, then with `out`, through a plan, and with junk in it."""
    strategy, names, examples = FAMILIES[family]
    for number, name in enumerate(names):
        is_first = [True]

        @seed(1000 * SEED + number)
        @settings(
            max_examples=round(examples * SCALE) + 1,
            phases=[Phase.generate],
            deadline=None,
            database=None,
            suppress_health_check=list(HealthCheck),
        )
        @given(st.just(name), strategy(name), st.just(is_first), st.data())
        def one(name, call, is_first, data):
            if is_first and is_first.pop():  # Hypothesis starts with the tamest example.
                return
            arguments, is_sound = call
            result = judge(name, arguments, is_sound)
            if result is not None and name != "unpool_shape":
                outs = [data.draw(laid_out(blank_like(part))) for part in parts(result)]
                arguments["out"] = outs[0] if isinstance(result, np.ndarray) else outs
                _by_regions(name, arguments, judge(name, arguments, is_sound=True))
            key = data.draw(one_of(parameters(name)))
            number = data.draw(st.integers(0, len(JUNK) - 1))
            note(f"{key}=JUNK[{number}]")
            judge(name, arguments | {key: JUNK[number]})

        one()


def _by_regions(name, arguments, result):
    others = {key: value for key, value in arguments.items() if key not in (*ARRAYS, "arrays")}
    inputs = arguments.get("arrays") or [
        arguments[k] for k in parameters(name) if k in ARRAYS and k in arguments
    ]
    out, expected = others.pop("out"), [part.copy() for part in parts(result)]
    plan = pickle.loads(pickle.dumps(lw.plan(name, *map(lw.TensorSpec.of, inputs), **others)))
    for part in parts(result):
        part[...] = blank_like(part)
    for region in plan.regions(2):
        plan.run(*inputs, out=out, region=region)
    for ours, theirs in zip(parts(result), expected, strict=True):
        assert_same_bits(ours, theirs)


def _plain_calls():
    """A sound call for each different signature."""
    x = np.arange(24, dtype=np.float32).reshape(4, 6) / 32
    y, indices = reference_indices.pool("max_pool", x, size=2, axes=(0, 1))
    options = {"x": x, "y": y, "dy": y, "indices": indices, "shape": x.shape, "size": 2}
    options |= {"output_size": 2, "arrays": [x, x], "parts": 2, "exponent": 2.5}
    by_signature = {tuple(parameters(n)): n for _, names, _ in FAMILIES.values() for n in names}
    for name in by_signature.values():
        takes_whole = name in ACTIVATIONS or name in ("max_unpool_grad", "prelu_grad")
        options["slope"] = x[0] if "prelu" in name else 0.25
        yield name, accepted(name, options | ({"dy": x} if takes_whole else {}))
    yield "max_pool", {"x": x, "size": 2, "stride": 1, "padding": "same", "return_indices": True}
    yield "avg_pool", {"x": (x * 99).astype(np.uint8), "size": 2, "quant": (0.5, 3)}
    yield "concat", {"arrays": [(x * 99).astype(np.uint8)] * 2, "quant": [(0.5, 3), (0.25, 0)]}
    yield "split", {"x": x, "sizes": [1, 3]}
    yield "split", {"x": x, "like": [x]}


def junk_in_every_argument():
    failures = []
    for name, arguments in _plain_calls():
        judge(name, arguments, is_sound=True)
        for key in parameters(name):
            for number, junk in enumerate(JUNK):
                with _noting(failures, f"{name}({key}=JUNK[{number}])"):
                    if key in ARRAYS and _is_an_array(junk):
                        continue
                    judge(name, arguments | {key: junk})
    assert not failures, "\n".join(failures)


def _is_an_array(junk):
    """Each would compile a kernel, and `throw` has stranger ones."""
    with contextlib.suppress(ValueError, MemoryError, OverflowError):
        array = np.asarray(junk)
        return array.dtype in NUMBERS and array.ndim > 0 and not np.ma.is_masked(junk)
    return False


def _planning_calls():
    x, out = np.ones((4, 6), np.float32), np.ones((2, 3), np.float32)
    spec, region = lw.TensorSpec.of(x), (slice(1), slice(2))
    plan = lw.plan("max_pool", spec, size=2)

    def planned(op, x, size, out):
        return lw.plan(op, x, size=size, out=out)

    def described(**fields):
        return lw.plan("max_pool", lw.TensorSpec(**fields), size=1)

    def registered(**arguments):
        lw.register_kernel(**arguments).remove()

    kernel = {"op": "relu", "run": print, "name": "mine", "device": "cpu"}
    return [
        (described, {"shape": (4, 6), "dtype": "float32", "strides": None, "device": "cpu"}),
        (lw.TensorSpec.of, {"array": x}),
        (planned, {"op": "max_pool", "x": spec, "size": 2, "out": None}),
        (lambda x, **others: plan.run(x, **others), {"x": x, "out": out, "region": region}),
        (plan.regions, {"n": 2}),
        (plan.input_regions, {"region": region}),
        (plan.restrict, {"region": region}),
        (plan.assembly, {"target": "avx2"}),
        (lw.kernels, {"op": "relu"}),
        (registered, kernel | {"dtypes": None, "layout": None, "when": None}),
        (lw.set_num_threads, {"n": 1}),
    ]


PLANNING = ["TensorSpec", "plan", "validate", "kernels", "register_kernel", "set_num_threads"]


def junk_in_plans_and_settings():
    failures, spec = [], lw.TensorSpec((4, 6), "float32")
    for function, arguments in _planning_calls():
        function(**arguments)
        for key in arguments:
            for number, junk in enumerate(JUNK):
                with _noting(failures, f"{function.__name__}({key}=JUNK[{number}])"):
                    try:
                        function(**arguments | {key: junk})
                    except REFUSALS as error:
                        assert_clear(error, [*arguments, "x"])
                    except MemoryError:
                        pass
    for junk in JUNK:
        assert not lw.validate(junk, spec) and not lw.validate("max_pool", junk, size=2)
        status = lw.validate("max_pool", spec, size=junk)
        assert status or "size" in status.message, status.message
    assert not failures, "\n".join(failures)


@contextlib.contextmanager
def _noting(failures, call):
    """Collects failures, so that one run shows all. A call is allowed a few compilations' time."""

    def give_up(*_):
        raise TimeoutError

    signal.signal(signal.SIGPROF, give_up)
    signal.setitimer(signal.ITIMER_PROF, _SECONDS_FOR_A_CALL)
    try:
        yield
    except Exception as error:
        failures.append(f"{call}: {type(error).__name__} {str(error)[:200]}")
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
