"""Mends common nodes that ONNX's evaluator silently gets wrong in older opsets."""

from __future__ import annotations

import math
from typing import Any

from onnx.defs import get_schema
from onnx.reference.op_run import OpRun
from onnx.reference.ops import load_op

from lanewise._core import checks


class _Mended(OpRun):  # type: ignore[misc]
    """Puts a node in terms of its successor. Nodes that need no mending are the evaluator's own."""

    op_domain = ""
    opsets: range

    def __new__(cls, node: Any, run_params: dict[str, Any]) -> Any:
        version = run_params["opsets"][""]
        if version in cls.opsets and not any(node.output[1:]):
            return super().__new__(cls)
        return load_op("", node.op_type, version)(node, run_params)

    def __init__(self, node: Any, run_params: dict[str, Any]) -> None:
        super().__init__(node, run_params, get_schema(node.op_type, run_params["opsets"][""]))
        self._successor = load_op("", node.op_type, self.opsets.stop)


class Hardmax(_Mended):
    """All the axes from `axis` on counted as one."""

    opsets = range(1, 13)

    def _run(self, x: Any, axis: int) -> tuple[Any]:
        first = checks.axis_number(axis, x.ndim, "axis", axis)
        rows = x.reshape(math.prod(x.shape[:first]), math.prod(x.shape[first:]))
        return (self._successor.eval(rows, axis=1).reshape(x.shape),)


class BatchNormalization(_Mended):
    """One output meant inference, but the evaluator mixes in the batch's own statistics."""

    opsets = range(7, 14)

    def _run(self, x: Any, *parameters: Any, epsilon: float, **_: Any) -> tuple[Any]:
        # With `spatial=0`, each cell has parameters of its own, as a channel does.
        channels = x.reshape(len(x), parameters[0].size, -1) if x.size else x
        y = self._successor.eval(channels, *(p.ravel() for p in parameters), epsilon=float(epsilon))
        return (y.reshape(x.shape),)


MENDED = [BatchNormalization, Hardmax]
