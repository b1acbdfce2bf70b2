"""The `onnx.backend` interface."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base
from onnx.reference import ReferenceEvaluator

from lanewise._arrays import host
from lanewise.onnx._nodes import reference_ops
from lanewise.onnx._old_opsets import MENDED


class _Evaluator(ReferenceEvaluator):  # type: ignore[misc]
    """A model's own functions get evaluators of this class, but are not given `new_ops`."""

    def __init__(self, proto: Any, **options: Any) -> None:
        super().__init__(proto, **options | {"new_ops": reference_ops() + MENDED})


class _Prepared(base.BackendRep):  # type: ignore[misc]
    def __init__(self, graph: Any, evaluator: _Evaluator) -> None:
        self._evaluator = evaluator
        self._types = {value.name: value.type for value in graph.input}
        defaults = {tensor.name for tensor in graph.initializer}
        self._required = [name for name in self._types if name not in defaults]
        self._outputs = base.namedtupledict("Outputs", evaluator.output_names)

    def run(self, inputs: Any, **kwargs: Any) -> Any:
        """Takes a dict by name, a list in the graph's order, or the only input."""
        feeds = {name: self._checked(name, value) for name, value in self._named(inputs).items()}
        return self._outputs(*self._evaluator.run(None, feeds))

    def _named(self, inputs: Any) -> Mapping[str, Any]:
        if isinstance(inputs, Mapping):
            if not set(self._required) <= set(inputs) <= set(self._types):
                raise ValueError(f"inputs has {list(inputs)}; the model takes {self._required}")
            return inputs
        listed = inputs if isinstance(inputs, list | tuple) else [inputs]
        for names in (self._required, list(self._types)):
            if len(listed) == len(names):
                return dict(zip(names, listed, strict=True))
        raise ValueError(f"inputs has {len(listed)} entries; the model takes {self._required}")

    def _checked(self, name: str, value: Any) -> Any:
        """Sequences and maps pass as they are."""
        if not (code := self._types[name].tensor_type.elem_type):
            return _as_numpy(value, name) if hasattr(value, "dtype") else value
        array, wanted = _as_numpy(value, name), onnx.helper.tensor_dtype_to_np_dtype(code)
        if code != onnx.TensorProto.STRING and array.dtype.name != wanted.name:
            raise TypeError(f"{name} has dtype {array.dtype}; the model takes {wanted}")
        return array


class Backend(base.Backend):  # type: ignore[misc]
    """`Backend.prepare(model).run(inputs)` returns the outputs, by position or by name."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: Any, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            cls.prepare(model, device)
        except (ValueError, RuntimeError, onnx.checker.ValidationError):
            return False
        return True

    @classmethod
    def prepare(cls, model: Any, device: str = "CPU", **kwargs: Any) -> Any:
        cls._check_device(device)
        if not isinstance(model, onnx.ModelProto):
            raise TypeError(
                f"model must be a ModelProto, not {type(model).__name__}; see onnx.load"
            )
        super().prepare(model, device)
        return _Prepared(model.graph, _Evaluator(model))

    @classmethod
    def run_node(
        cls, node: Any, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> Any:
        """`opset_version` defaults to the newest."""
        cls._check_device(device)
        super().run_node(node, inputs, device, outputs_info, **kwargs)
        graph = onnx.helper.make_graph([node], "node", _untyped(node.input), _untyped(node.output))
        version = kwargs.get("opset_version", onnx.defs.onnx_opset_version())
        prepared = _Prepared(graph, _Evaluator(graph, opsets={node.domain: version}))
        if isinstance(inputs, list | tuple) and len(inputs) == len(names := _used(node.input)):
            inputs = dict(zip(names, inputs, strict=True))  # A node may use one input twice.
        return prepared.run(inputs)

    @classmethod
    def _check_device(cls, device: str) -> None:
        if not cls.supports_device(device):
            raise ValueError(f'device={device!r} must be "CPU"')


def _used(names: Sequence[str]) -> list[str]:
    """An optional input or output that is left out has an empty name."""
    return [name for name in names if name]


def _untyped(names: Sequence[str]) -> list[Any]:
    return [onnx.ValueInfoProto(name=name) for name in dict.fromkeys(_used(names))]


def _as_numpy(value: Any, name: str) -> np.ndarray[Any, Any]:
    if isinstance(value, onnx.TensorProto):
        value = onnx.numpy_helper.to_array(value)
    return host.view(value, name)[0]
