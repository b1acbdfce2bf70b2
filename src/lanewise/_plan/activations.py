"""Enters the CPU's activation kernels in the registry."""

from __future__ import annotations

import numpy as np

from lanewise._core.activation import ACTIVATIONS, Activation
from lanewise._core.dtypes import F64, I8, NUMBERS, U8
from lanewise._core.layout import dense
from lanewise._core.target import Target
from lanewise._cpu.activations.sizing import Axis, arrange, formula_launch, table_launch
from lanewise._plan import registry
from lanewise._plan.registry import Binding, Kernel, Request, Runner
from lanewise._runtime import launcher


def bind_formula(request: Request) -> Binding | None:
    activation, axes = _arrange(request)
    if axes is None or activation.quantization:
        return None
    return registry.single_launch(formula_launch(activation, axes, request.target), request)


def bind_table(request: Request) -> Binding | None:
    activation, axes = _arrange(request)
    if axes is None or not activation.quantization:
        return None
    dtype, target = activation.result, request.target

    def load() -> Runner:
        launch = table_launch(dtype, quantized_table(activation, target), axes, target)
        return launcher.prepare(launch, request.alone)

    # The table's contents are parameters, so the code is known before they are.
    return Binding((table_launch(dtype, bytes(256), axes, target).recipe,), load)


def _arrange(request: Request) -> tuple[Activation, list[Axis] | None]:
    activation, (result,) = request.operation, request.outputs
    assert isinstance(activation, Activation) and result
    return activation, arrange(activation.inputs, result)


@np.errstate(all="ignore")
def quantized_table(activation: Activation, target: Target) -> bytes:
    """The result for each byte, by the float64 kernel. NaN becomes the zero point."""
    assert activation.quantization
    scale, zero, out_scale, out_zero = activation.quantization
    dtype, layout = activation.result, dense((256,), F64, (0,))
    values = (np.arange(256, dtype=np.uint8).view(dtype.name).astype(np.float64) - zero) * scale
    real = Activation(activation.name, (layout,), F64, activation.parameters)
    axes = arrange([layout], layout)
    assert axes
    launcher.prepare(formula_launch(real, axes, target), True)(values, values)
    steps = np.nan_to_num(np.rint(values / out_scale)) + out_zero
    return bytes(np.clip(steps, dtype.lowest, dtype.highest).astype(dtype.name).tobytes())


def register() -> None:
    numbers = tuple(dtype.name for dtype in NUMBERS)
    for name in ACTIVATIONS:
        registry.add(Kernel(name, "cpu", (I8.name, U8.name), None, "activation_table", bind_table))
        for op in (name, f"{name}_grad"):
            registry.add(Kernel(op, "cpu", numbers, None, "activation", bind_formula))
