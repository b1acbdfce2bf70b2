"""Programs, pickled plans and pyramids from earlier releases still work. Additions are free."""

import json
import pickle
import shutil

import numpy as np
import pytest
import zarr

import lanewise as lw
from lanewise._runtime.host import current_target
from tests.helpers import release
from tests.helpers.checks import assert_same_bits
from tests.helpers.command import assert_same, levels_of, succeeds
from tests.helpers.samples import parts

assert release.RELEASES, "tests/data has no record of a release"
each_release = pytest.mark.parametrize("folder", release.RELEASES, ids=lambda path: path.name)


def recorded(folder, section):
    return json.loads((folder / "interface.json").read_text())[section]


def accepts_old_calls(old, new):
    """Whether the old parameters stand as they did, and every new one may be left out."""
    if old is None:
        return True

    def positional(each):
        return [p for p in each if p.startswith(("positional", "var_positional"))]

    return (
        new is not None
        and set(old) <= set(new)
        and positional(new)[: len(positional(old))] == positional(old)
        and all("=" in p or p.startswith("var_") for p in set(new) - set(old))
    )


@pytest.mark.parametrize(
    ("changed", "is_accepted"),
    [
        (lambda x, size=2, *, out=None, more=0: 0, True),
        (lambda x, size=2, more=0, *, out=None: 0, True),
        (lambda x, more=0, size=2, *, out=None: 0, False),
        (lambda x, size=2, *, out=None, more: 0, False),
        (lambda x, size=3, *, out=None: 0, False),
        (lambda x, *, size=2, out=None: 0, False),
        (lambda y, size=2, *, out=None: 0, False),
        (lambda x, size=2: 0, False),
    ],
)
def test_only_additions_pass_for_the_same_signature(changed, is_accepted):
    old = release.parameters(lambda x, size=2, *, out=None: 0)
    assert accepts_old_calls(old, release.parameters(changed)) == is_accepted


@each_release
@pytest.mark.parametrize(
    "module",
    [*release.MODULES[:2], *(pytest.param(m, marks=pytest.mark.slow) for m in release.MODULES[2:])],
)
def test_the_released_names_and_signatures_stand(folder, module):
    old, objects = recorded(folder, module), release.public_objects(module)
    assert old.keys() - objects.keys() == set()
    new = {name: release.parameters(objects[name]) for name in old}
    assert {n: (old[n], new[n]) for n in old if not accepts_old_calls(old[n], new[n])} == {}


@each_release
def test_the_released_kernels_keep_their_names_dtypes_and_order(folder):
    current = release.kernels()
    for op, rows in recorded(folder, "kernels").items():
        later = iter(current[op])
        for row, dtypes in rows:
            wanted = set(dtypes.split())
            assert any(r == row and wanted <= set(d.split()) for r, d in later), (op, row)


@each_release
def test_the_released_flags_stand(folder):
    current = release.flags()
    for command, flags in recorded(folder, "command").items():
        for flag, old in flags.items():
            new = current[command][flag]
            assert set(old["choices"]) <= set(new["choices"]), (command, flag)
            assert new["is_flag"] == old["is_flag"] and new["required"] <= old["required"], flag
            # A default of None is one that the command works out from its input.
            assert new["default"] in (old["default"], None), (command, flag)
        added = current[command].keys() - flags.keys()
        assert [flag for flag in added if current[command][flag]["required"]] == []


@each_release
def test_pickled_plans_open_and_give_the_results_that_they_gave(folder):
    plans = pickle.loads((folder / "plans.pickle").read_bytes())
    assert {name.partition("(")[0] for name in plans} >= recorded(folder, "kernels").keys()
    on_gpu = pickle.loads(plans.pop("cuda")[0])
    assert on_gpu.outputs == (lw.TensorSpec((9,), "float32", device="cuda"),)
    for name, (stored, inputs, expected) in plans.items():
        result = pickle.loads(stored).run(*inputs)
        assert type(result) is type(expected), name
        for ours, theirs in zip(parts(result), parts(expected), strict=True):
            if current_target().has_fma and not name.startswith(
                "tanh("
            ):  # It is more accurate now.
                assert_same_bits(*(np.nan_to_num(each, nan=-7) for each in (ours, theirs)))
            else:
                np.testing.assert_allclose(ours, theirs, rtol=1e-6, strict=True, err_msg=name)


@each_release
@pytest.mark.parametrize("name", release.PYRAMIDS)
def test_a_pyramid_opens_and_is_still_what_the_command_writes(folder, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.unpack_archive(folder / "pyramids.tar.xz")
    options, factors, method = release.PYRAMIDS[name]
    succeeds(f"pyramid {name}.zarr/0 again.zarr --levels 3 {options}")
    old, new = (zarr.open_group(path, mode="r") for path in (f"{name}.zarr", "again.zarr"))
    for level, expected in enumerate(levels_of(release.SOURCE, factors, 3, method)):
        assert_same(old[str(level)], expected)
        assert_same(new[str(level)], expected)
    before, after = (group.attrs["ome"]["multiscales"][0] for group in (old, new))
    assert (after["axes"], after["datasets"]) == (before["axes"], before["datasets"])
