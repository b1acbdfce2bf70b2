"""A traced function as an `Operation`, so that plans, regions, Dask and the GPU take it too."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

from lanewise._core.layout import Layout, Region, whole
from lanewise._core.operation import Operation
from lanewise._fuse.graph import Graph, needs, restrict


@dataclass(frozen=True)
class Fused(Operation):
    """Regions are in the first output's coordinates."""

    inputs: tuple[Layout, ...]
    graph: Graph
    words: tuple[int, ...] | None  # The numbers' bits. None if they are in a last input.
    constants: bytes = b""
    is_single: bool = True  # Whether the function returns an array, and no tuple.
    name: str = "fuse"

    @property
    def outputs(self) -> tuple[Layout, ...]:
        return tuple(self.graph.nodes[output].layout for output in self.graph.outputs)

    @property
    def returns(self) -> Literal["array", "tuple"]:
        return "array" if self.is_single else "tuple"

    @property
    def whole_axes(self) -> tuple[int, ...]:
        """Outputs of different shapes share no regions."""
        is_one_shape = all(output.shape == self.shape for output in self.outputs)
        return () if is_one_shape else tuple(range(len(self.shape)))

    @property
    def works_in_place(self) -> bool:
        """Only a single loop reads each element just before it writes that element."""
        inputs = ("input", "number", "variant")
        is_plain = all(node.is_elementwise or node.op in inputs for node in self.graph.nodes)
        return is_plain and len(self.graph.outputs) == 1

    def output_regions(self, region: Region) -> tuple[Region, ...]:
        return tuple(region if y.shape == self.shape else whole(y.shape) for y in self.outputs)

    def input_regions(self, region: Region) -> tuple[Region, ...]:
        nodes = self.graph.nodes
        needed = needs(nodes, zip(self.graph.outputs, self.output_regions(region), strict=True))
        read = {nodes[n].detail: box for n, box in needed.items() if nodes[n].op == "input"}
        return tuple(read.get(n, whole([0] * len(x.shape))) for n, x in enumerate(self.inputs))

    def restrict(self, region: Region, inputs: Sequence[Layout]) -> Self:
        roots = list(zip(self.graph.outputs, self.output_regions(region), strict=True))
        return replace(self, inputs=tuple(inputs), graph=restrict(self.graph.nodes, roots, None)[0])
