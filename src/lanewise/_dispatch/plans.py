"""Plans: calls that are checked and bound to a kernel once, and then run many times."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lanewise._arrays import host
from lanewise._arrays.host import Array
from lanewise._core import checks
from lanewise._core.layout import Layout, Region, dense, edges, from_edges, whole
from lanewise._core.lazy import cached, imported
from lanewise._core.target import GPU_TARGETS, SM_80, TARGETS, Target
from lanewise._dispatch import calls, regions
from lanewise._dispatch.binding import BoundKernel
from lanewise._dispatch.executable import Executable
from lanewise._dispatch.operators import OPERATORS, Composite, prepare
from lanewise._dispatch.region_cache import RegionCache
from lanewise._dispatch.specs import TensorSpec, layout_of, spec_of
from lanewise._runtime.loader import assembly_of

FORMAT_VERSION = 1
_GPU_CALLS = "lanewise._dispatch.gpu_calls"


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


def validate(op: str | Composite, /, *specs: Any, **arguments: Any) -> Status:
    """Reports whether `plan` would accept `op`, `specs` and `arguments`.

    It compiles nothing and never raises.

    >>> lw.validate("max_pool", lw.TensorSpec((8, 8), "float32"), size=2).ok
    True
    """
    try:
        Plan(_describe(op, specs, arguments))
    except Exception as error:  # A registered `when` may raise anything.
        return Status(False, str(error) or type(error).__name__)
    return Status(True)


def plan(op: str | Composite, /, *specs: Any, **arguments: Any) -> Plan:
    """Checks a call of `op`, which is a function's name or a fused function, and compiles it.

    `specs` are a `TensorSpec` for each array, and `arguments` are the function's others.

    >>> plan = lw.plan("max_pool", lw.TensorSpec((4,), "int64"), size=2)
    >>> plan.run(np.array([1, 3, 2, 5]))
    array([3, 5])
    """
    result = Plan(_describe(op, specs, arguments))
    _ = result._bound.run
    return result


class Plan:
    """Made by `plan`. It is immutable, and any number of threads may run it at once."""

    def __init__(self, description: _Description) -> None:
        entry = OPERATORS[description.op]
        self._device = device = getattr(description.inputs[0], "device", "cpu")
        self._target = SM_80 if device == "cuda" else None  # A GPU's own is found when it runs.
        layouts = tuple(
            layout_of(spec, entry.array_name(number), device)
            for number, spec in enumerate(description.inputs)
        )
        operation = prepare(description.op, layouts, description.arguments)
        for pairs in description.restrictions:
            operation = operation.dense_part(from_edges(pairs))
        # Only now, since what is invalid may not be copyable.
        arguments = copy.deepcopy(description.arguments)
        self._description, self._operation = description._replace(arguments=arguments), operation
        self._executable = Executable(operation, None if description.restrictions else arguments)
        self._outputs: Sequence[Layout | None] = operation.outputs
        if description.out is not None:
            specs = self._executable.unpack(description.out)
            self._outputs = [None if y is None else layout_of(y, "out", device) for y in specs]
        self._bound = self._bind(self._target)
        defaults = zip(self._outputs, self._executable.outputs, strict=True)
        self._planned_outputs = [given or default for given, default in defaults]
        self._region_cache = RegionCache(self._executable, entry.takes_list)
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
        return tuple(spec_of(layout, self._device) for layout in self._planned_outputs)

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
        if region is not None and self._region_cache.rerun(inputs, out, region):
            return out
        op, expected = self._description.op, len(self._operation.inputs)
        if OPERATORS[op].takes_list and len(inputs) == 1 and isinstance(inputs[0], list | tuple):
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
        bound = plain = self._prepare(out is not None, *key)
        if out is not None:
            bound = _require_safe(self._executable.overlap_safe(bound, sources, targets))
        if region is not None:
            run = bound.region_runner(*edges(regions.checked(region, self._operation)))
            if bound is plain:  # Any other suits only arrays at these addresses.
                self._region_cache.add((*sources, *targets), region, bound, run)
            run(*sources, *targets)
        elif out is not None:
            bound.check(*sources)
            bound.run(*sources, *targets)
        else:
            bound.run(*sources, *targets)
            return self._executable.pack([kind.wrap(t) for t in targets if t is not None])
        return out

    def regions(self, n: int) -> list[Region]:
        """Cuts the output (`split`'s input) into `n` tuples of slices, or as many as it can."""
        return regions.partition(self._operation, n)

    def input_regions(self, region: Any) -> tuple[Region, ...]:
        """What computing the region reads: one region for each input."""
        return self._operation.input_regions(regions.checked(region, self._operation))

    def restrict(self, region: Any) -> Plan:
        """A plan from just the data of `input_regions(region)`, at any strides, to that region."""
        pairs = edges(regions.checked(region, self._operation))
        restrictions = (*self._description.restrictions, pairs)
        return Plan(self._description._replace(out=None, restrictions=restrictions))

    def assembly(self, target: str | None = None) -> str:
        """The code of the kernels that a target runs first. It need not be this machine's."""
        bound, chosen = self._bound, self._target
        if target is not None:
            targets = TARGETS | GPU_TARGETS
            chosen = targets[checks.one_of(target, "target", list(targets))]
            bound = self._bind(chosen)
        launches = [step.launch for step in bound.program.steps]
        if not launches:
            raise ValueError(
                "this plan runs no generated code: its result is empty, or its kernel is registered"
            )
        if chosen and chosen.device == "cuda":
            return assembly_of(*(launch.recipe(chosen) for launch in launches))
        return assembly_of(*dict.fromkeys(r for launch in launches for r in launch.recipes))

    def _bind(self, target: Target | None) -> BoundKernel:
        return self._executable.bind(self._outputs, target)

    @cached
    def _new_outputs(self) -> list[Layout]:
        """Of the results that `run` allocates."""
        if self._description.out is None:
            return list(self._executable.outputs)
        return [dense(y.shape, y.dtype, y.order) for y in self._planned_outputs]

    @cached
    def _allocators(self) -> list[Callable[[], Array]]:
        return list(map(functools.cache(host.allocator), self._new_outputs))

    @cached
    def _is_unary(self) -> bool:
        """Whether it goes from one array to one, on the CPU."""
        is_one_to_one = len(self._operation.inputs) == 1 and self._executable.returns == "array"
        return is_one_to_one and not self._target

    def _run_on_gpu(self, inputs: Sequence[Any], out: Any, region: Any) -> Any:
        op, gpu_calls = self._description.op, imported(_GPU_CALLS)
        operands = calls.gpu_operands(op, inputs)
        if operands is None and calls.is_on_gpu(inputs[0]):
            operands = calls.gpu_operands(op, inputs)
        if operands is None:
            raise ValueError(
                f"{OPERATORS[op].array_name(0)} is not on a GPU, but the plan is for "
                '"cuda"; lanewise moves no data, so move it, or make another plan'
            )
        if out is not None:
            operands.add_outputs(self._executable.unpack(out))
        library, ordinal, _ = operands.queue
        key = library, ordinal, library.has_64_bits, *operands.keys
        bound, layouts, allocators = self._prepare_gpu(*key)
        if out is None:
            results = operands.allocate(allocators)
            gpu_calls.run(bound, operands)
            return self._executable.pack(results)
        bound = _require_safe(gpu_calls.overlap_safe(self._executable, bound, operands, layouts))
        if region is not None:
            region = regions.checked(region, self._operation)
        gpu_calls.run(bound, operands, checks=True, region=region)
        return out

    def _prepare_gpu_uncached(
        self, library: Any, ordinal: int, has_64_bits: bool, *keys: Any
    ) -> tuple[BoundKernel, Sequence[Layout | None], list[Any]]:
        """The kernel, the layouts of inputs and outputs, and what allocates those not given."""
        gpu_calls, count = imported(_GPU_CALLS), len(self._operation.inputs)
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
        return self._match(len(keys) > count, layouts), layouts, allocators

    def _names(self, count: int) -> list[str]:
        """Of so many arrays: the inputs, and then outputs."""
        entry, inputs = OPERATORS[self._description.op], len(self._operation.inputs)
        return [*map(entry.array_name, range(inputs)), *["out"] * (count - inputs)]

    def _prepare_uncached(self, out_is_given: bool, *keys: tuple[Any, ...] | None) -> BoundKernel:
        pairs = zip(keys, self._names(len(keys)), strict=True)
        layouts = [host.layout_from(name, *key) if key else None for key, name in pairs]
        return self._match(out_is_given, layouts)

    def _match(self, out_is_given: bool, layouts: Sequence[Layout | None]) -> BoundKernel:
        """Refuses arrays that are not the plan's, and binds to their strides."""
        operation, names = self._operation, self._names(len(layouts))
        count = len(operation.inputs)
        sources, targets = [layout for layout in layouts[:count] if layout], layouts[count:]
        for name, given, planned in zip(names, sources, operation.inputs, strict=False):
            if self._description.restrictions:  # Such a plan takes any strides.
                planned = given._replace(shape=planned.shape, dtype=planned.dtype)
            _require_match(name, given, planned, self._device)
        if out_is_given and self._description.out is not None:
            for target, wanted in zip(targets, self._outputs, strict=True):
                if target and wanted:
                    _require_match("out", target, wanted, self._device)
        if not all(map(Layout.is_like, sources, operation.inputs)):
            restricted = operation.restrict(whole(operation.shape), sources)
            return Executable(restricted, None).bind(targets, self._target)
        pairs = zip(targets, self._outputs, strict=True)
        as_planned = all(a.is_like(b) if a and b else a == b for a, b in pairs)
        return self._bound if as_planned else self._executable.bind(targets, self._target)


def _describe(op: Any, specs: Sequence[Any], arguments: dict[str, Any]) -> _Description:
    inputs: Sequence[Any]
    if isinstance(op, Composite):
        op, inputs, given = op.record(specs, arguments)
    else:
        entry = OPERATORS[checks.one_of(op, "op", list(OPERATORS))]
        is_spread = entry.takes_list and specs and isinstance(specs[0], TensorSpec)
        inputs, given = entry.separate([specs] if is_spread else specs, arguments)
    out = given.pop("out", None)
    return _Description(op, tuple(inputs), given, tuple(out) if isinstance(out, list) else out)


def _require_safe(bound: BoundKernel | None) -> BoundKernel:
    if bound is None:
        raise ValueError("out overlaps an input, and a plan makes no copy; pass separate memory")
    return bound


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
