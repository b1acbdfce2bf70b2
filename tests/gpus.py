"""The `gpu` fixture: a test that takes it runs on the stand-in, and again on a real GPU."""

import functools
import importlib.util
import os

import numpy as np
import pytest
from gpu_stand_in import spanned_bytes, stand_in

from lanewise._core import dlpack
from lanewise._runtime.driver import describe_gpus

# Every kernel is compiled three times and assembled twice, so a run takes only a sample of them.
DEPTH = int(os.environ.get("GPU_DEPTH", "1"))


class CuPy:
    def __init__(self):
        self.cupy = pytest.importorskip("cupy", reason="CuPy is not installed")

    def put(self, array):
        if not array.size:
            return self.cupy.empty(array.shape, array.dtype)
        memory, offset = spanned_bytes(array)
        start = self.cupy.asarray(memory).data + offset
        return self.cupy.ndarray(array.shape, array.dtype, start, array.strides)

    def get(self, array):
        assert type(array) is self.cupy.ndarray
        return array.get(order="A")


class Torch:
    def __init__(self):
        self.torch = pytest.importorskip("torch", reason="PyTorch is not installed")
        if not self.torch.cuda.is_available():
            pytest.skip("this build of PyTorch has no CUDA")

    def put(self, array):
        if min(array.strides, default=0) < 0 or not array.flags.aligned:
            pytest.skip("only CuPy has reversed and unaligned arrays")
        torch, size, (memory, offset) = self.torch, array.itemsize, spanned_bytes(array)
        flat = torch.from_numpy(memory).cuda().view(getattr(torch, array.dtype.name))
        return flat.as_strided(array.shape, [s // size for s in array.strides], offset // size)

    def get(self, array):
        assert array.is_cuda
        return dlpack.to_numpy(array.cpu())


class Jax:
    def __init__(self):
        self.jax = pytest.importorskip("jax", reason="JAX is not installed")
        if self.jax.default_backend() != "gpu":
            pytest.skip("this build of JAX has no CUDA")

    def put(self, array):
        return self.jax.device_put(array)

    def get(self, array):
        assert isinstance(array, self.jax.Array)
        return np.asarray(array)


@functools.cache
def _gpus():
    return describe_gpus()


def real(library):
    """Skips the test unless the library can use a GPU."""
    if _gpus().startswith("none"):
        pytest.skip(f"needs a GPU, and there is {_gpus()}")
    return library()


@pytest.fixture(name="gpu", params=["stand-in", pytest.param("real", marks=pytest.mark.gpu)])
def either_gpu(request):
    if request.param == "real":
        yield real(CuPy if importlib.util.find_spec("cupy") else Torch)
        return
    with stand_in() as gpu:
        yield gpu


def call(gpu, function, *arrays, **keywords):
    """From NumPy arrays to NumPy arrays, by way of the GPU."""
    result = function(*(gpu.put(array) for array in arrays), **keywords)
    if isinstance(result, tuple | list):
        return type(result)(map(gpu.get, result))
    return gpu.get(result)
