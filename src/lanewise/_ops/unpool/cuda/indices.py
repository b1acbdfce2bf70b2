"""Checks and decodes an index, at its full width."""

from __future__ import annotations

from lanewise._codegen.cuda.kernel import Kernel
from lanewise._core.dtypes import I64, U64
from lanewise._ir import Value, convert
from lanewise._ops.unpool.cuda.sizing import Numbering


def decode(k: Kernel, numbering: Numbering, index: Value, plane: Value) -> tuple[Value, Value]:
    """Return an index's offset, and whether it is valid. `plane` is its plane's first index."""
    whole = convert(index, I64) - convert(numbering.origin + plane, I64)
    is_valid = whole.view(U64) < convert(numbering.limit, U64)
    rest, offset = convert(whole, k.index_type), k.index(0)
    for number, (length, weight, step) in enumerate(numbering.digits):
        # An index of another plane leaves a remainder, or a digit that is too large.
        digit = rest // weight
        rest, offset = rest - digit * weight, offset + digit * step
        if number:
            is_valid &= digit < length
    return offset, is_valid & rest.equals(0)


def report(k: Kernel, numbering: Numbering, index: Value, is_bad: Value) -> None:
    if numbering.report is not None:
        with k.when(is_bad, rarely=True):
            numbering.report.store(k.constant(1))
            (numbering.report + 8).update("umax", convert(index, I64))
