"""Arm Compute Library 20.08's 2x2 max pooling and unpooling, as recorded under QEMU."""

import json
from pathlib import Path

import numpy as np
import pytest

import lanewise as lw
from tests.helpers.checks import assert_same

pytestmark = pytest.mark.slow(but=1)
LINES = (Path(__file__).parents[2] / "data" / "arm_unpool.jsonl").read_text().splitlines()


@pytest.mark.parametrize(
    "case",
    [json.loads(line) for line in LINES],
    ids=lambda c: f"{c['layout']} {c['dtype']} {c['shape']}",
)
def test_values_indices_and_unpooling(case):
    x = np.array(case["x"], case["dtype"]).reshape(case["shape"])
    common = {"layout": case["layout"], "index_space": "sample"}
    quant = None if case["dtype"] == "float32" else (1.0, case["zero_point"])
    y, indices = lw.max_pool(x, 2, return_indices=True, index_dtype="uint32", quant=quant, **common)
    assert_same(y.ravel(), np.array(case["pooled"], x.dtype))
    assert_same(indices.ravel(), np.uint32(case["indices"]))
    # Arm fills with a raw 0 and not with the zero point, as our default does.
    unpooled = lw.max_unpool(
        y, indices, lw.unpool_shape(y.shape, 2, layout=case["layout"]), **common
    )
    assert_same(unpooled, np.array(case["unpooled"], x.dtype).reshape(x.shape))
