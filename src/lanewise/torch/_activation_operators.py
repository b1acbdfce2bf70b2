"""Makes PyTorch operators, with their derivatives, from the definition of an activation."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from lanewise._core.layout import dense
from lanewise._dispatch.operators import OPERATORS, prepare
from lanewise._ops.elementwise.definition import Point, definition_of
from lanewise.torch import _dispatcher, _policy
from lanewise.torch._derivatives import record_unary
from lanewise.torch._operators import define, has_kernels, like_second, ops
from lanewise.torch._translations import ATEN, FLOATS, OUR_DTYPES, Translation, dense_order, require

_UNARY = "(Tensor self) -> Tensor"
_NO_GAIN = "no gain with these parameters"


class Activation:
    """Defines `torch.ops.lanewise.NAME` and `NAME_grad`, and offers them to `accelerate`.

    `name` is PyTorch's, and `function` ours if it differs. `keywords` turns the tensor's dtype and
    the operator's parameters into our arguments; parameters that it does not take are an error.
    `accelerate` takes calls of `least` elements or more in `dtypes`, and, with `backward`, those
    of ATen's `NAME_backward` too, unless `is_quick` finds PyTorch quick with their parameters.
    With `is_optional`, it does so only when it is given `min_work`.
    """

    def __init__(
        self,
        name: str,
        function: str | None = None,
        keywords: Callable[..., dict[str, Any]] | None = None,
        *,
        in_place: bool = False,
        keeps_order: bool = True,  # Otherwise the result is contiguous.
        backward: bool = False,
        least: int | None = None,
        is_optional: bool = False,
        dtypes: tuple[Any, ...] = FLOATS,
        is_quick: Callable[..., bool] = lambda *parameters: False,
    ) -> None:
        aten, name = name, name.partition(".")[0]
        self.name, self.function, self._is_quick = name, function or name, is_quick
        self._keeps_order = keeps_order
        stock = _dispatcher.overload(aten)
        # Our operators take every parameter by position.
        schema = _dispatcher.parameters(aten).replace("*, ", "") if stock else _UNARY
        if keywords is None and schema != _UNARY:
            raise TypeError(
                f"{name}{schema} has parameters, so it needs `keywords` to pass them on"
            )
        self.keywords: Callable[..., dict[str, Any]] = keywords or (lambda dtype: {})
        self._accepts = functools.lru_cache(maxsize=64)(self._accepts_uncached)
        twin = _by_position(stock) if stock else getattr(torch.nn.functional, name)
        self._twin, writing = twin, functools.partial(self._translate, in_place=True)

        allocate = None if keeps_order else lambda x, *_: x.new_empty(x.shape)
        define(name, schema, self._translate, twin, allocate, self._record)
        gradient = "(Tensor dy, " + schema.removeprefix("(")
        record = functools.partial(_Gradient.apply, self)
        define(f"{name}_grad", gradient, self._translate_grad, self._by_slope, like_second, record)
        self.forward, self.gradient = (getattr(ops, n).default for n in (name, f"{name}_grad"))
        if in_place:
            twin, schema = getattr(torch.ops.aten, f"{name}_"), _dispatcher.parameters(f"{name}_")
            define(f"{name}_", schema, writing, twin.default, record=self._record_in_place)

        offered: dict[str, Callable[..., Translation]] = {}
        if any(_dispatcher.has_kernel(aten, key) for key in ("CPU", "CompositeImplicitAutograd")):
            offered[aten] = self._translate_if_slow
        if _dispatcher.has_kernel(f"{name}_", "CPU"):
            offered[f"{name}_"] = writing
        if backward:
            offered[f"{name}_backward"] = self._translate_grad_if_slow
        ATEN.update(offered)
        if least:
            row = _policy.Row(" ".join(offered), dtypes, _policy.DENSE, least)
            _policy.TABLE.append(row._replace(is_optional=is_optional))

    def second_derivative(self, x: Any, parameters: Sequence[Any]) -> Any:
        if (formula := definition_of(self.function).second_derivative) is None:
            return None
        wide = x.to(torch.promote_types(x.dtype, torch.float32))
        value, slope = (
            lambda: self.forward(wide, *parameters),
            lambda: self.gradient(torch.ones_like(wide), wide, *parameters),
        )
        defaults = OPERATORS[f"{self.function}_grad"].defaults
        arguments = defaults | self.keywords(x.dtype, *parameters)
        return formula(Point(torch, wide, value, slope), **arguments)

    def _translate(self, x: Any, *parameters: Any, in_place: bool = False) -> Translation:
        require(x.dtype in FLOATS)
        keywords = self.keywords(x.dtype, *parameters)
        order = dense_order(x) if self._keeps_order else tuple(range(x.dim()))
        return Translation(self.function, keywords, order, in_place=in_place)

    def _translate_if_slow(self, x: Any, *parameters: Any) -> Translation:
        require(not self._is_quick(*parameters), _NO_GAIN)
        return self._translate(x, *parameters)

    def _translate_grad_if_slow(self, dy: Any, x: Any, *parameters: Any) -> Translation:
        require(not self._is_quick(*parameters), _NO_GAIN)
        return self._translate_grad(dy, x, *parameters)

    def _translate_grad(self, dy: Any, x: Any, *parameters: Any) -> Translation:
        require(dy.dtype == x.dtype)
        forward = self._translate(x, *parameters)._replace(order=dense_order(x))
        return forward._replace(function=f"{self.function}_grad", reads=(0, 1))

    def _record(self, x: Any, *parameters: Any) -> Any:
        """A call that our kernels cannot run gets PyTorch's derivatives too."""
        if self._has_kernel(x, parameters):
            return record_unary(self.name, f"{self.name}_grad", (), x, *parameters)
        return self._twin(x, *parameters)

    def _record_in_place(self, x: Any, *parameters: Any) -> Any:
        """Gradients are computed from the input, so it must outlive the write."""
        return x.copy_(self.forward(x.clone(), *parameters))

    def _by_slope(self, dy: Any, x: Any, *parameters: Any) -> Any:
        """The gradient for a `dy` that no kernel can read: a batched or a dual one."""
        if not self._has_kernel(x, parameters):
            raise RuntimeError(f"{self.name}_grad has no kernel for this tensor and parameters")
        with _dispatcher.outside_transforms():
            slope = self.gradient(torch.ones_like(x), x, *parameters)
        return dy * slope

    def _has_kernel(self, x: Any, parameters: Sequence[Any]) -> bool:
        is_reachable = x.is_cpu or (x.is_cuda and has_kernels(x.device))
        plain = (
            each if isinstance(each, str | complex | None) else float(each) for each in parameters
        )
        return bool(is_reachable and x.numel() != 0 and self._accepts(x.dtype, *plain))

    def _accepts_uncached(self, dtype: Any, *parameters: Any) -> bool:
        try:
            require(dtype in FLOATS)
            layout = dense((), OUR_DTYPES[dtype], ())
            prepare(self.function, [layout], self.keywords(dtype, *parameters))
        except (ValueError, TypeError):
            return False
        return True


def _by_position(operator: Any) -> Callable[..., Any]:
    """Lets an operator take its keyword-only parameters by position."""
    first, names = _dispatcher.keyword_only(operator)

    def call(*given: Any) -> Any:
        return operator(*given[:first], **dict(zip(names, given[first:], strict=False)))

    return call if names else operator


class _Gradient(torch.autograd.Function):  # type: ignore[misc]
    """A gradient that is itself differentiated."""

    @staticmethod
    def forward(ctx: Any, activation: Activation, dy: Any, x: Any, *parameters: Any) -> Any:
        ctx.activation, ctx.parameters = activation, parameters
        ctx.save_for_backward(dy, x)
        with _dispatcher.below_autograd():
            return activation.gradient(dy, x, *parameters)

    @staticmethod
    def backward(ctx: Any, outer: Any) -> tuple[Any, ...]:
        (dy, x), activation, parameters = ctx.saved_tensors, ctx.activation, ctx.parameters
        of_dy = activation.gradient(outer, x, *parameters) if ctx.needs_input_grad[1] else None
        of_x = None
        if ctx.needs_input_grad[2]:
            curvature = activation.second_derivative(x, parameters)
            of_x = (
                torch.zeros_like(outer)
                if curvature is None
                else (dy * curvature * outer).to(x.dtype)
            )
        return None, of_dy, of_x, *[None] * len(parameters)
