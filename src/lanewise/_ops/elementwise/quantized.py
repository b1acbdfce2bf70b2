"""A quantized activation, as a table of its result for each of the 256 bytes."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lanewise._core.dtypes import F64
from lanewise._core.layout import dense
from lanewise._dispatch.binding import program_for
from lanewise._ops.elementwise.operation import Activation
from lanewise._runtime import launcher


class QuantizedTable(NamedTuple):
    activation: Activation

    @np.errstate(all="ignore")
    def compute(self) -> bytes:
        """Runs the float64 kernel. NaN becomes the zero point."""
        assert self.activation.quantization
        scale, zero, out_scale, out_zero = self.activation.quantization
        dtype, layout = self.activation.result, dense((256,), F64, (0,))
        values = (np.arange(256, dtype=np.uint8).view(dtype.name).astype(np.float64) - zero) * scale
        real = replace(self.activation, inputs=(layout,), result=F64, quantization=None)
        launcher.load(program_for(real), single_thread=True)(values, values)
        steps = np.nan_to_num(np.rint(values / out_scale)) + out_zero
        return bytes(np.clip(steps, dtype.lowest, dtype.highest).astype(dtype.name).tobytes())
