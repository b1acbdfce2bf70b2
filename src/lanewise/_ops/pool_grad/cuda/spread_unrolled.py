"""Generates `avg_pool_grad` for small windows, as the transpose of its pooling."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from lanewise._codegen.cuda.kernel import Kernel
from lanewise._codegen.cuda.patch import Patch, Point, each_patch
from lanewise._codegen.cuda.windows import counted_in_patch
from lanewise._codegen.trees import sum_in_order
from lanewise._ir import Value, convert, maximum, multiply_add, pack, split
from lanewise._ops.pool_grad.cuda.unrolled_sizing import UnrolledGradParameters, UnrolledGradSpec


@Kernel.generator
def generate(k: Kernel, spec: UnrolledGradSpec) -> None:
    each_patch(k, k.parameters.patches, functools.partial(_Cells, k, spec))


class _Cells(Patch[Value, Value]):
    """A window's count is a product over the axes, so each axis weighs its own terms."""

    def __init__(self, k: Kernel, spec: UnrolledGradSpec, number: Value) -> None:
        self.spec = spec
        self.p: UnrolledGradParameters = k.parameters
        super().__init__(k, self.p.patches, number)

    def load(self, first: Point, count: int, inside: Value | None) -> list[Value]:
        spec, place = self.spec, self.p.dy
        for move in self.moves(self.starts, first, (axis.dy_stride for axis in self.p.axes)):
            place += move
        loaded = place.load_if(inside, self.k.zeros(spec.dtype, spec.lanes * count))
        terms = convert(loaded, spec.accumulator)
        if self.p.divisor is not None:  # Before the sum, which could otherwise overflow.
            divisor = convert(self.p.divisor, spec.accumulator)
            terms = terms / divisor if spec.divides else terms * (1.0 / divisor)
        return split(terms, spec.lanes)

    def fold(self, taps: Sequence[int], cells: Sequence[Value]) -> Value:
        return self.merge(len(self.sides) - 1, taps, cells)

    def merge(self, axis: int, taps: Sequence[int], partials: Sequence[Value]) -> Value:
        if not taps:
            return self.k.constant(0, self.spec.accumulator, self.spec.lanes)
        if (counting := self.p.axes[axis].counting) is None:
            return sum_in_order(partials)
        total = None
        for tap, term in zip(taps, partials, strict=True):
            # A window that does not exist has a term of zero, and may count nothing.
            count = maximum(counted_in_patch(counting, self.starts[axis], tap), 1)
            weight = 1.0 / convert(count, term.dtype)
            total = term * weight if total is None else multiply_add(term, weight, total)
        assert total is not None
        return total

    def write(self, point: Point, partials: Sequence[Value]) -> None:
        place, totals = self.p.dx, pack([lane for each in partials for lane in split(each, 1)])
        for move in self.moves(self.firsts, point, (axis.dx_stride for axis in self.p.axes)):
            place += move
        place.store(convert(totals, self.spec.dtype))
