"""PyTorch's, JAX's and CuPy's own arrays, streams and graphs."""

import subprocess
import sys

import numpy as np
import pytest
import torch

import lanewise as lw
import lanewise.torch as lt
from tests.helpers import gpus
from tests.helpers.manual import ROOT, blocks, needs_gpu, pages_with, run_blocks
from tests.helpers.samples import SAMPLES, parts
from tests.helpers.torch_checks import (
    FUNCTIONS,
    STOCK,
    assert_alike,
    call_of,
    channels_last,
    input_of,
    kernels_run,
    randn,
    value_and_gradient,
)


@pytest.mark.parametrize("library", [gpus.Torch, gpus.CuPy, gpus.Jax])
def test_every_operator_gives_each_library_its_own_arrays(library):
    gpu = library()
    for sample in SAMPLES.values():
        results = sample.call([gpu.put(x) for x in sample.inputs])
        results = results if isinstance(results, tuple | list) else [results]
        for ours, theirs in zip(results, parts(sample.call()), strict=True):
            np.testing.assert_allclose(gpu.get(ours), theirs, rtol=1e-5, atol=1e-4)


def test_work_stays_in_the_order_of_a_side_stream():
    x = torch.zeros(1 << 20, device="cuda")
    lw.global_max_pool(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        assert lw.global_max_pool(x.fill_(3)).item() == 3


def test_a_graph_replays_a_call():
    x, graph = torch.zeros(1 << 20, device="cuda"), torch.cuda.CUDAGraph()
    lw.global_avg_pool(x)
    with torch.cuda.graph(graph):
        mean = lw.global_avg_pool(x)
    x.fill_(5)
    graph.replay()
    assert mean.item() == 5


def test_a_compiled_graph_goes_round_what_it_cannot_capture():
    def network(x):
        y, indices = lt.max_pool2d(x, 2, return_indices=True)
        return lt.cat([lt.max_unpool2d(y + 1, indices, 2)] * 200) * 2

    compiled, x = torch.compile(network, mode="reduce-overhead"), randn(2, 3, 8, 8).cuda()
    for _ in range(3):  # It warms up, records, and replays.
        assert_alike(compiled(x), network(x))


def test_unpooling_has_pytorchs_strides():
    x = channels_last(randn(2, 3, 8, 8)).cuda()
    pooled = STOCK.max_pool2d(x, 2, return_indices=True)
    assert_alike(lt.max_unpool2d(*pooled, 2), STOCK.max_unpool2d(*pooled, 2))


def test_a_tensor_joins_cupys_array_on_the_per_thread_stream():
    cupy = gpus.CuPy().cupy
    with cupy.cuda.Stream.ptds:
        both = lw.concat([cupy.zeros(2, "float32"), torch.ones(2, device="cuda")])
        assert both.tolist() == [0, 0, 1, 1]


def test_an_array_past_two_to_the_31_elements():
    length = 2**31 + 64
    if torch.cuda.mem_get_info()[0] < 3 * length:
        pytest.skip("needs 7 GB of free GPU memory")
    x = torch.zeros(length, dtype=torch.int8, device="cuda")
    x[-3] = 9
    assert [y.item() for y in lw.global_max_pool(x, return_indices=True)] == [9, length - 3]
    assert lw.max_pool(x, 2)[-2:].tolist() == [9, 0]
    assert lw.relu(x)[-3].item() == lw.concat([x[:1], x])[-3].item() == 9


def test_the_benchmark_runs(tmp_path):
    command = [sys.executable, "-m", "benchmarks.gpu", "--match", "small", "--output", tmp_path]
    subprocess.run(command, cwd=ROOT, check=True)
    assert "relu 1024" in (tmp_path / "report.md").read_text("utf-8")


@pytest.mark.parametrize("name", FUNCTIONS)
def test_gpu_tensors_run_our_kernels(name):
    x = input_of(name)
    with kernels_run() as runs:
        y = call_of(name, lt)(on_gpu := x.cuda().requires_grad_())
        (dx,) = torch.autograd.grad(y, on_gpu, randn(*y.shape).cuda())
    assert runs
    assert_alike((y.cpu(), dx.cpu()), value_and_gradient(call_of(name, STOCK), x), strides=False)


@pages_with(needs_gpu)
def test_the_manuals_code_runs(page, tmp_path):
    run_blocks(page, list(blocks(page)), tmp_path)
