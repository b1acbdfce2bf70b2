"""The vector builder: typed values, control flow, and every instruction-set difference."""

from lanewise._ir.arithmetic import (
    add_on_multiplier,
    blend,
    copysign,
    maximum,
    minimum,
    rint,
    select,
    sqrt,
    subtract_on_multiplier,
    trunc,
    unordered,
)
from lanewise._ir.builder import Builder, Variable
from lanewise._ir.convert import convert, saturate, small_float_to_int, small_int_to_float
from lanewise._ir.fused import fma, multiply_add
from lanewise._ir.lookup import gather, translate
from lanewise._ir.memory import Pointer
from lanewise._ir.scheduling import in_step
from lanewise._ir.shuffle import interleave_blocks, join, pick, reduce_each, split, transpose_blocks
from lanewise._ir.streaming import finish_streaming, stream
from lanewise._ir.values import Operand, Value

__all__ = [
    "Builder",
    "Operand",
    "Pointer",
    "Value",
    "Variable",
    "add_on_multiplier",
    "blend",
    "convert",
    "copysign",
    "finish_streaming",
    "fma",
    "gather",
    "in_step",
    "interleave_blocks",
    "join",
    "maximum",
    "minimum",
    "multiply_add",
    "pick",
    "reduce_each",
    "rint",
    "saturate",
    "select",
    "small_float_to_int",
    "small_int_to_float",
    "split",
    "sqrt",
    "stream",
    "subtract_on_multiplier",
    "translate",
    "transpose_blocks",
    "trunc",
    "unordered",
]
