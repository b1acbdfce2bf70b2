"""The stand-in for an array inside a fused function, with the methods of NumPy's that it has."""

from __future__ import annotations

import math
import numbers
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from lanewise._arrays import host
from lanewise._dispatch import calls
from lanewise._dispatch.operators import OPERATORS
from lanewise._dispatch.specs import TensorSpec
from lanewise._fuse.numpy_functions import FUNCTIONS
from lanewise._fuse.rules import USE_NUMBERS, USE_WHERE, refusal, refuse_options
from lanewise._fuse.trace import Trace

_PYTHON_NUMBERS = (float, int, bool)
_SCIPY = {
    "erf": "erf",
    "erfc": "erfc",
    "expit": "sigmoid",
    "log_expit": "log_sigmoid",
    "logit": "logit",
    "log1p": "log1p",
    "expm1": "expm1",
}
_COPIED_BYTES = 4096  # A smaller array from outside is copied, in case the function changes it.


class Tracing(Trace):
    """A trace of a function that is running."""

    __slots__ = ("captured", "is_open", "kinds")

    def __init__(self) -> None:
        super().__init__()
        self.is_open = True
        self.kinds: list[host.Kind | None] = []  # Of the inputs. None is Dask, xarray or a GPU.
        self.captured: dict[int, tuple[Any, Traced]] = {}  # Arrays that are not arguments, by id.

    def input(self, array: Any, name: str) -> Traced:
        kind: host.Kind | None
        seen, kind = array, host.NUMPY
        if type(array) is not np.ndarray:
            array, seen, kind = _described(array, name)
        ordinal = self.step("input", (), (len(self.arrays), seen.shape, seen.strides, seen.dtype))
        self.arrays.append(array)
        self.kinds.append(kind)
        return Traced(self, ordinal, "an argument")

    def operand(self, value: Any) -> Any:
        """A number as it is; any array as a reference to its stand-in."""
        if type(value) is Traced:
            if value.trace is not self or not self.is_open:
                raise refusal("an array that an earlier call left behind", "return it instead")
            return value.reference
        if type(value) in _PYTHON_NUMBERS:
            return value
        if isinstance(value, np.generic) and value.dtype.kind in "biufV":
            return value
        if isinstance(value, numbers.Real):
            return int(value) if isinstance(value, numbers.Integral) else float(value)
        return self.array(value).reference

    def array(self, value: Any) -> Traced:
        if type(value) is Traced:
            self.operand(value)
            return value
        if id(value) in self.captured:
            return self.captured[id(value)][1]
        if not is_array(value) or (type(value) is np.ndarray and value.nbytes <= _COPIED_BYTES):
            return self.input(np.array(value), "an operand")
        traced = self.input(value, "an array from outside the function")
        self.captured[id(value)] = value, traced
        return traced

    def apply(self, name: str, operands: Sequence[Any], static: Any = None) -> Traced:
        return Traced(self, self.step(name, [*map(self.operand, operands)], static))


def is_array(value: Any) -> bool:
    kind = type(value)
    if isinstance(value, np.generic):
        return False
    return kind is TensorSpec or hasattr(kind, "__array__") or hasattr(kind, "__dlpack__")


def _described(array: Any, name: str) -> tuple[Any, Any, host.Kind | None]:
    """What to run on, what has its shape, strides and dtype, and the kind of its results."""
    if type(array) is not TensorSpec:
        try:
            view, kind = host.view(array, name)
        except (host.Deferred, host.OnGpu):
            pass
        else:
            return view, view, kind
    return array, TensorSpec.of(array), None


def _binary(name: str) -> tuple[Callable[..., Any], ...]:
    """An operator, its reflection, and its form in place."""
    step = f"ufunc.{name}"

    def plain(self: Traced, other: Any) -> Traced:
        trace = self.trace
        if type(other) is not float or not trace.is_open:
            other = trace.operand(self) and trace.operand(other)
        return Traced(trace, trace.step(step, (self.reference, other)))

    def power(self: Traced, other: Any) -> Traced:
        if type(other) is int and other == 2:  # Which differs from `numpy.power` for bools.
            return self.trace.apply("ufunc.square", (self,))
        return self.__array_ufunc__(np.power, "__call__", self, other)

    def in_place(self: Traced, other: Any) -> Traced:
        result = forward(self, other)
        # Without axes it is one of NumPy's scalars, which are never changed.
        return self.assign(result, name) if self.shape or self.shared else result

    forward = power if name == "power" else plain
    return forward, lambda self, other: self.trace.apply(step, (other, self)), in_place


def _unary(name: str) -> Callable[[Traced], Traced]:
    return lambda self: self.trace.apply(f"ufunc.{name}", (self,))


def _refused(operation: str, fix: str) -> Callable[..., NoReturn]:
    def method(*_: Any, **__: Any) -> NoReturn:
        raise refusal(operation, fix)

    return method


def _reduction(name: str, *own: str) -> Callable[..., Traced]:
    """`own` are its parameters between `axis` and `keepdims`, in NumPy's order."""

    def method(self: Traced, axis: Any = None, *arguments: Any, **options: Any) -> Traced:
        options.update(zip((*own, "keepdims", "initial", "where"), arguments, strict=False))
        dtype = options.pop("dtype", None) if "dtype" in own else None
        ddof = options.pop("correction", options.pop("ddof", 0)) if "ddof" in own else 0
        keepdims = options.pop("keepdims", False)
        if "dim" in options or type(axis) is str:
            raise refusal(f"{name} over a named dimension", USE_NUMBERS)
        refuse_options(name, options, "drop it; numpy.where can mask the array first")
        if type(ddof) is Traced:
            raise refusal(f"{name} with an array for ddof", "pass a number")
        axes = axis if axis is None else _ints(axis)
        static = axes, None if dtype is None else np.dtype(dtype).name, bool(keepdims), ddof
        return self.trace.apply(f"reduce.{name}", (self,), static)

    return method


def _ints(values: Any) -> tuple[int, ...]:
    """From one int, or a sequence of them."""
    return tuple(map(operator.index, values if isinstance(values, tuple | list) else [values]))


def _index_entry(entry: Any) -> Any:
    if type(entry) is slice:
        return tuple(
            [n if n is None else operator.index(n) for n in (entry.start, entry.stop, entry.step)]
        )
    if entry is None or entry is ...:
        return entry
    if isinstance(entry, numbers.Integral) and not isinstance(entry, bool):
        return int(entry)
    raise refusal("indexing by an array, a list or a mask", "use slices or numpy.where")


class Traced(host.Placeholder):
    """`shared` says why writing it would change another array too, if it would."""

    __slots__ = ("reference", "shared", "trace")
    __array_priority__ = 1000

    def __init__(self, trace: Tracing, ordinal: int, shared: str = "") -> None:
        self.trace, self.reference, self.shared = trace, (ordinal,), shared

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that a function's `isinstance(x, np.ndarray)` takes its usual branch."""
        return np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.trace.layout(*self.reference).shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.trace.layout(*self.reference).dtype.to_numpy()

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def T(self) -> Traced:
        return self.transpose()

    @property
    def mT(self) -> Traced:
        return self.swapaxes(-1, -2)

    def __repr__(self) -> str:
        return f"<traced array of shape {self.shape} and dtype {self.dtype}>"

    def __format__(self, spec: str) -> str:
        return format(float(self), spec) if spec else repr(self)

    def __deepcopy__(self, memo: Any = None) -> Traced:
        return self.alias()

    __copy__ = __deepcopy__

    def __len__(self) -> int:
        return len(np.broadcast_to(False, self.shape))

    def __iter__(self) -> Iterator[Traced]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, key: Any) -> Traced:
        entries = tuple(map(_index_entry, key if type(key) is tuple else [key]))
        if all(type(entry) is int for entry in entries) and len(entries) == self.ndim:
            return self.trace.apply("index", (self,), entries)  # A scalar is a copy.
        return self._view("index", entries)

    def __getattr__(self, name: str) -> NoReturn:
        if hasattr(np.ndarray, name) and not name.startswith("_"):
            raise refusal(f"ndarray.{name}")
        raise AttributeError(
            f"an array in a fused function is NumPy's, and has no attribute {name!r}"
        )

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **keywords: Any) -> Traced:
        name = ufunc.__name__
        if method == "__call__" and not keywords and ufunc is getattr(np, name, None):
            is_fixed = name == "power" and isinstance(inputs[1], int | float | np.generic)
            return self.trace.apply(f"ufunc.{name}", inputs, inputs[1] if is_fixed else None)
        if method != "__call__":
            raise refusal(f"numpy.{name}.{method}", "use sum, mean, max, min, var or std")
        if "out" in keywords:
            (out, *_), result = (
                keywords.pop("out"),
                self.__array_ufunc__(ufunc, method, *inputs, **keywords),
            )
            return _assigned(out, result, name)
        if keywords:
            raise refusal(f"numpy.{name} with {next(iter(keywords))}=", "use astype or numpy.where")
        if name not in _SCIPY:
            raise refusal(f"the ufunc {name}")
        dtype = ufunc.resolve_dtypes((self.dtype, None))[0]
        activated: Traced = OPERATORS[_SCIPY[name]].function(self.astype(dtype, copy=False))
        return activated

    def __array_function__(self, function: Any, types: Any, arguments: Any, keywords: Any) -> Any:
        if (name := function.__name__) not in FUNCTIONS or function is not getattr(np, name):
            raise refusal(f"{function.__module__}.{name}")
        return FUNCTIONS[name](self.trace, *arguments, **keywords)

    def call(self, name: str, inputs: Sequence[Any], out: Any, arguments: tuple[Any, ...]) -> Any:
        """Records a call of one of lanewise's functions."""
        trace, keywords = self.trace, OPERATORS[name].keywords(arguments)
        if Traced in map(type, arguments):
            raise refusal(f"lanewise.{name} with an array for a parameter", "pass a number")
        key = calls.arguments_key(arguments) or object()
        operands = [trace.array(each).reference for each in inputs]
        first = trace.state.count
        results = [
            Traced(trace, n)
            for n in range(first, trace.step(f"lanewise.{name}", operands, keywords, key) + 1)
        ]
        if out is not None:
            return assign_all(out, results, f"lanewise.{name}")
        return results if name == "split" else tuple(results) if len(results) > 1 else results[0]

    def assign(self, value: Traced, operation: str) -> Traced:
        """Writes the whole array, which is to give it a new value."""
        if self.shared:
            raise refusal(
                f"a write to {self.shared}, by {operation},", "make a new array: y = y + 1"
            )
        if value.shape != self.shape or not np.can_cast(value.dtype, self.dtype, "same_kind"):
            raise TypeError(f"{operation} gives {value!r}, which cannot be written to {self!r}")
        self.reference = value.astype(self.dtype).reference
        return self

    def astype(self, dtype: Any, *, copy: bool = True, **options: Any) -> Traced:
        refuse_options("astype", options)
        dtype = dtype if type(dtype) in (str, type) else np.dtype(dtype)
        if not copy and self.dtype == dtype:
            return self
        return self.trace.apply("astype", (self,), dtype)

    def copy(self, order: str | None = "C", **options: Any) -> Traced:
        refuse_options("copy", options)
        if order not in ("C", "F", "K", None):
            raise refusal(f"copy with order={order!r}", 'pass "C", "F" or "K"')
        return self.alias() if order == "K" else self.trace.apply("copy", (self,), order or "C")

    def alias(self) -> Traced:
        """The same values, which a write to either stand-in does not change in the other."""
        return Traced(self.trace, *self.reference)

    def clip(self, min: Any = None, max: Any = None, out: Any = None, **options: Any) -> Traced:
        refuse_options("clip", options)
        x = self
        for name, bound in (("maximum", min), ("minimum", max)):
            if (
                type(bound) is int and self.dtype.kind in "iu"
            ):  # NumPy lets such a bound be out of range.
                info = np.iinfo(self.dtype)
                is_idle = bound <= info.min if name == "maximum" else bound >= info.max
                bound = None if is_idle else bound
            # The second wins a tie of 0 and -0. With one bound, NumPy calls that ufunc itself.
            pair = (x, bound) if min is None or max is None else (bound, x)
            x = x if bound is None else self.trace.apply(f"ufunc.{name}", pair)
        return x.alias() if out is None else _assigned(out, x, "clip")

    def round(self, decimals: int = 0, out: Any = None) -> Traced:
        if decimals:
            raise refusal("round to some decimals", "scale, round and scale back")
        x = self.alias() if self.dtype.kind in "iu" else self.trace.apply("ufunc.rint", (self,))
        return x if out is None else _assigned(out, x, "round")

    def transpose(self, *axes: Any) -> Traced:
        given = axes[0] if len(axes) == 1 else axes or None
        return self._view(
            "transpose", tuple(range(self.ndim))[::-1] if given is None else _ints(given)
        )

    def swapaxes(self, axis1: int, axis2: int) -> Traced:
        order, (a, b) = (
            list(range(self.ndim)),
            (normalize_axis_index(n, self.ndim) for n in (axis1, axis2)),
        )
        order[a], order[b] = b, a
        return self.transpose(order)

    def reshape(self, *shape: Any, order: str = "C", **options: Any) -> Traced:
        refuse_options("reshape", options)  # No `order` matters to axes of length 1.
        return self._view("reshape", _ints(shape[0] if len(shape) == 1 else shape))

    def squeeze(self, axis: Any = None) -> Traced:
        return self.reshape(np.broadcast_to(False, self.shape).squeeze(axis).shape)

    def _view(self, name: str, static: Any) -> Traced:
        view = self.trace.apply(name, (self,), static)
        view.shared = self.shared = self.shared or "an array that has a view"
        return view

    __add__, __radd__, __iadd__ = _binary("add")
    __sub__, __rsub__, __isub__ = _binary("subtract")
    __mul__, __rmul__, __imul__ = _binary("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _binary("divide")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _binary("floor_divide")
    __mod__, __rmod__, __imod__ = _binary("remainder")
    __pow__, __rpow__, __ipow__ = _binary("power")
    __and__, __rand__, __iand__ = _binary("bitwise_and")
    __or__, __ror__, __ior__ = _binary("bitwise_or")
    __xor__, __rxor__, __ixor__ = _binary("bitwise_xor")
    __lshift__, __rlshift__, __ilshift__ = _binary("left_shift")
    __rshift__, __rrshift__, __irshift__ = _binary("right_shift")
    __lt__, __le__ = _binary("less")[0], _binary("less_equal")[0]
    __gt__, __ge__ = _binary("greater")[0], _binary("greater_equal")[0]
    __eq__, __ne__ = _binary("equal")[0], _binary("not_equal")[0]
    __neg__, __pos__, __abs__, __invert__ = map(
        _unary, ("negative", "positive", "absolute", "invert")
    )
    sum, mean = (_reduction(name, "dtype", "out") for name in ("sum", "mean"))
    var, std = (_reduction(name, "dtype", "out", "ddof") for name in ("var", "std"))
    max, min, any, all = (_reduction(name, "out") for name in ("max", "min", "any", "all"))

    __bool__ = _refused("a branch on an array's value", USE_WHERE)
    __float__ = __int__ = __index__ = _refused("an array as a Python number", "keep it an array")
    __array__ = __dlpack__ = _refused(
        "converting a traced array",
        "use it as it is, with astype for another dtype, copy for C order, "
        "or numpy.stack for a list of arrays",
    )
    __setitem__ = _refused("a write to part of an array", USE_WHERE)
    __matmul__ = __rmatmul__ = _refused("a matrix product", "compute it outside the fused function")
    __divmod__ = __rdivmod__ = _refused("divmod", "use // and %")


def _assigned(out: Any, value: Traced, operation: str) -> Traced:
    if type(out) is not Traced:
        raise refusal(f"{operation} into an array from outside", "return the result")
    return out.assign(value, operation)


def assign_all(out: Any, results: Any, operation: str) -> Any:
    """Each of the two is an array, or a sequence of them."""
    targets, values = (
        each if isinstance(each, tuple | list) else [each] for each in (out, results)
    )
    if len(targets) != len(values):
        raise ValueError(f"out has {len(targets)} arrays, but {operation} gives {len(values)}")
    copies = [value.alias() for value in values]  # One of them may be a target too.
    for target, value in zip(targets, copies, strict=True):
        _assigned(target, value, operation)
    return out
