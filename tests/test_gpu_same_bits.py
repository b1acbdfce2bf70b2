"""The calls on which NEON is held to AVX2's bits give the same bits on the GPU."""

import pytest
from gpus import DEPTH, either_gpu  # noqa: F401
from target_calls import CALLS, activations, is_exact
from test_same_bits import assert_agree

from lanewise._runtime.host import current_target

# The activations have a test of their own, on harder inputs.
NAMES = sorted(name for name in CALLS.keys() - activations("float32") if is_exact(CALLS[name]))


@pytest.mark.skipif(not current_target().has_fma, reason="only a CPU with FMA has these bits")
@pytest.mark.parametrize("name", NAMES if DEPTH > 1 else NAMES[::2])
def test_the_gpu_has_the_bits_of_the_cpu(gpu, name):
    call = CALLS[name]
    result = call.call([gpu.put(x) for x in call.inputs])
    results = result if isinstance(result, tuple | list) else [result]
    assert_agree(call, [gpu.get(array) for array in results], call.call())
