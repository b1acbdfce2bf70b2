"""`concat` of quantized pieces, and of pieces that already lie in `out`."""

import ctypes
import mmap

import numpy as np
import pytest

import lanewise as lw
from lanewise._dispatch import executable
from tests.helpers import harness
from tests.helpers.checks import assert_same_bits, random_array
from tests.helpers.hostile_judge import judge

QUANT = [(0.5, 3), (0.25, 100), (0.1, 0)]


@pytest.mark.slow(but=1)
@pytest.mark.parametrize("out_quant", [None, (0.25, 100), (0.013, 77)])
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_every_code_is_requantized_by_the_formula(dtype, out_quant):
    codes = np.arange(256).astype(dtype).reshape(4, 64)
    arguments = {"arrays": [codes, codes[:, ::-1], codes[:, :3]], "axis": 1, "quant": QUANT}
    judge("concat", arguments | {"out_quant": out_quant}, is_sound=True)


@pytest.mark.slow(but=2)
@pytest.mark.parametrize("quant", [None, QUANT], ids=["plain", "quantized"])
@pytest.mark.parametrize("in_place", [(0,), (1, 2), (0, 1, 2)], ids=str)
@pytest.mark.parametrize(("widths", "step"), [((1, 1, 2), 1), ((70, 1, 33), 1), ((5, 3, 9), -2)])
def test_a_piece_in_its_place_is_not_copied(widths, step, in_place, quant, monkeypatch):
    monkeypatch.setattr(executable, "copy_into", None)  # Nothing goes through a temporary.
    rng, edges = np.random.default_rng(0), np.cumsum([0, *widths])
    given = [random_array(rng, (200, width), "uint8") for width in widths]
    expected = lw.concat(given, 1, quant=quant)
    for is_planned in (False, True):
        out, pieces = np.zeros((200, edges[-1] * abs(step)), np.uint8)[:, ::step], list(given)
        for number in in_place:
            pieces[number] = out[:, edges[number] : edges[number + 1]]
            pieces[number][...] = given[number]
        if is_planned:
            plan = lw.plan("concat", *map(lw.TensorSpec.of, pieces), axis=1, quant=quant)
            for region in plan.regions(3):
                plan.run(pieces, out=out, region=region)
        else:
            lw.concat(pieces, 1, quant=quant, out=out)
        assert_same_bits(out, expected)


def test_a_piece_in_place_is_not_even_touched():
    page = mmap.PAGESIZE
    out = harness.guarded_bytes(2 * page, at_end=False)
    harness._forbid(ctypes.c_void_p(out.ctypes.data), ctypes.c_size_t(page))
    lw.concat([out[:page], np.ones(page, np.uint8)], out=out)
    assert out[page:].all()


def test_a_piece_in_another_s_place_is_still_read_before_it_is_written():
    out = np.arange(9)
    lw.concat([out[:3], out[6:], out[3:6]], out=out)
    assert out.tolist() == [0, 1, 2, 6, 7, 8, 3, 4, 5]


@pytest.mark.parametrize(
    ("dtype", "keywords", "error", "message"),
    [
        ("uint8", {"quant": QUANT}, ValueError, "quant=.* list of 2 pairs"),
        ("uint8", {"quant": (0.5, 3)}, TypeError, r"quant\[0\]=0.5 must be a pair"),
        ("uint8", {"quant": [(1, 0), (1, -1)]}, ValueError, r"quant\[1\]="),
        ("uint8", {"out_quant": (1, 0)}, ValueError, "out_quant=.* needs quant"),
        ("int16", {"quant": QUANT[:2]}, TypeError, "quant needs the arrays to be int8 or uint8"),
    ],
)
def test_a_bad_quant_is_named(dtype, keywords, error, message):
    with pytest.raises(error, match=message):
        lw.concat([np.ones(2, dtype)] * 2, **keywords)
