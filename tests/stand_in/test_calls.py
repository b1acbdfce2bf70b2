"""The way from a call to the driver: streams, contexts, allocators, plans and refusals."""

import mmap
import pickle
import re
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import lanewise as lw
from lanewise._dispatch import calls
from lanewise._runtime import grid
from tests.helpers import ptxas
from tests.helpers.checks import assert_same_bits, blank_like
from tests.helpers.gpu_stand_in import CUresult, Producer, device_copy
from tests.helpers.processes import run, search_path
from tests.helpers.samples import SAMPLES, parts
from tests.helpers.target_calls import CALLS, assert_agree

X = np.arange(-32, 32, dtype=np.float32)
POSITIVE, ORDER = np.maximum(X, 0), np.arange(64)


def asked(gpu, action):
    return [event[:3] for event in gpu.driver.since(action)]


def test_every_operator_has_a_gpu_kernel_for_every_dtype():
    def pairs(device):
        return {(k.op, dtype) for k in lw.kernels() if k.device == device for dtype in k.dtypes}

    assert pairs("cuda") == pairs("cpu")


@pytest.mark.parametrize("kernel", sorted({k.name for k in lw.kernels() if k.device == "cuda"}))
def test_each_kernel_agrees_with_the_cpu(gpu, kernel):
    def kernel_of(call):
        specs = [lw.TensorSpec(x.shape, x.dtype, x.strides, "cuda") for x in call.inputs]
        return lw.plan(call.op, *specs, **call.arguments).name

    call = next((call for call in CALLS.values() if kernel_of(call) == kernel), None)
    assert call, f"no call in target_calls.py reaches {kernel}"
    result = call.call([gpu.put(x) for x in call.inputs])
    results = result if isinstance(result, tuple | list) else [result]
    assert_agree(call, [gpu.get(array) for array in results], call.call())


def test_a_call_is_one_launch_on_the_current_stream_of_the_arrays_device(gpu):
    first, second = gpu.put(X), gpu.put(X, ordinal=1)
    gpu.driver.thread.streams[1] = 0xABC0
    assert asked(gpu, lambda: lw.relu(first)) == [("launch", 0, 1)]
    assert asked(gpu, lambda: lw.relu(second)) == [("launch", 1, 0xABC0)]
    assert (lw.relu(second).ordinal, gpu.driver.thread.device) == (1, 0)
    loads = [event for event in gpu.driver.events if event.what == "load"]
    assert [event.recipe.target.name for event in loads] == ["sm_90", "sm_80"]


@pytest.mark.parametrize("contexts", [[100], [101]], ids=["ours", "another"])
def test_the_callers_context_is_current_again_even_after_a_failure(gpu, contexts):
    gpu.driver.thread.contexts += contexts
    lw.relu(gpu.put(X))
    for failure, error in [(719, RuntimeError), (2, MemoryError)]:
        gpu.driver.failure = CUresult(failure)
        with pytest.raises(error, match=gpu.driver.failure.name):
            lw.relu(gpu.put(X))
    assert [gpu.driver.thread.contexts.pop()] == contexts


def test_threads_share_a_call_and_keep_their_own_streams(gpu):
    def work(stream):
        gpu.driver.thread.streams[0] = stream
        return gpu.get(lw.relu(gpu.put(X + stream)))

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(work, range(8, 24)))
    assert_same_bits(
        np.stack(results), np.maximum(np.add.outer(np.arange(8, 24, dtype="f4"), X), 0)
    )
    assert sorted(e.stream for e in gpu.driver.events if e.what == "launch") == [*range(8, 24)]


def test_only_raising_on_bad_indices_waits(gpu):
    def steps(**keywords):
        arrays = gpu.put(X), gpu.put(ORDER)
        return [e.what for e in gpu.driver.since(lambda: lw.max_unpool(*arrays, (64,), **keywords))]

    assert steps(invalid="skip") == ["launch"]
    assert steps() == ["clear", "launch", "download", "wait"]


@pytest.mark.parametrize(("count", "steps"), [(64, ["launch"]), (1000, ["upload", "launch"])])
def test_a_concat_of_many_pieces_is_one_launch(gpu, count, steps):
    pieces = [gpu.put(X)] * count
    assert [event.what for event in gpu.driver.since(lambda: lw.concat(pieces))] == steps


def test_a_graph_captures_all_but_the_calls_that_need_the_host(gpu):
    x, indices = gpu.put(X), gpu.put(ORDER)
    gpu.driver.thread.streams[0], gpu.driver.capturing = 64, {64}
    with pytest.raises(ValueError, match=r'graph.*invalid="skip"'):
        lw.max_unpool(x, indices, (64,))
    with pytest.raises(ValueError, match=r"graph.*too many pieces"):
        lw.concat([x] * 1000)
    assert {event.what for event in gpu.driver.events} == {"load"}
    captured = asked(gpu, lambda: lw.max_unpool(x, indices, (64,), invalid="skip"))
    assert captured == [("launch", 0, 64)]


@pytest.mark.parametrize("capturing", [set(), {64}], ids=["run", "captured"])
def test_a_graph_keeps_the_temporary_memory_that_cupy_would_reuse(gpu, capturing):
    long, x = gpu.put(np.ones(1 << 16, np.float32)), gpu.put(X)
    gpu.driver.thread.streams[0], gpu.driver.capturing = 64, capturing
    made, make = [], gpu.cupy.ndarray.__init__

    def record(array, *arguments):
        make(array, *arguments)
        made.append(weakref.ref(array))

    mean, source, shifted = gpu.put(X[:1]), x[:60], x[4:]
    with mock.patch.object(gpu.cupy.ndarray, "__init__", record):
        lw.global_avg_pool(long, out=mean)  # Several blocks meet in scratch.
        lw.relu(source, out=shifted)  # The result is made apart, and then copied.
    assert [array() is not None for array in made] == [bool(capturing)] * 2


def test_another_librarys_array_is_ordered_by_dlpack_and_waited_for(gpu):
    gpu.driver.thread.streams[0] = 64
    out = Producer(device_copy(blank_like(X)))
    assert asked(gpu, lambda: lw.relu(gpu.put(X), out=out)) == [("launch", 0, 64), ("wait", 0, 64)]
    assert out.streams == [64]
    assert_same_bits(out.host, POSITIVE)


def test_an_unknown_library_needs_out(gpu):
    x = Producer(device_copy(X))
    with pytest.raises(TypeError, match="from_dlpack"):
        lw.relu(x)
    assert asked(gpu, lambda: lw.relu(x, out=x)) == [("launch", 0, 1), ("wait", 0, 1)]
    assert_same_bits(x.host, POSITIVE)
    x.stop_gradient = False
    with pytest.raises(ValueError, match="requires grad"):
        lw.relu(x, out=x)


def test_out_may_overlap_an_input_but_not_in_a_plan(gpu):
    x = gpu.put(X)
    with pytest.raises(ValueError, match="overlaps"):
        lw.plan("relu", lw.TensorSpec.of(x[:60])).run(x[:60], out=x[4:])
    with pytest.raises(ValueError, match="overlap each other"):
        lw.split(gpu.put(X), parts=2, out=[x[:32], x[16:48]])
    lw.relu(x[:60], out=x[4:])
    assert_same_bits(gpu.get(x), np.concatenate([X[:4], POSITIVE[:60]]))


def test_arrays_on_different_devices_are_refused(gpu):
    here, there = gpu.put(X), gpu.put(X, ordinal=1)
    on_cpu, on_gpu = (lw.TensorSpec((64,), "float32", device=name) for name in ("cpu", "cuda"))
    for call, message in [
        (lambda: lw.relu_grad(here, X), "x is not on one GPU"),
        (lambda: lw.relu_grad(X, here), "x is on a GPU"),
        (lambda: lw.concat([here, here, there]), r"arrays\[2\] is on cuda:1"),
        (lambda: lw.max_unpool(here, ORDER.tolist(), (64,)), "indices is not on one GPU"),
        (lambda: lw.relu(here, out=X.copy()), "out is not on one GPU"),
        (lambda: lw.relu(X, out=here), "out is on a GPU"),
        (lambda: lw.plan("relu", on_cpu).run(here), "x is on a GPU"),
        (lambda: lw.plan("relu", on_gpu).run(X), "x is not on a GPU"),
        (lambda: lw.plan("relu_grad", on_gpu, on_cpu), "x is on device 'cpu'"),
    ]:
        with pytest.raises(ValueError, match=f"{message}.*moves no data"):
            call()
    assert gpu.driver.events == []


def test_a_byte_swapped_array_is_refused(gpu):
    with pytest.raises(ValueError, match="byte-swapped"):
        lw.relu(gpu.put(X.astype(">f4")))


def test_a_missing_extra_a_missing_driver_and_an_old_gpu_are_told_apart(gpu):
    with mock.patch.dict(sys.modules, {"cuda.bindings.driver": None}):
        with pytest.raises(ModuleNotFoundError, match=r"pip install .*\[cuda\]"):
            lw.relu(gpu.put(X))
        assert re.match(r"none: .*\[cuda\]", lw.info()["gpu"])
    gpu.driver.failure = CUresult.CUDA_ERROR_NO_DEVICE
    with pytest.raises(RuntimeError, match=r"check its driver.*NO_DEVICE"):
        lw.relu(gpu.put(X))
    gpu.driver.failure = CUresult.CUDA_SUCCESS
    with pytest.raises(RuntimeError, match="sm_75"):
        lw.relu(gpu.put(X, ordinal=2))
    assert lw.info()["gpu"].startswith("Stand-in 0 (sm_90), Stand-in 1 (sm_86)")


def test_a_plan_needs_no_gpu_until_it_runs(gpu):
    spec = lw.TensorSpec((64,), "float32", device="cuda")
    plan = pickle.loads(pickle.dumps(lw.plan("relu", spec)))
    assert (plan.name, plan.outputs, gpu.driver.events) == ("cuda_activation", (spec,), [])
    assert lw.TensorSpec.of(gpu.put(X)) == spec
    assert_same_bits(gpu.get(plan.run(gpu.put(X))), POSITIVE)
    assert_same_bits(gpu.get(plan.restrict((slice(32, 64),)).run(gpu.put(X)[32:])), POSITIVE[32:])
    with pytest.raises(ValueError, match="make another plan"):
        plan.run(gpu.put(X[:8]))


def test_a_registered_kernel_gets_the_callers_own_arrays(gpu):
    x, seen = gpu.put(X), []

    def record(*call, **arguments):
        seen.append(call)

    handle = lw.register_kernel("relu", record, name="own", device="cuda")
    try:
        result = lw.relu(x)
        assert_same_bits(lw.relu(X), POSITIVE)
    finally:
        handle.remove()
    assert (seen, gpu.driver.events) == ([((x,), (result,), (slice(0, 64),))], [])


WIDE = ["max indices", "adaptive avg", "mode", "unpool", "unpool grad", "avg grad", "split"]


@pytest.mark.slow
@pytest.mark.parametrize("name", WIDE)
def test_64_bit_offsets_give_the_same_results(gpu, name):
    sample = SAMPLES[f"{name}, NCHW"]
    with mock.patch.object(grid, "_NARROW", 0):
        results = sample.call([gpu.put(x) for x in sample.inputs])
    assert all(event.recipe.spec.is_wide for event in gpu.driver.events if event.recipe)
    results = results if isinstance(results, tuple | list) else [results]
    for ours, theirs in zip(results, parts(sample.call()), strict=True):
        np.testing.assert_allclose(gpu.get(ours), theirs, rtol=1e-5, atol=1e-5, strict=True)


@pytest.mark.slow
def test_offsets_widen_once_an_array_spans_two_gigabytes(gpu):
    memory = mmap.mmap(-1, 1 << 32)  # Of which only three pages are ever touched.
    for stride, is_wide in [(1 << 29, False), (1 << 30, True)]:
        host = np.ndarray((3, 64), "float32", memory, strides=(stride, 4))
        host[...] = X * [[1], [2], [3]]
        result = lw.relu(gpu.put(X).viewing(host))
        assert gpu.driver.events[-1].recipe.spec.is_wide == is_wide
        assert_same_bits(gpu.get(result), np.maximum(host, 0))


@pytest.mark.parametrize("bits", [32, 64])
def test_dividing_by_a_multiplication_is_exact_and_cannot_overflow(bits):
    top, rng = 2 ** (bits - 1) - 1, np.random.default_rng(0)
    drawn = rng.integers(1, top, 300) >> rng.integers(0, bits - 1, 300)
    for divisor in [*range(1, 300), top, *filter(None, drawn.tolist())]:
        multiplier, shift = grid.magic(divisor, bits)
        for n in (0, divisor - 1, divisor, top, top - top % divisor, top - top % divisor - 1):
            total = (n * multiplier >> bits) + n
            assert max(total, multiplier) < 2**bits and total >> shift == n // divisor


@pytest.mark.slow
@pytest.mark.parametrize(
    ("op", "shapes", "keywords"),
    [
        ("max_pool", [(64, 64, 112, 112)], {"size": 3, "stride": 2, "padding": 1, "axes": (2, 3)}),
        ("avg_pool", [(64, 35, 35, 192)], {"size": 3, "stride": 1, "padding": 1, "axes": (1, 2)}),
        ("global_avg_pool", [(1, 3, 2048, 2048)], {"axes": (2, 3)}),
        (
            "avg_pool_grad",
            [(64, 28, 28, 64)],
            {"shape": (64, 56, 56, 64), "size": 2, "axes": (1, 2)},
        ),
        ("concat", [(64, 3, 56, 56), (64, 5, 56, 56)], {"axis": 1}),
        ("split", [(1080, 1920, 3)], {"parts": 3, "axis": 2}),
        ("relu", [(1 << 33,)], {}),
    ],
)
def test_large_calls_move_128_bits_at_a_time_and_never_divide_integers(op, shapes, keywords):
    specs = [lw.TensorSpec(shape, "float32", device="cuda") for shape in shapes]
    ptx = lw.plan(op, *specs, **keywords).assembly("sm_90")
    assert re.search(r"ld\.global\.(v4\.b32|v2\.b64)", ptx)
    assert not re.search(r"\b(div|rem)\.[su]\d", ptx) and not ptxas.faults(ptx)
    for arch in ("sm_90", "sm_120"):  # A later GPU's driver is given the same PTX.
        assert max(ptxas.assemble(ptx, arch)) <= ptxas.MOST_REGISTERS


def test_the_checks_on_ptx_can_fail():
    text = "add.f32 %r1; sqrt.approx.f32 %r2; atom.global.add.f32 %r3; ld.b32 %r4; add.rn.f32 %r5"
    assert ptxas.faults(text) == [".approx", "add.f32", "atom.global.add.f32", "ld.b32"]


def test_the_cpu_imports_nothing_of_the_gpu():
    code = "lw.max_pool(np.ones(4), 2)\nimport sys\nprint(*sys.modules)"
    found = [name for name in run(code).split() if re.search("cuda|gpu|grid|driver", name)]
    assert found == []


def test_cpu_arrays_still_run_after_a_gpu_call(gpu):
    lw.relu(gpu.put(X))
    assert calls._gpu_types
    assert_same_bits(lw.relu_grad(X, X), POSITIVE)


BINDINGS = """
import pytest
from tests.helpers import gpu_library
from tests.helpers.gpu_stand_in import CUresult, stand_in

with stand_in(with_bindings=False) as gpu:
    gpu_library.install(gpu.driver, {folder!r})
    assert lw.info()["gpu"].startswith("Stand-in 0 (sm_90), Stand-in 1 (sm_86)")
    gpu.driver.thread.streams[1] = stream = 0x7F0012345678
    host = np.arange(-32, 32, dtype=np.float32)
    x, here = gpu.put(host, ordinal=1), gpu.put(host)
    assert gpu.get(lw.relu(x)).tolist() == host.clip(0).tolist()
    assert gpu.driver.events[-1][:3] == ("launch", 1, stream)
    assert gpu.get(lw.concat([here] * 1000)).tolist() == host.tolist() * 1000
    assert gpu.driver.events[-1][:3] == ("launch", 0, 1)
    with pytest.raises(IndexError, match="holds 64"):
        lw.max_unpool(x, gpu.put(np.arange(1, 65), ordinal=1), (64,))
    gpu.driver.capturing.add(stream)
    with pytest.raises(ValueError, match="graph"):
        lw.concat([x] * 1000)
    gpu.driver.thread.contexts.append(100)
    for status, error in [(719, RuntimeError), (2, MemoryError)]:
        gpu.driver.failure = CUresult(status)
        with pytest.raises(error, match=gpu.driver.failure.name):
            lw.relu(here)
    print(gpu.driver.thread.contexts.pop())
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="builds a libcuda.so with cc")
def test_nvidias_own_bindings_pass_every_call_on_as_it_was_meant(tmp_path):
    assert run(BINDINGS.format(folder=str(tmp_path)), cwd=Path(__file__).parents[2]) == "100"


OVERRUN = """
import resource
from lanewise._ir.grid import GridBuilder
from tests.helpers.gpu_stand_in import stand_in

resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
declare = GridBuilder.shared
GridBuilder.shared = lambda builder, size: declare(builder, size - {missing})
with stand_in(assembles=False) as gpu:
    lw.tanh(gpu.put(np.arange(256, dtype=np.uint8)), quant=(0.1, 0), out_quant=(0.01, 0))
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="expects Linux's signal")
@pytest.mark.parametrize(("missing", "sign"), [(1, "shared memory overrun"), (16, "status -11")])
def test_the_stand_in_sees_an_overrun_of_shared_memory(missing, sign, tmp_path):
    with pytest.raises(AssertionError, match=sign):
        run(OVERRUN.format(missing=missing), PYTHONPATH=search_path(), LANEWISE_CACHE_DIR=tmp_path)
