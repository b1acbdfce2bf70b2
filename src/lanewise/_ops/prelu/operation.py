"""A checked call of `prelu` or of its gradient."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

from lanewise._core.dtypes import BOOL, DType
from lanewise._core.layout import Layout, Region, dense
from lanewise._core.operation import Operation
from lanewise._ops.elementwise.expression import Expression, Terms, working_type


@dataclass(frozen=True)
class Prelu(Operation):
    name: str
    inputs: tuple[Layout, ...]  # x and slope; or dy, x and slope.
    results: tuple[DType, ...]

    @property
    def is_gradient(self) -> bool:
        return len(self.results) == 2

    @property
    def outputs(self) -> tuple[Layout, ...]:
        pairs = zip((self.inputs[0], self.inputs[-1]), self.results, strict=False)
        return tuple(dense(x.shape, dtype, x.order) for x, dtype in pairs)

    @property
    def returns(self) -> Literal["array", "pair"]:
        return "pair" if self.is_gradient else "array"

    @property
    def shared_axes(self) -> tuple[int, ...]:
        """Those along which the slope is broadcast."""
        lengths = self.inputs[-1].with_rank(len(self.shape)).shape
        return tuple(axis for axis, length in enumerate(self.shape) if lengths[axis] != length)

    @property
    def whole_axes(self) -> tuple[int, ...]:
        """A cut along any axis could change the order in which a slope's gradient is added up."""
        return tuple(range(len(self.shape))) if self.is_gradient and self.shared_axes else ()

    @property
    def works_in_place(self) -> bool:
        return True

    @property
    def expression(self) -> Expression | None:
        """A gradient has none, since it holds a sum."""
        return None if self.is_gradient else self.elementwise(self.results[0])

    def elementwise(self, last: DType) -> Expression:
        """For a gradient, the `last` result is each element's share of the slope's."""
        terms, working = Terms(), working_type(self.results[0])
        *arrays, slope = (terms.add("input", x.dtype, (), n) for n, x in enumerate(self.inputs))
        first = terms.activation(
            self.name.replace("prelu", "leaky_relu"), self.results[0], arrays, [slope]
        )
        if not self.is_gradient:
            return terms.expression([first])
        dy, x = (terms.add("cast", working, [array]) for array in arrays)
        zero, product = terms.add("parameter", working), terms.add("multiply", working, [dy, x])
        share = terms.add("where", working, [terms.add("greater", BOOL, [x, zero]), zero, product])
        return terms.expression([first, terms.add("cast", last, [share])])

    def input_regions(self, region: Region) -> tuple[Region, ...]:
        lengths = self.inputs[-1].shape
        sides = zip(region[len(region) - len(lengths) :], lengths, strict=True)
        of_slope = tuple(slice(0, 1) if length == 1 else side for side, length in sides)
        return (*[region] * (len(self.inputs) - 1), of_slope)

    def output_regions(self, region: Region) -> tuple[Region, ...]:
        return (region, self.input_regions(region)[-1])[: len(self.results)]

    def restrict(self, region: Region, inputs: Sequence[Layout]) -> Self:
        return replace(self, inputs=tuple(inputs))
