"""The PyTorch examples give the same answers with and without `accelerate()`."""

import runpy
from pathlib import Path

import pytest
import torch
from huggingface_hub.errors import LocalEntryNotFoundError

from lanewise.torch import _policy, accelerate
from lanewise.torch._translations import ATEN
from tests.helpers.torch_checks import as_tuple, kernels_run, one_thread as one_thread

pytestmark = pytest.mark.usefixtures("one_thread")
ROOT = Path(__file__).parents[2]
ESPRESSO = 967


def example(name):
    return runpy.run_path(ROOT / "examples" / f"{name}.py")


def test_segnet_trains_to_the_same_losses(monkeypatch):
    # Training magnifies the last bits in which a softmax differs. The poolings are exact.
    monkeypatch.setattr(_policy, "TABLE", [r for r in _policy.TABLE if "pool" in r.operators])
    with kernels_run() as runs:
        stock, accelerated = example("segnet")["main"](steps=6)
    assert accelerated == pytest.approx(stock, rel=1e-5)
    assert stock[-1] < 0.9 * stock[0]
    assert runs["max_pool"] == runs["max_unpool"] == 12 and runs["max_pool_grad"]


def test_resnet_gives_the_same_top_five():
    resnet = example("resnet")
    try:
        resnet["download_weights"]()
    except LocalEntryNotFoundError as error:
        pytest.skip(f"Hugging Face cannot be reached, and the weights are not cached: {error}")
    with kernels_run() as runs:
        stock, accelerated = map(dict, resnet["main"]())
    assert list(accelerated) == list(stock) and next(iter(stock)) == ESPRESSO
    assert accelerated == pytest.approx(stock, rel=1e-4)
    assert runs["max_pool"] == 1


def test_the_same_keypoints_survive_suppression():
    with kernels_run() as runs:
        stock, accelerated = example("keypoints")["main"]()
    assert torch.equal(stock, accelerated) and len(stock) > 100
    places = accelerated[:, 1:].float()
    assert torch.pdist(places, p=torch.inf).min() > 4  # None lies in another's 9x9 window.
    assert runs["max_pool"] == 1


def test_the_benchmark_has_a_valid_call_of_every_operator(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    from benchmarks.models import operators

    for name in ATEN:
        x = operators.make_input(name, torch.float32, "channels_last", 12)
        result, *_ = as_tuple(operators.make_call(name, x, operators.variants(name)[0])())
        assert x.numel() == 2**12 and result.isfinite().all(), name


def test_the_benchmark_s_detector_is_accelerated_and_has_a_ceiling(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    from benchmarks.models import architectures, networks

    with torch.random.fork_rng():
        call = networks.prepare(networks.inference, architectures.Detector, 1, 3, 64, 64)
    with accelerate(min_work=0) as acceleration:
        actual = call()
    torch.testing.assert_close(actual, call(), rtol=1e-4, atol=1e-4)
    taken = {name for name, calls in acceleration.report().items() if calls.taken}
    assert taken >= {"silu_", "max_pool2d", "upsample_nearest2d", "_softmax"}
    shares = networks.shares(call)
    assert set(shares) >= taken | {"cat"} and 0 < shares.total() < 1
