"""Plans: calls that are checked and bound to a kernel once, and then run many times."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lanewise._core import arrays
from lanewise._core.arrays import Array
from lanewise._core.layout import Layout, Region, dense, shape_of, whole
from lanewise._core.lazy import cached, no_fork
from lanewise._core.target import GPU_TARGETS, SM_80, TARGETS
from lanewise._ops import checks, regions
from lanewise._ops.specs import TensorSpec, layout_of, shapes_of, spec_of
from lanewise._plan import calls
from lanewise._plan.executable import Bound, Executable, edges
from lanewise._runtime.loader import assembly_of

FORMAT_VERSION = 1
_OVERLAP = "out overlaps an input, and a plan makes no copy; pass separate memory"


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
        self._device = device = getattr(description.inputs[0], "device", "cpu")
        self._target = SM_80 if device == "cuda" else None  # A GPU's own is found when it runs.
        layouts = tuple(
            layout_of(spec, entry.array_name(number), device)
            for number, spec in enumerate(description.inputs)
        )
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
            self._outputs = [
                None if spec is None else layout_of(spec, "out", device) for spec in given
            ]
        self._bound = self._executable.bind(self._outputs, self._target)
        self._prepare = functools.lru_cache(maxsize=16)(self._prepare_uncached)
        self._prepare_gpu = functools.lru_cache(maxsize=16)(self._prepare_gpu_uncached)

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
        return tuple(spec_of(layout, self._device) for layout in self._operation.inputs)

    @property
    def outputs(self) -> tuple[TensorSpec, ...]:
        pairs = zip(self._outputs, self._operation.outputs, strict=True)
        return tuple(spec_of(given or default, self._device) for given, default in pairs)

    def run(self, *inputs: Any, out: Any = None, region: Any = None) -> Any:
        """Writes `out`, or a new result. With `region`, writes only that part, on this thread."""
        if region is None and self._is_unary and len(inputs) == 1 and type(inputs[0]) is np.ndarray:
            x = inputs[0]
            if out is None or self._executable.plainly_takes(x, out):
                y = self._allocators[0]() if out is None else out
                keys = (x.shape, x.dtype, x.strides), (y.shape, y.dtype, y.strides)
                bound = self._prepare(out is not None, *keys)
                if out is not None:
                    bound.check(x)
                bound.run(x, y)
                return y
        op, expected = self._description.op, len(self._operation.inputs)
        if op == "concat" and len(inputs) == 1 and isinstance(inputs[0], list | tuple):
            inputs = tuple(inputs[0])
        if len(inputs) != expected:
            raise TypeError(f"this plan takes {expected} input arrays, not {len(inputs)}")
        if out is None and region is not None:
            raise ValueError("region needs out, the whole result, of which it writes a part")
        if self._target:
            return self._run_on_gpu(inputs, out, region)
        sources, kind = calls.view_inputs(op, inputs)
        targets: Sequence[Array | None]
        if out is None:
            targets = [allocate() for allocate in self._allocators]
        else:
            targets = calls.view_outputs(self._executable, out)
        key = (None if a is None else (a.shape, a.dtype, a.strides) for a in (*sources, *targets))
        bound = self._prepare(out is not None, *key)
        if out is not None and self._executable.overlaps(sources, targets):
            raise ValueError(_OVERLAP)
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
            targets = TARGETS | GPU_TARGETS
            bound = self._executable.bind(
                self._outputs, targets[checks.one_of(target, "target", list(targets))]
            )
        if not bound.binding.recipes:
            raise ValueError(
                "this plan runs no generated code: its result is empty, or its kernel is registered"
            )
        return assembly_of(*bound.binding.recipes)

    @cached
    def _new_outputs(self) -> list[Layout]:
        """Of the results that `run` allocates."""
        pairs = zip(self._outputs, self._executable.outputs, strict=True)
        is_default = self._description.out is None
        return [default if is_default else _packed(given or default) for given, default in pairs]

    @cached
    def _allocators(self) -> list[Callable[[], Array]]:
        return list(map(functools.cache(arrays.allocator), self._new_outputs))

    @cached
    def _is_unary(self) -> bool:
        """Whether it goes from one array to one, on the CPU."""
        is_one_to_one = len(self._operation.inputs) == 1 and self._executable.returns == "array"
        return is_one_to_one and not self._target

    @cached
    def _gpu_calls(self) -> Any:
        with no_fork:
            from lanewise._plan import gpu_calls

        return gpu_calls

    def _run_on_gpu(self, inputs: Sequence[Any], out: Any, region: Any) -> Any:
        op, gpu_calls = self._description.op, self._gpu_calls
        operands = calls.gpu_operands(op, inputs)
        if operands is None and calls.is_on_gpu(inputs[0]):
            operands = calls.gpu_operands(op, inputs)
        if operands is None:
            raise ValueError(
                f"{calls.OPERATORS[op].array_name(0)} is not on a GPU, but the plan is for "
                '"cuda"; lanewise moves no data, so move it, or make another plan'
            )
        if out is not None:
            operands.add_outputs(self._executable.unpack(out))
        bound, sources, targets, allocators = self._prepare_gpu(
            *operands.queue[:2], operands.queue[0].has_64_bits, *operands.keys
        )
        if out is None:
            results = operands.allocate(allocators)
            gpu_calls.run(bound, operands)
            return self._executable.pack(results)
        if gpu_calls.spoils_input(self._executable, operands, sources, targets):
            raise ValueError(_OVERLAP)
        if region is not None:
            region = regions.checked(region, self._operation)
        gpu_calls.run(bound, operands, checks=True, region=region)
        return out

    def _prepare_gpu_uncached(
        self, library: Any, ordinal: int, has_64_bits: bool, *keys: Any
    ) -> tuple[Bound, Sequence[Layout | None], Sequence[Layout | None], list[Any]]:
        """The kernel, the layouts of inputs and outputs, and what allocates those not given."""
        gpu_calls, count = self._gpu_calls, len(self._operation.inputs)
        names = self._names(len(keys))
        layouts = list(map(functools.partial(gpu_calls.layout_of, library), keys, names))
        allocators = []
        if len(keys) == count:
            layouts += gpu_calls.result_layouts(library, self._new_outputs)
            if not has_64_bits and any(y.dtype.bits == 64 for y in layouts[count:]):
                raise TypeError(
                    "this plan has a 64-bit result; set jax_enable_x64, or plan another"
                )
            allocators = gpu_calls.allocators_of(library, ordinal, layouts[count:])
        return self._match(len(keys) > count, layouts), layouts[:count], layouts[count:], allocators

    def _names(self, count: int) -> list[str]:
        """Of so many arrays: the inputs, and then outputs."""
        entry, inputs = calls.OPERATORS[self._description.op], len(self._operation.inputs)
        return [*map(entry.array_name, range(inputs)), *["out"] * (count - inputs)]

    def _prepare_uncached(self, out_is_given: bool, *keys: tuple[Any, ...] | None) -> Bound:
        layouts = [
            None
            if key is None
            else Layout(key[0], arrays.element_type(key[1], name), key[2], not key[1].isnative)
            for key, name in zip(keys, self._names(len(keys)), strict=True)
        ]
        return self._match(out_is_given, layouts)

    def _match(self, out_is_given: bool, layouts: Sequence[Layout | None]) -> Bound:
        """Refuses arrays that are not the plan's, and binds to their strides."""
        operation, names = self._operation, self._names(len(layouts))
        count = len(operation.inputs)
        sources, targets = [layout for layout in layouts[:count] if layout], layouts[count:]
        any_strides = bool(self._description.restrictions)
        for name, given, planned in zip(names, sources, operation.inputs, strict=False):
            _require_match(
                name,
                given,
                given._replace(shape=planned.shape, dtype=planned.dtype)
                if any_strides
                else planned,
                self._device,
            )
        if out_is_given and self._description.out is not None:
            for target, wanted in zip(targets, self._outputs, strict=True):
                if target and wanted:
                    _require_match("out", target, wanted, self._device)
        if not all(map(Layout.is_like, sources, operation.inputs)):
            return Executable(operation.restrict(whole(operation.shape), sources), None).bind(
                targets, self._target
            )
        pairs = zip(targets, self._outputs, strict=True)
        as_planned = all(a.is_like(b) if a and b else a == b for a, b in pairs)
        return self._bound if as_planned else self._executable.bind(targets, self._target)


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


def _require_match(name: str, given: Layout, planned: Layout, device: str) -> None:
    if not given.is_like(planned):
        error = ValueError if given.dtype == planned.dtype else TypeError
        ours, theirs = spec_of(planned, device), spec_of(given, device)
        raise error(f"{name} is {theirs}, but the plan is for {ours}; make another plan")


def _load_plan(version: int, description: tuple[Any, ...]) -> Plan:
    """Pickles name this function, as `lanewise._load_plan`: it must stay there."""
    if version != FORMAT_VERSION:
        raise ValueError(f"this plan was stored in format {version}; upgrade lanewise to open it")
    return Plan(_Description(*description))


_load_plan.__module__ = "lanewise"
