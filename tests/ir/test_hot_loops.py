"""The benchmark's hot loops, for the targets that many machines cannot run."""

import functools
import inspect
import re

import llvmlite.binding as llvm
import numpy as np
import pytest

from benchmarks.cases import ArgmaxCase, PoolCase, RoutingCase
from benchmarks.groups import GROUPS, SCATTERED
from benchmarks.libraries.lanewise import candidates
from lanewise._core.target import TARGETS
from lanewise._ops.unpool.cpu import small_windows_sizing as guesses
from lanewise._runtime import compiler
from tests.helpers.hot_loops import annotated_assembly, flaws, usual_path, vector_loops
from tests.helpers.target_calls import first_recipes, unloaded_plan

pytestmark = pytest.mark.slow
# The groups whose calls are one kernel each. The random cases differ by run, sliding statistics
# have more values than there are registers, and gathers and scatters move one cell at a time.
SINGLE_KERNELS = "pool image dtypes index gradient copy activation activation64"
CASES = {
    case.name: case
    for name in SINGLE_KERNELS.split()
    for case in GROUPS[name].cases(0)
    if not (isinstance(case, RoutingCase) and (case.gathers or case in SCATTERED))
}
MODES = {
    f"mode k2 {rank}-D {dtype}": (
        "mode_pool",
        [np.empty((128,) * rank, dtype)],
        {"size": [2] * rank},
    )
    for rank, dtype in [(2, "uint8"), (2, "uint32"), (3, "uint16"), (3, "uint64")]
}
each_target = pytest.mark.parametrize("target", ["neon", "avx512"])


def blank_inputs(case):
    """Only their layouts matter, and the largest take seconds to fill."""
    pool = getattr(case, "pool", case)
    if isinstance(case, RoutingCase):
        return [np.empty(pool.out_shape, dtype) for dtype in (pool.dtype, np.int64)]
    if isinstance(case, PoolCase | ArgmaxCase):
        return [np.empty(pool.shape, pool.dtype)]
    return case.inputs()


@functools.cache
def plan_of(name):
    if name in MODES:
        return unloaded_plan(*MODES[name])
    case = CASES[name]
    ((op, build),) = candidates(case, *blank_inputs(case))
    call = build().run
    arguments = dict(inspect.signature(call.func).bind(*call.args, **call.keywords).arguments)
    arrays = [key for key, value in arguments.items() if isinstance(value, np.ndarray)]
    inputs = arguments.pop("arrays", None) or [arguments.pop(key) for key in arrays]
    return unloaded_plan(op, inputs, arguments)


def recipe_of(name, target):
    plan, target = plan_of(name), TARGETS[target]
    if plan.name == "index_windows":
        # It tries several windows in turn, and the case's own are the ones that finish.
        launches = guesses.launches(plan._executable.operation, *plan._outputs, target)
        window = (CASES[name].pool.size[0], CASES[name].pool.stride[0])
        return next(each.recipe for each in launches if each.recipe.spec.spec.windows[0] == window)
    (recipe,) = first_recipes(plan, target)
    return recipe


def assembly_of(name, target, is_intel=False):
    recipe = recipe_of(name, target)
    tuned = recipe.target._replace(prefetches_stores=is_intel)
    return annotated_assembly(recipe._replace(target=tuned))


def hot_loops(name, target, is_intel=False):
    loops = vector_loops(assembly_of(name, target, is_intel))
    if plan_of(name).name in ("activation", "median_network", "mode_pairs"):
        # The other loop takes line ends and rare or missing lanes, and prefetches nothing.
        main = [loop for loop in loops if any(re.match("prfm|prefetch", i.name) for i in loop)]
        loops = main or loops
    assert loops, f"{name} has no vector loop"
    return loops


def flaws_of(name, target, is_intel=False):
    """An activation may spill on its unlikely branch, which takes zeros, NaN and infinities."""
    found = {}
    for loop in hot_loops(name, target, is_intel):
        if plan_of(name).name == "activation":
            loop = usual_path(loop) + [i for i in loop if "Spill" not in i.comment]
        found |= flaws(loop)
    return found


@each_target
def test_no_hot_loop_spills_calls_or_takes_lanes_one_by_one(target):
    found = {name: flaws_of(name, target) for name in CASES | MODES}
    for name in CASES if target == "avx512" else ():
        if plan_of(name).name == "activation" and [*found[name]] == ["spill"]:
            # AMD's tuning takes a few, by `Target.has_cheap_spills`. Intel's must then have none.
            (loop,) = map(usual_path, hot_loops(name, target))
            assert len(found[name]["spill"]) <= len(loop) / 16, name
            found[name] = flaws_of(name, target, is_intel=True)
    for name in ("gelu", "erfc") if target == "avx512" else ():  # See `Definition.is_long_chain`.
        assert [*found.pop(f"{name} 1048576 float32")] == ["spill"]
    assert {name: each for name, each in found.items() if each} == {}


@pytest.mark.parametrize(
    "name",
    [
        "concat 4 of 4x64x56x56 on axis 1",
        "concat 3 of 524288x1 on axis 1",
        "split 3 of 524288x1 on axis 1",
        "gradient of adaptive avg to 1x1 16x2048x7x7 NCHW",
        "gradient of adaptive avg to 1x1 16x2048x7x7 NHWC",
    ],
)
def test_plain_stores_are_prefetched_only_for_cpus_that_gain(name):
    assert "prefetch" in assembly_of(name, "avx512", is_intel=True)
    assert "prefetch" not in assembly_of(name, "avx512")


@pytest.mark.parametrize(("is_intel", "arrays"), [(True, 2), (False, 1)])
def test_an_activation_prefetches_its_input_and_for_intel_its_result(is_intel, arrays):
    (loop,) = hot_loops("relu 1048576 float32", "avx512", is_intel)
    stores = [i for i in loop if re.match(r"vmov\w+ %zmm\d+, .*\)$", str(i))]
    assert sum(i.name.startswith("prefetch") for i in loop) == arrays * len(stores) > 0


@pytest.mark.parametrize(
    ("target", "name", "wanted", "unwanted"),
    [
        ("neon", "max k3 s2 p1 4x64x112x112 NCHW", "ld2 fmax", "uzp|fadd|fcm"),
        ("neon", "max k3 s2 p1 4x64x112x112 NHWC", "fmax", "fadd|fcm"),
        ("neon", "max k13 s1 p6 4x256x20x20 NHWC", "fmax", "fadd|fcm"),
        ("neon", "max k2 s2 4x64x128x128 NCHW with indices", "ld2 fmax", "uzp|fadd"),
        ("neon", "avg k2 s2 2160x3840x3 HWC uint8", "ld3 st3", "tbl"),
        ("neon", "avg k2 s2 4x128x56x56 NCHW float16", "ld2 fcvtl fcvtn", "shl|ushr"),
        ("neon", "concat 2 of 400000x1 on axis 1 int16", "st2", "zip|tbl"),
        ("neon", "split 2 of 400000x1 on axis 1 int16", "ld2", "zip|uzp|tbl"),
        ("neon", "concat 3 of 720x1280x1 on axis 2 uint8", "st3", "zip|tbl"),
        ("neon", "split 3 of 720x1280x1 on axis 2 uint8", "ld3", "zip|uzp|tbl"),
        ("neon", "concat 4 of 480x640x1 on axis 2 uint8", "st4", "zip|tbl"),
        ("neon", "split 4 of 480x640x1 on axis 2 uint8", "ld4", "zip|uzp|tbl"),
        ("neon", "concat 2 of 250000x3 on axis 1 uint8", "ld3 zip1 st3", "tbl"),
        ("neon", "mode k2 2-D uint8", "ld2", "uzp|tbl"),
        ("neon", "max_pool_grad of max k3 s2 p1 4x64x112x112 NCHW", "st2", "zip|tbl"),
        ("avx512", "mode k2 2-D uint32", "vperm[ti]2.*zmm", "vshufps|vpermpd"),
        ("avx512", "max_unpool of max k2 s2 4x64x128x128 NCHW", "vpcmp.*%k vperm[ti]2", "vpmovm2"),
        ("avx512", "max k3 s2 p1 4x64x112x112 NCHW", "vperm[ti]2ps.*zmm", "vshufps|vpermpd"),
        ("avx512", "avg k2 s2 4x128x56x56 NCHW float16", "vcvtph2ps.*zmm vcvtps2ph", "vshufps"),
        ("avx512", "concat 3 of 524288x1 on axis 1", "vperm[ti]2.*zmm", "vinsert|vshuf"),
        ("avx512", "split 2 of 400000x1 on axis 1 int16", "vperm[ti]2w.*zmm", "vinsert|vshuf"),
        ("avx512", "exp 1048576 float32", "vcmp.*%k kortest", "vpmovm2d"),
    ],
)
def test_the_longest_hot_loop_uses_what_the_target_has(target, name, wanted, unwanted):
    loop = list(map(str, max(hot_loops(name, target), key=len)))
    for pattern in wanted.split():
        assert any(re.match(pattern, line) for line in loop), pattern
    assert [line for line in loop if re.match(unwanted, line)] == []


@pytest.mark.parametrize("name", ["relu 1048576 float32", "tanh 1048576 float64"])
def test_avx512_takes_tails_by_masks(name):
    assembly = assembly_of(name, "avx512")
    assert re.search(r"\), %zmm\d+ \{%k\d\} \{z\}", assembly), "no masked load"
    assert re.search(r"%zmm\d+, \S*\(.*\) \{%k\d\}", assembly), "no masked store"


FLAWED = """
declare <16 x float> @llvm.sin.v16f32(<16 x float>)
define void @f(ptr %x, i64 %count) {
  br label %loop
loop:
  %i = phi i64 [0, %0], [%next, %loop]
  %old = load volatile <16 x float>, ptr %x
  %new = call <16 x float> @llvm.sin.v16f32(<16 x float> %old)
  store volatile <16 x float> %new, ptr %x
  %next = add i64 %i, 1
  %more = icmp slt i64 %next, %count
  br i1 %more, label %loop, label %done
done:
  ret void
}
"""


@each_target
def test_each_flaw_would_be_seen(target):
    machine = compiler.target_machine(TARGETS[target])
    machine.set_asm_verbosity(True)
    (loop,) = vector_loops(machine.emit_assembly(llvm.parse_assembly(FLAWED)))
    assert set(flaws(loop)) == {"spill", "call", "single lane"}
