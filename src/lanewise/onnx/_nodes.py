"""Our operators in the form that ONNX's reference evaluator takes."""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx.defs import get_schema
from onnx.reference.op_run import OpRun
from onnx.reference.ops import load_op

from lanewise._core.dtypes import BY_NAME
from lanewise.onnx._operators import FORMER, OPERATORS


class _Node(OpRun):  # type: ignore[misc]
    """The evaluator knows a subclass's operator by its name."""

    op_domain = ""

    def __init__(self, node: Any, run_params: dict[str, Any]) -> None:
        self._function, schema, version = OPERATORS[node.op_type], None, run_params["opsets"][""]
        if node.op_type in FORMER and version < FORMER[node.op_type][0]:
            self._function, schema = FORMER[node.op_type][1], get_schema(node.op_type, version)
        super().__init__(node, run_params, schema)

    def run(self, *inputs: Any, **options: Any) -> Any:
        if inputs[0].dtype.name in BY_NAME:
            return super().run(*inputs, **options)
        # Concat and Split also take strings and 8-bit floats.
        stock = load_op("", self.op_type, self.run_params["opsets"][""])
        return stock(self.onnx_node, self.run_params).run(*inputs, **options)

    def _run(self, *inputs: Any, consumed_inputs: Any = None, **attributes: Any) -> tuple[Any, ...]:
        """`consumed_inputs` was a hint in opset 1."""
        plain = {k: v.item() if isinstance(v, np.generic) else v for k, v in attributes.items()}
        try:
            results = self._function(self.output, *inputs, **plain)
        except (ValueError, TypeError, IndexError) as error:
            error.add_note(f"in the {self.op_type} node {self.onnx_node.name or self.output[0]!r}")
            raise
        return tuple(results) if isinstance(results, tuple | list) else (results,)


_NODES = [type(name, (_Node,), {"__module__": __name__}) for name in OPERATORS]


def reference_ops() -> list[Any]:
    """Returns our operators, for `onnx.reference.ReferenceEvaluator(model, new_ops=...)`."""
    return list(_NODES)
