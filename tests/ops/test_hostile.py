"""Hostile shapes, strides, dtypes and arguments get the right answer or a clear error.

`HOSTILE_SCALE=10 HOSTILE_SEED=1` searches longer, and elsewhere.
"""

import pytest

import lanewise as lw
from tests.helpers import hostile_calls
from tests.helpers.processes import run, search_path

MEMORY_CAP = 1 << 30
CPU_SECONDS_CAP = round(90 * max(hostile_calls.SCALE, 1))


def run_capped(call):
    """In a process of its own, so that a crash or a cap fails only this test."""
    code = f"""
    import faulthandler, resource, signal
    from tests.helpers import hostile_calls
    faulthandler.enable()
    faulthandler.register(signal.SIGXCPU, chain=True)
    resource.setrlimit(resource.RLIMIT_DATA, ({MEMORY_CAP},) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, ({CPU_SECONDS_CAP}, {CPU_SECONDS_CAP + 5}))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    hostile_calls.{call}
    """
    threads = {"OPENBLAS_NUM_THREADS": 1, "LANEWISE_NUM_THREADS": 2}
    run(code, timeout=5 * CPU_SECONDS_CAP, PYTHONPATH=search_path(), **threads)


@pytest.mark.slow
@pytest.mark.parametrize("family", hostile_calls.FAMILIES)
def test_hostile_calls(family):
    run_capped(f"throw({family!r})")


@pytest.mark.slow
def test_junk_in_every_argument():
    run_capped("junk_in_every_argument()")


@pytest.mark.slow
def test_junk_in_plans_and_settings():
    run_capped("junk_in_plans_and_settings()")


def test_no_public_name_is_spared():
    thrown_at = {name for _, names, _ in hostile_calls.FAMILIES.values() for name in names}
    take_nothing = {"get_num_threads", "info"}
    returned = {"Plan", "Status"}
    elsewhere = {"fuse", "export"}  # Their own folders test what they refuse.
    public = {*lw.__all__, "abs", "pow", "round"}
    assert thrown_at | set(hostile_calls.PLANNING) == public - take_nothing - returned - elsewhere
