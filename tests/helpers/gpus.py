"""Carries NumPy arrays to each library's GPU arrays, and back."""

import importlib
import os

import numpy as np

from lanewise._arrays import dlpack
from tests.helpers.gpu_stand_in import spanned_bytes

# Every kernel is compiled three times and assembled twice, so a run takes only a sample of them.
DEPTH = int(os.environ.get("GPU_DEPTH", "1"))


class CuPy:
    def __init__(self):
        self.cupy = importlib.import_module("cupy")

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
        self.torch = importlib.import_module("torch")
        assert self.torch.cuda.is_available(), "PyTorch sees no GPU"

    def put(self, array):
        assert min(array.strides, default=0) >= 0 and array.flags.aligned, "only CuPy has those"
        torch, size, (memory, offset) = self.torch, array.itemsize, spanned_bytes(array)
        flat = torch.from_numpy(memory).cuda().view(getattr(torch, array.dtype.name))
        return flat.as_strided(array.shape, [s // size for s in array.strides], offset // size)

    def get(self, array):
        assert array.is_cuda
        return dlpack.to_numpy(array.cpu())


class Jax:
    def __init__(self):
        self.jax = importlib.import_module("jax")
        assert self.jax.default_backend() == "gpu", "JAX sees no GPU"

    def put(self, array):
        return self.jax.device_put(array)

    def get(self, array):
        assert isinstance(array, self.jax.Array)
        return np.asarray(array)


def call(gpu, function, *arrays, **keywords):
    """From NumPy arrays to NumPy arrays, by way of the GPU."""
    result = function(*(gpu.put(array) for array in arrays), **keywords)
    if isinstance(result, tuple | list):
        return type(result)(map(gpu.get, result))
    return gpu.get(result)
