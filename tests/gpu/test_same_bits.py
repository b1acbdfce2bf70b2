"""The calls on which NEON is held to AVX2's bits give the same bits on the GPU."""

import pytest

from lanewise._runtime.host import current_target
from tests.helpers.gpus import DEPTH
from tests.helpers.target_calls import CALLS, activations, assert_agree, is_exact

# The activations have a test of their own, on harder inputs.
NAMES = sorted(name for name in CALLS.keys() - activations("float32") if is_exact(CALLS[name]))


@pytest.mark.skipif(not current_target().has_fma, reason="only a CPU with FMA has these bits")
@pytest.mark.parametrize("name", NAMES if DEPTH > 1 else NAMES[::2])
def test_the_gpu_has_the_bits_of_the_cpu(gpu, name):
    call = CALLS[name]
    result = call.call([gpu.put(x) for x in call.inputs])
    results = result if isinstance(result, tuple | list) else [result]
    assert_agree(call, [gpu.get(array) for array in results], call.call())
