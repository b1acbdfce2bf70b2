"""PyTorch's, JAX's and CuPy's GPU arrays: as CPU arrays in disguise, and on a real GPU."""

import contextlib
import re
import subprocess
import sys
import types
from pathlib import Path
from unittest import mock

import gpus
import numpy as np
import pytest
from checks import assert_same_bits
from gpu_stand_in import stand_in
from samples import SAMPLES, parts

import lanewise as lw

ROOT = Path(__file__).parent.parent
X = np.arange(-32, 32, dtype=np.float32)


@pytest.fixture
def torch():
    """Whose `disguise` makes a tensor claim to be on cuda:1."""
    torch = pytest.importorskip("torch")
    empty_strided = torch.empty_strided

    class Disguised(torch.Tensor):
        __torch_function__ = torch._C._disabled_torch_function_impl
        is_cuda, is_cpu = True, False

        def get_device(self):
            return 1

    def disguise(tensor):
        return torch.Tensor._make_subclass(Disguised, tensor, tensor.requires_grad)

    def allocate(shape, steps, *, dtype, device):
        assert device == torch.device("cuda:1")
        return disguise(empty_strided(shape, steps, dtype=dtype))

    with (
        mock.patch.object(torch, "empty_strided", allocate),
        mock.patch.object(torch, "disguise", disguise, create=True),
        mock.patch.object(torch._C, "_cuda_getCurrentRawStream", {1: 64}.get, create=True),
    ):
        yield torch


def test_a_tensor_gives_tensors_in_its_memory_order_on_pytorchs_stream(torch):
    x = torch.randn(2, 8, 6, 6, generator=torch.Generator().manual_seed(0)).bfloat16()
    x = x.contiguous(memory_format=torch.channels_last)
    with stand_in() as gpu:
        results = lw.max_pool(torch.disguise(x), 2, layout="NCHW", return_indices=True)
    assert [event[:3] for event in gpu.driver.events[1:]] == [("launch", 1, 64)]
    expected = torch.nn.functional.max_pool2d(x, 2, return_indices=True)
    for ours, theirs in zip(results, expected, strict=True):
        assert ours.is_cuda and ours.stride() == theirs.stride() and torch.equal(ours, theirs)


def test_a_tensor_keeps_its_gradients_its_sign_and_its_version(torch):
    x = torch.tensor(X)
    with stand_in():
        with pytest.raises(ValueError, match="requires grad"):
            lw.relu(torch.disguise(x.clone().requires_grad_()))
        with pytest.raises(ValueError, match="moves no data"):
            lw.relu(torch.disguise(x), out=x)
        out = torch.disguise(torch.empty(64))
        lw.relu(torch.disguise(torch._neg_view(x)), out=out)
        assert torch.equal(out, (-x).relu()) and out._version == 1
        assert not lw.relu(x).is_cuda
        failure = torch.cuda.OutOfMemoryError("no room")
        is_full = mock.patch.object(torch, "empty_strided", side_effect=failure)
        with is_full, pytest.raises(MemoryError, match="no room"):
            lw.relu(out)


def test_a_repeated_call_still_tells_what_differs(torch):
    x = torch.tensor(X)
    with stand_in():
        for tensor in (x, x + 1, torch._neg_view(x), x.repeat_interleave(2)[::2], x.double()):
            for _ in range(2):
                assert torch.equal(lw.relu(torch.disguise(tensor)), tensor.relu())
        with pytest.raises(ValueError, match="requires grad"):
            lw.relu(torch.disguise(x.clone().requires_grad_()))
        lw.concat([torch.disguise(x)] * 2)
        with pytest.raises(ValueError, match="moves no data"):
            lw.concat([torch.disguise(x), x])


def test_a_negated_tensor_keeps_its_sign_beside_another_librarys_array(torch):
    negated = torch.disguise(torch._neg_view(torch.tensor(X)))
    export = torch.Tensor.__dlpack__
    on_host = mock.patch.object(torch.Tensor, "__dlpack__", lambda x, stream: export(x))
    with stand_in() as gpu, on_host:
        both = lw.concat([gpu.put(X, ordinal=1), negated])
        assert gpu.get(both).tolist() == [*X, *-X]


def test_the_tests_for_a_real_gpu_carry_arrays_there_and_back(torch):
    x = np.arange(240, dtype=np.float16).reshape(4, 6, 10)
    with (
        mock.patch.object(torch.cuda, "is_available", lambda: True),
        mock.patch.object(torch.Tensor, "cuda", lambda tensor: tensor.clone()),
    ):
        gpu = gpus.Torch()
        for view in (x[1:, ::2, 3:].T, x[1, 2, 3, ...], x[:0], np.broadcast_to(x[0], (2, 6, 10))):
            held = gpu.put(view)
            assert not view.size or held.data_ptr() % 16 == view.ctypes.data % 16
            assert_same_bits(gpu.get(torch.disguise(held)), view)


def test_an_amd_gpu_is_not_taken_for_nvidias(torch):
    is_amd = mock.patch.object(torch.version, "hip", "7.0")
    with stand_in(), is_amd, pytest.raises(ValueError, match="NVIDIA"):
        lw.relu(torch.disguise(torch.ones(4)))


def test_a_jax_array_gives_new_ones_and_waits():
    jax = pytest.importorskip("jax")
    (cpu, *_), streams = jax.devices("cpu"), []
    first, second = (jax.device_put(x, cpu) for x in (X, -X))
    export, device = type(first).__dlpack__, mock.Mock(platform="gpu")
    disguises = {
        "devices": lambda self: {device},
        "__dlpack_device__": lambda self: (2, 0),
        "__dlpack__": lambda self, stream: streams.append(stream) or export(self),
    }
    with contextlib.ExitStack() as stack:
        gpu = stack.enter_context(stand_in())
        stack.enter_context(mock.patch.multiple(type(first), **disguises))
        stack.enter_context(mock.patch.object(jax, "local_devices", lambda backend: [cpu]))
        results = [lw.relu(first), lw.relu(second)]
        indices = lw.max_pool(first, 2, return_indices=True)[1]
        with pytest.raises(TypeError, match="writable"):
            lw.relu(first, out=second)
    assert set(streams) == {1}
    assert [e.what for e in gpu.driver.events if e.what != "load"] == ["launch", "wait"] * 3
    assert_same_bits(np.stack(results), lw.relu(np.stack([X, -X])))
    assert_same_bits(np.asarray(indices), np.arange(1, 64, 2, dtype=np.int32))


def test_the_benchmark_gives_every_library_the_same_problem(monkeypatch):
    """On the CPU, with NumPy for CuPy, and with a clock that says 1 ms for everything."""
    pytest.importorskip("torch")
    monkeypatch.syspath_prepend(ROOT)
    from benchmarks.gpu import cases, measure

    every, device = list(cases.cases(4096)), cases.Device("cpu", np)
    # PyTorch averages volumes of float16 only on a GPU.
    every = [case for case in every if not re.match("avg .*D.*float16", case.name)]
    chosen = every if gpus.DEPTH > 1 else {case.group: case for case in every}.values()
    results = [measure.measure(case, device, 2, lambda run, count: 1e-3) for case in chosen]
    assert all("| 1000.0 | 1.00 |" in measure.row(result) for result in results)
    slower, pooling = measure.verdicts(results)
    assert slower.endswith(": met") and pooling.endswith("missed, at 1.00")
    wrong = types.SimpleNamespace(from_dlpack=np.from_dlpack, cos=np.sin)
    cosine = next(case for case in every if case.name.startswith("cos "))
    with pytest.raises(AssertionError, match="not close"):
        measure.measure(cosine, cases.Device("cpu", wrong), 1, lambda run, count: 1)


@pytest.mark.gpu
@pytest.mark.parametrize("library", [gpus.Torch, gpus.CuPy, gpus.Jax])
def test_every_operator_gives_each_library_its_own_arrays(library):
    gpu = gpus.real(library)
    for sample in SAMPLES.values():
        results = sample.call([gpu.put(x) for x in sample.inputs])
        results = results if isinstance(results, tuple | list) else [results]
        for ours, theirs in zip(results, parts(sample.call()), strict=True):
            np.testing.assert_allclose(gpu.get(ours), theirs, rtol=1e-5, atol=1e-4)


@pytest.mark.gpu
def test_work_stays_in_the_order_of_a_side_stream():
    torch = gpus.real(gpus.Torch).torch
    x = torch.zeros(1 << 20, device="cuda")
    lw.global_max_pool(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        assert lw.global_max_pool(x.fill_(3)).item() == 3


@pytest.mark.gpu
def test_a_graph_replays_a_call():
    torch = gpus.real(gpus.Torch).torch
    x, graph = torch.zeros(1 << 20, device="cuda"), torch.cuda.CUDAGraph()
    lw.global_avg_pool(x)
    with torch.cuda.graph(graph):
        mean = lw.global_avg_pool(x)
    x.fill_(5)
    graph.replay()
    assert mean.item() == 5


@pytest.mark.gpu
def test_an_array_past_two_to_the_31_elements():
    torch, length = gpus.real(gpus.Torch).torch, 2**31 + 64
    if torch.cuda.mem_get_info()[0] < 3 * length:
        pytest.skip("needs 7 GB of free GPU memory")
    x = torch.zeros(length, dtype=torch.int8, device="cuda")
    x[-3] = 9
    assert [y.item() for y in lw.global_max_pool(x, return_indices=True)] == [9, length - 3]
    assert lw.max_pool(x, 2)[-2:].tolist() == [9, 0]
    assert lw.relu(x)[-3].item() == lw.concat([x[:1], x])[-3].item() == 9


@pytest.mark.gpu
def test_the_benchmark_runs(tmp_path):
    gpus.real(gpus.Torch)
    command = [sys.executable, "-m", "benchmarks.gpu", "--match", "small", "--output", tmp_path]
    subprocess.run(command, cwd=ROOT, check=True)
    assert "relu 1024" in (tmp_path / "report.md").read_text("utf-8")
