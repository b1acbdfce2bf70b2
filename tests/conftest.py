"""The tiers. docs/testing.md says what belongs in each."""

import gc
import importlib.util
import random
from collections import defaultdict
from pathlib import Path

import pytest

import lanewise as lw

TESTS = Path(__file__).parent
SLOW_FOLDERS = {"jax", "onnx", "peers", "torch"}


def pytest_addoption(parser):
    parser.addoption(
        "--tier",
        choices=["quick", "slow", "gpu"],
        help="By default every test in the given paths; with none, gpu if CuPy is there, or quick.",
    )


def pytest_configure(config):
    if not config.option.tier and config.args_source != config.ArgsSource.ARGS:
        config.option.tier = "gpu" if importlib.util.find_spec("cupy") else "quick"
    if config.option.tier != "gpu" and importlib.util.find_spec("hypothesis"):
        seed_hypothesis()


def seed_hypothesis():
    from hypothesis import HealthCheck, Phase, settings

    # An example may compile a kernel, so none has a deadline, and failures are not shrunk.
    settings.register_profile(
        "seeded",
        phases=[Phase.explicit, Phase.generate],
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    settings.load_profile("seeded")


def pytest_ignore_collect(collection_path, config):
    """Another tier's folder is not even imported, since its libraries may be missing."""
    if collection_path.parent == TESTS:
        folder, tier = collection_path.name, config.option.tier
        if (folder == "gpu") != (tier == "gpu") or (tier == "quick" and folder in SLOW_FOLDERS):
            return True
    return None


def slow_tests(items):
    """`slow(but=n)` leaves `n` of a test's cases in the quick tier, chosen by a fixed draw."""
    slow, sweeps = set(), defaultdict(list)
    for item in items:
        marks = list(item.iter_markers("slow"))
        in_slow_folder = any(item.path.is_relative_to(TESTS / name) for name in SLOW_FOLDERS)
        if in_slow_folder or any(not mark.kwargs for mark in marks):
            slow.add(item)
        elif marks:
            sweeps[item.nodeid.partition("[")[0], marks[0].kwargs["but"]].append(item)
    for (name, count), cases in sweeps.items():
        random.Random(name).shuffle(cases)
        slow.update(cases[count:])
    return slow


@pytest.hookimpl(tryfirst=True)  # Before `-k`, which would change the draw.
def pytest_collection_modifyitems(config, items):
    if config.option.tier in ("quick", "slow"):
        slow = slow_tests(items)
        quick = set(items) - slow
        wanted, others = (slow, quick) if config.option.tier == "slow" else (quick, slow)
        config.hook.pytest_deselected(items=list(others))
        items[:] = [item for item in items if item in wanted]


def pytest_collection_finish():
    """Generators make much garbage, and each full collection would walk the imported frameworks."""
    gc.freeze()


@pytest.fixture(autouse=True)
def restore_thread_count():
    before = lw.get_num_threads()
    yield
    lw.set_num_threads(before)


@pytest.fixture
def gpu(request):
    """The stand-in, except in tests/gpu. The quick tier goes without NVIDIA's assembler."""
    from tests.helpers.gpu_stand_in import stand_in

    with stand_in(assembles=request.config.option.tier != "quick") as gpu:
        yield gpu
