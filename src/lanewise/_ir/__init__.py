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
from lanewise._ir.builder import Builder, Pointer, Variable
from lanewise._ir.convert import convert, saturate, small_float_to_int, small_int_to_float
from lanewise._ir.fused import fma, multiply_add
from lanewise._ir.lookup import choose, gather, translate
from lanewise._ir.masks import any_lane, decrement_where, either
from lanewise._ir.memory import (
    clear_bytes,
    copy_bytes,
    copy_short,
    finish_streaming,
    load_before,
    load_first,
    store_first,
    stream,
)
from lanewise._ir.scheduling import in_step
from lanewise._ir.shuffle import (
    interleave_blocks,
    join,
    pack,
    pick,
    reduce_each,
    split,
    transpose_blocks,
)
from lanewise._ir.values import Operand, Value
