"""Runs ONNX models: our operators on our kernels, and the rest on ONNX's reference evaluator."""

from lanewise._core.extras import require as _require

_require("onnx", "onnx", needed_by="lanewise.onnx")

from lanewise.onnx._backend import Backend  # noqa: E402
from lanewise.onnx._nodes import reference_ops  # noqa: E402

__all__ = ["Backend", "reference_ops"]
