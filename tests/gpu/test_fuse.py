"""On a GPU a fused function has the undecorated one's bits too."""

import numpy as np
import pytest

import lanewise as lw
from tests.helpers.fused_programs import assert_same, program
from tests.helpers.gpus import DEPTH, call


@pytest.mark.slow(but=2)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("seed", range(12 * DEPTH))
def test_a_random_function(gpu, seed):
    function, inputs = program(seed)
    inputs = [np.array(x, x.dtype.newbyteorder("=")) for x in inputs]
    assert_same(call(gpu, lw.fuse(function), *inputs), function(*inputs))


def test_expressions_fuse_and_other_steps_are_kernels_of_their_own():
    function = lw.fuse(lambda x: lw.max_pool(np.exp(x * 2), 2) + 1)
    text = function.explain(lw.TensorSpec((4096, 4096), "float32", device="cuda"))
    assert text.count("elementwise(") == 2 and "cuda_pool" in text and "on a GPU" in text
