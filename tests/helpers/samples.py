"""A call of every operator that has axes, for the tests of what all operators promise."""

from typing import NamedTuple

import numpy as np

import lanewise as lw
from tests.helpers import reference_indices
from tests.helpers.checks import blank_like, random_array


class Sample(NamedTuple):
    op: str
    inputs: list
    arguments: dict

    def call(self, inputs=None, **extra):
        inputs = self.inputs if inputs is None else inputs
        arrays = [inputs] if self.op == "concat" else inputs
        return getattr(lw, self.op)(*arrays, **self.arguments, **extra)

    def plan(self):
        return lw.plan(self.op, *map(lw.TensorSpec.of, self.inputs), **self.arguments)

    def joined(self, result):
        """The result as arrays in the coordinates of the plan's regions."""
        if self.op == "split":
            return [np.concatenate(result, self.arguments["axis"])]
        return parts(result)

    @property
    def whole_axes(self):
        """Those that no region may cut."""
        if "softmax" in self.op:
            return (self.arguments["axis"],)
        reads_indices = self.op in ("max_unpool", "max_unpool_grad", "max_pool_grad")
        return self.arguments["axes"] if reads_indices else ()


def parts(result):
    return [result] if isinstance(result, np.ndarray) else list(result)


def mapped(function, result):
    """Applies `function` to each array of a result, and packs them in the same way."""
    if isinstance(result, np.ndarray):
        return function(result)
    return type(result)(map(function, result))


def blanks(result):
    return mapped(blank_like, result)


def _samples(shape, axes):
    rng, planes = np.random.default_rng(0), {"axes": axes}
    x, codes = random_array(rng, shape, "float32"), random_array(rng, shape, "uint8")
    window = {"size": 3, "stride": 2, "padding": 1, **planes}
    bins = {"output_size": (4, 5), **planes}
    y, indices = map(np.ascontiguousarray, reference_indices.pool("max_pool", x, **window))
    indexed, unpooled = {"return_indices": True}, {"shape": shape, **planes}
    cuts = {"sizes": [2, 0, 1, shape[-1] - 3], "axis": 3}
    # These share their kernels with others, so one memory order is enough.
    mirrored = {"size": 2, "padding": 1, "padding_mode": ["reflect", "wrap"], **planes}
    statistics = {
        "var mirrored": Sample("var_pool", [codes], mirrored),
        "std": Sample("std_pool", [x], {"size": 2, **planes}),
        "median": Sample("median_pool", [codes], {"size": 2, **planes}),
        "adaptive min": Sample("adaptive_min_pool", [codes], bins),
        "global min": Sample("global_min_pool", [codes], planes | {"nodata": 0}),
    }
    return (statistics if axes == (2, 3) else {}) | {
        "max": Sample("max_pool", [x], window),
        "max indices": Sample("max_pool", [x], window | indexed),
        "min tensor indices": Sample("min_pool", [x], window | indexed | {"index_space": "tensor"}),
        "avg": Sample("avg_pool", [x], window | {"ceil_mode": True, "divisor": "padded"}),
        "avg quantized": Sample(
            "avg_pool", [codes], window | {"quant": (0.5, 9), "out_quant": (0.7, 3)}
        ),
        "sum wide": Sample("sum_pool", [x], {"size": 7, "stride": 1, "padding": "same", **planes}),
        "lp": Sample("lp_pool", [x], window),
        "mode": Sample("mode_pool", [codes % 3], {"size": 2, "ceil_mode": True, **planes}),
        "adaptive max indices": Sample("adaptive_max_pool", [x], bins | indexed),
        "adaptive avg": Sample("adaptive_avg_pool", [x], bins),
        "global max indices": Sample(
            "global_max_pool", [x], planes | indexed | {"keepdims": False}
        ),
        "global avg": Sample("global_avg_pool", [x], planes),
        "unpool": Sample("max_unpool", [y, indices], unpooled | {"fill": -1}),
        "unpool tensor indices": Sample(
            "max_unpool",
            [
                y,
                np.ascontiguousarray(
                    reference_indices.convert(indices, shape, **planes, target="tensor")
                ),
            ],
            unpooled | {"index_space": "tensor"},
        ),
        "convert": Sample("convert_indices", [indices], unpooled | {"target": "tensor"}),
        "unpool grad": Sample("max_unpool_grad", [x, indices], planes),
        "max grad": Sample("max_pool_grad", [y, indices], unpooled),
        "avg grad": Sample("avg_pool_grad", [y], window | unpooled),
        "adaptive avg grad": Sample("adaptive_avg_pool_grad", [y], unpooled),
        "softmax": Sample("softmax", [x], {"axis": 3}),
        "log softmax": Sample("log_softmax", [x], {"axis": 1}),
        "softmax grad": Sample("softmax_grad", [x, abs(x) / 99], {"axis": 2}),
        "log softmax grad": Sample("log_softmax_grad", [x, -abs(x)], {"axis": 3}),
        "concat quantized": Sample(
            "concat", [codes] * 2, {"quant": [(0.5, 9), (0.7, 3)], "axis": 1}
        ),
        "concat": Sample("concat", [x, x[:, :0].copy(), x[:, :2].copy()], {"axis": 1}),
        "concat narrow": Sample(
            "concat", [codes[..., i, None].copy() for i in range(3)], {"axis": 3}
        ),
        "split": Sample("split", [x], cuts),
        "split narrow": Sample("split", [codes[..., :3].copy()], {"parts": 3, "axis": 3}),
    }


SAMPLES = {
    f"{name}, {layout}": sample
    for layout, shape, axes in [("NCHW", (2, 3, 10, 37), (2, 3)), ("NHWC", (2, 9, 10, 19), (1, 2))]
    for name, sample in _samples(shape, axes).items()
}
