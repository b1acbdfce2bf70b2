"""PyTorch's, JAX's and CuPy's GPU arrays: played by CPU arrays in disguise."""

import contextlib
import re
import types
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import lanewise as lw
from tests.helpers import gpus
from tests.helpers.checks import assert_same_bits
from tests.helpers.gpu_stand_in import stand_in

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]
X = np.arange(-32, 32, dtype=np.float32)


@pytest.fixture
def torch():
    """Whose `disguise` makes a tensor claim to be on cuda:1."""
    import torch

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


def steps(gpu):
    return [event[:3] for event in gpu.driver.events if event.what != "load"]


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


@pytest.mark.parametrize("stream", [0, 2, 64, 128], ids=["default", "per-thread", "same", "other"])
def test_a_tensor_joins_cupys_array_on_any_stream_and_off_the_current_device(torch, stream):
    """PyTorch's own `__dlpack__` is left in place: it refuses these."""
    negated = torch.disguise(torch._neg_view(torch.tensor(X)))
    with stand_in() as gpu:
        gpu.driver.thread.streams[1], ours = stream, stream or 1
        both = lw.concat([gpu.put(X, ordinal=1), negated])
        assert gpu.get(both).tolist() == [*X, *-X]
        theirs_first = [("wait", 1, 64)] * (stream != 64)
        assert steps(gpu) == [*theirs_first, ("launch", 1, ours), ("wait", 1, ours)]


def test_cupys_array_joins_a_tensor_after_the_work_on_its_own_devices_stream(torch):
    with stand_in() as gpu:
        gpu.driver.thread.streams |= {0: 32, 1: 128}
        out = gpu.put(X, ordinal=1)
        lw.relu(torch.disguise(torch.tensor(X)), out=out)
        assert_same_bits(gpu.get(out), X.clip(0))
        assert steps(gpu) == [("wait", 1, 128), ("launch", 1, 64), ("wait", 1, 64)]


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
    import jax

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
