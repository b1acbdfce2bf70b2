"""Plans: calls that are checked and bound to a kernel once, and then run many times."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from lanewise._core import arrays
from lanewise._core.arrays import Array
from lanewise._core.layout import Layout, Region, dense, shape_of, whole
from lanewise._core.target import TARGETS
from lanewise._ops import checks, regions
from lanewise._ops.specs import TensorSpec, layout_of, shapes_of, spec_of
from lanewise._plan import calls
from lanewise._plan.executable import Bound, Executable, edges
from lanewise._runtime.loader import assembly_of

FORMAT_VERSION = 1


class _Description(NamedTuple):
    """All that a plan is. It is pickled as a plain tuple, after `FORMAT_VERSION`."""

    op: str
    inputs: tuple[TensorSpec, ...]
    arguments: dict[str, Any]
    out: Any  # As it was given: None, a spec, or a sequence of them.
    restrictions: tuple[tuple[tuple[int, int], ...], ...] = ()


@dataclass(frozen=True)
class Status:
    """True if the call is valid; otherwise `message` says why not."""

    ok: bool
    message: str = ""

    def __bool__(self) -> bool:
        return self.ok


def validate(op: str, /, *specs: Any, **arguments: Any) -> Status:
    """Reports whether `plan` would accept these arguments. It compiles nothing and never raises."""
    try:
        Plan(_describe(op, specs, arguments))
    except Exception as error:  # A registered `when` may raise anything.
        return Status(False, str(error) or type(error).__name__)
    return Status(True)


def plan(op: str, /, *specs: Any, **arguments: Any) -> Plan:
    """Checks a call of the function named `op`, with specs for its arrays, and compiles it."""
    result = Plan(_describe(op, specs, arguments))
    _ = result._bound.run
    return result


class Plan:
    """Made by `plan`. It is immutable, and any number of threads may run it at once."""

    def __init__(self, description: _Description) -> None:
        entry = calls.OPERATORS[description.op]
        layouts = tuple(layout_of(s, entry.array_name(i)) for i, s in enumerate(description.inputs))
        keywords = {
            name: _default(entry, name) for name in entry.argument_names
        } | description.arguments
        operation = entry.describe(calls.Call(description.op, layouts), **keywords)
        for pairs in description.restrictions:
            region, order = tuple(slice(*pair) for pair in pairs), operation.inputs[0].order
            reads = zip(operation.inputs, operation.input_regions(region), strict=True)
            operation = operation.restrict(
                region, [dense(shape_of(r), x.dtype, order) for x, r in reads]
            )
        keywords = copy.deepcopy(keywords)  # Only now, since what is invalid may not be copyable.
        arguments = {name: keywords[name] for name in description.arguments}
        self._description, self._operation = description._replace(arguments=arguments), operation
        self._executable = Executable(operation, None if description.restrictions else keywords)
        self._outputs: Sequence[Layout | None] = operation.outputs
        if description.out is not None:
            given = self._executable.unpack(description.out)
            self._outputs = [None if spec is None else layout_of(spec, "out") for spec in given]
        self._bound = self._executable.bind(self._outputs)
        self._prepare = functools.lru_cache(maxsize=16)(self._prepare_uncached)

    def __repr__(self) -> str:
        return f"<lanewise plan: {self._description.op} by {self.name}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _load_plan, (FORMAT_VERSION, tuple(self._description))

    @property
    def name(self) -> str:
        """The kernel that was chosen, as `kernels` lists it."""
        return self._bound.name

    @property
    def inputs(self) -> tuple[TensorSpec, ...]:
        return tuple(map(spec_of, self._operation.inputs))

    @property
    def outputs(self) -> tuple[TensorSpec, ...]:
        pairs = zip(self._outputs, self._operation.outputs, strict=True)
        return tuple(spec_of(given or default) for given, default in pairs)

    def run(self, *inputs: Any, out: Any = None, region: Any = None) -> Any:
        """Writes `out`, or a new result. With `region`, writes only that part, on this thread."""
        op, expected = self._description.op, len(self._operation.inputs)
        if op == "concat" and len(inputs) == 1 and isinstance(inputs[0], list | tuple):
            inputs = tuple(inputs[0])
        if len(inputs) != expected:
            raise TypeError(f"this plan takes {expected} input arrays, not {len(inputs)}")
        sources, kind = calls.view_inputs(op, inputs)
        if out is None and region is not None:
            raise ValueError("region needs out, the whole result, of which it writes a part")
        targets: Sequence[Array | None]
        if out is None:
            pairs = zip(self._outputs, self._executable.outputs, strict=True)
            targets = [
                arrays.allocate(
                    default if self._description.out is None else _packed(given or default)
                )
                for given, default in pairs
            ]
        else:
            targets = calls.view_outputs(self._executable, out)
        key = (None if a is None else (a.shape, a.dtype, a.strides) for a in (*sources, *targets))
        bound = self._prepare(out is not None, *key)
        if out is not None and self._executable.overlaps(sources, targets):
            raise ValueError(
                "out overlaps an input, and a plan makes no copy; pass separate memory"
            )
        if region is not None:
            bound.region_runner(*edges(regions.checked(region, self._operation)))(
                *sources, *targets
            )
            return out
        if out is not None:
            bound.check(*sources)
        bound.run(*sources, *targets)
        return (
            self._executable.pack([kind.wrap(t) for t in targets if t is not None])
            if out is None
            else out
        )

    def regions(self, n: int) -> list[Region]:
        """Cuts the output (`split`'s input) into `n` tuples of slices, or as many as it can."""
        return regions.partition(self._operation, n)

    def input_regions(self, region: Any) -> tuple[Region, ...]:
        """What computing the region reads: one region for each input."""
        return self._operation.input_regions(regions.checked(region, self._operation))

    def restrict(self, region: Any) -> Plan:
        """A plan from just the data of `input_regions(region)`, at any strides, to that region."""
        pairs = tuple(edges(regions.checked(region, self._operation)))
        restrictions = (*self._description.restrictions, pairs)
        return Plan(self._description._replace(out=None, restrictions=restrictions))

    def assembly(self, target: str | None = None) -> str:
        """The code of the kernel that the target would choose. It need not be this machine's."""
        bound = self._bound
        if target is not None:
            bound = self._executable.bind(
                self._outputs, TARGETS[checks.one_of(target, "target", list(TARGETS))]
            )
        if not bound.binding.recipes:
            raise ValueError(
                "this plan runs no generated code: its result is empty, or its kernel is registered"
            )
        return "\n".join(map(assembly_of, bound.binding.recipes))

    def _prepare_uncached(self, out_is_given: bool, *keys: tuple[Any, ...] | None) -> Bound:
        operation, entry = self._operation, calls.OPERATORS[self._description.op]
        count = len(operation.inputs)
        names = [*map(entry.array_name, range(count)), *["out"] * (len(keys) - count)]
        layouts = [
            None
            if key is None
            else Layout(key[0], arrays.element_type(key[1], name), key[2], not key[1].isnative)
            for key, name in zip(keys, names, strict=True)
        ]
        sources, targets = [layout for layout in layouts[:count] if layout], layouts[count:]
        any_strides = bool(self._description.restrictions)
        for name, given, planned in zip(names, sources, operation.inputs, strict=False):
            _require_match(
                name,
                given,
                given._replace(shape=planned.shape, dtype=planned.dtype)
                if any_strides
                else planned,
            )
        if out_is_given and self._description.out is not None:
            for target, wanted in zip(targets, self._outputs, strict=True):
                if target and wanted:
                    _require_match("out", target, wanted)
        if not all(map(Layout.is_like, sources, operation.inputs)):
            return Executable(operation.restrict(whole(operation.shape), sources), None).bind(
                targets
            )
        pairs = zip(targets, self._outputs, strict=True)
        as_planned = all(a.is_like(b) if a and b else a == b for a, b in pairs)
        return self._bound if as_planned else self._executable.bind(targets)


def _describe(op: Any, specs: Sequence[Any], arguments: dict[str, Any]) -> _Description:
    entry = calls.OPERATORS[checks.one_of(op, "op", list(calls.OPERATORS))]
    if op == "concat" and specs and isinstance(specs[0], TensorSpec):
        specs = [specs]
    try:
        given = inspect.signature(entry.function).bind(*specs, **arguments).arguments
    except TypeError as error:
        raise TypeError(f"{op}: {error}") from None
    inputs = [given.pop(name) for name in entry.array_names]
    if op == "concat":
        inputs = checks.pieces(inputs[0])
    if given.get("like") is not None:
        given["like"] = shapes_of(given["like"])
    out = given.pop("out", None)
    return _Description(
        op, tuple(inputs), dict(given), tuple(out) if isinstance(out, list) else out
    )


def _default(entry: calls.Operator, name: str) -> Any:
    return inspect.signature(entry.function).parameters[name].default


def _packed(layout: Layout) -> Layout:
    return dense(layout.shape, layout.dtype, layout.order)


def _require_match(name: str, given: Layout, planned: Layout) -> None:
    if not given.is_like(planned):
        error = ValueError if given.dtype == planned.dtype else TypeError
        raise error(
            f"{name} is {spec_of(given)}, but the plan is for {spec_of(planned)}; make another plan"
        )


def _load_plan(version: int, description: tuple[Any, ...]) -> Plan:
    """Pickles name this function, as `lanewise._load_plan`: it must stay there."""
    if version != FORMAT_VERSION:
        raise ValueError(f"this plan was stored in format {version}; upgrade lanewise to open it")
    return Plan(_Description(*description))


_load_plan.__module__ = "lanewise"
