"""Enters the GPU's kernels in the registry. Their sizing is imported by the first call of one."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from lanewise._core.activation import ACTIVATIONS, Activation
from lanewise._core.dtypes import BOOL, BY_NAME, FLOATS, I8, INTEGERS, NUMBERS, U8, DType
from lanewise._core.indexed import Indexed
from lanewise._core.layout import Region, whole
from lanewise._core.lazy import no_fork
from lanewise._core.operation import Operation
from lanewise._core.pooling import Pooling
from lanewise._plan import registry
from lanewise._plan.activations import quantized_table
from lanewise._plan.indexed import _bad_index
from lanewise._plan.registry import Binding, Kernel, Request, Runner
from lanewise._runtime.host import current_target

if TYPE_CHECKING:
    from lanewise._runtime.grid import Work

_ORDERED = ("max_pool", "min_pool", "adaptive_max_pool", "global_max_pool")
_SUMMED = ("avg_pool", "sum_pool", "lp_pool", "adaptive_avg_pool", "global_avg_pool")


def _binding(
    request: Request,
    configure: Callable[..., Work],
    finish: Callable[[], tuple[Any, ...]] = tuple,
    sketch: tuple[Any, ...] = (),
) -> Binding:
    """`finish` gives more arguments that take compiling to find. `sketch` stands in for them."""
    from lanewise._runtime.program import Program

    operation, everything = request.operation, whole(request.operation.shape)
    work = configure(operation, request.outputs, everything, *sketch)
    fault = functools.partial(_fault, operation)

    def load_region(region: Region) -> Runner:
        return Program(configure(operation, request.outputs, region, *finish()), fault)

    return Binding(
        [launch.recipe(request.target) for launch in work.launches],
        lambda: load_region(everything) if sketch else Program(work, fault),
        load_region,
    )


def _fault(operation: Operation, bits: int) -> IndexError:
    assert isinstance(operation, Indexed)
    index = np.array([bits], np.uint64)
    return _bad_index(
        operation, index.view(np.int64) if operation.inputs[-1].dtype.is_signed else index
    )


def _bind_pooling(is_unrolled: bool, request: Request) -> Binding | None:
    from lanewise._cuda import pooling

    assert isinstance(request.operation, Pooling)
    if pooling.Problem(request.operation).is_unrolled != is_unrolled:
        return None
    return _binding(request, pooling.configure)


def _bind_indexed(request: Request) -> Binding:
    from lanewise._cuda import indexed
    from lanewise._runtime.program import Program

    operation, binding = request.operation, _binding(request, indexed.configure)
    assert isinstance(operation, Indexed)
    if operation.skips_invalid:
        return binding

    def load_check(region: Region) -> Runner:
        return Program(indexed.check(operation, region), functools.partial(_fault, operation))

    def load_region(region: Region) -> Runner:
        assert binding.load_region
        check, run = load_check(region), binding.load_region(region)
        return lambda *call: (check(*call), run(*call))

    everything = whole(operation.shape)
    return binding._replace(load_region=load_region, load_check=lambda: load_check(everything))


def _bind_mode(request: Request) -> Binding:
    from lanewise._cuda import mode

    return _binding(request, mode.configure)


def _bind_spreading(request: Request) -> Binding:
    from lanewise._cuda import spreading

    return _binding(request, spreading.configure)


def _bind_pieces(request: Request) -> Binding:
    from lanewise._cuda import pieces

    return _binding(request, pieces.configure)


def _bind_activation(is_table: bool, request: Request) -> Binding | None:
    from lanewise._cuda import elementwise

    activation = request.operation
    assert isinstance(activation, Activation)
    if bool(activation.quantization) != is_table:
        return None
    if not is_table:
        return _binding(request, elementwise.configure)
    table = functools.cache(lambda: (quantized_table(activation, current_target()),))
    return _binding(request, elementwise.configure, table, (bytes(256),))


def register() -> None:
    def add(
        op: str, dtypes: Sequence[DType], name: str, bind: Callable[..., Any], *how: bool
    ) -> None:
        def bind_lazily(request: Request) -> Any:
            with no_fork:
                return bind(*how, request)

        names = tuple(dtype.name for dtype in dtypes)
        registry.add(Kernel(op, "cuda", names, None, f"cuda_{name}", bind_lazily))

    ordered = (*NUMBERS, BOOL)
    for op in (*_ORDERED, *_SUMMED):
        dtypes = ordered if op in _ORDERED else NUMBERS
        add(op, dtypes, "pool_unrolled", _bind_pooling, True)
        add(op, dtypes, "pool_teams", _bind_pooling, False)
    add("mode_pool", ordered, "mode", _bind_mode)
    add("max_unpool", ordered, "scatter", _bind_indexed)
    add("max_pool_grad", FLOATS, "scatter_add", _bind_indexed)
    add("max_unpool_grad", ordered, "gather", _bind_indexed)
    add("convert_indices", INTEGERS, "convert", _bind_indexed)
    for op in ("avg_pool_grad", "adaptive_avg_pool_grad"):
        add(op, FLOATS, "spread", _bind_spreading)
    for op in ("concat", "split"):
        add(op, list(BY_NAME.values()), "pieces", _bind_pieces)
    for name in ACTIVATIONS:
        add(name, (I8, U8), "activation_table", _bind_activation, True)
        for op in (name, f"{name}_grad"):
            add(op, NUMBERS, "activation", _bind_activation, False)
