"""Lays plans out as constant tables of words, which the code of `entry_points` walks."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from llvmlite import ir

from lanewise._codegen.cpu.sizing import round_up
from lanewise._core.layout import Layout
from lanewise._core.target import Target
from lanewise._dispatch.plans import Plan
from lanewise._export.header import arrays_of, describe, dtype_code
from lanewise._export.kernels import Kernels
from lanewise._runtime import launcher
from lanewise._runtime.abi import CACHE_LINE
from lanewise._runtime.program import Program, Step
from lanewise._runtime.recipe import KERNEL_SYMBOL, Launch, Symbol

SUCCESS, UNKNOWN_STATUS, NULL_POINTER, OLD_CPU = range(4)
_MESSAGES = (
    "success",
    "this status is from another export, or from none",
    "a pointer is NULL; only threads and arrays with nothing to read or write may be",
    "lanewise needs an x86-64 CPU with SSE4.2",
)
_WORD = ir.IntType(64)


class Spec(NamedTuple):
    """An `lw_spec`."""

    dtype_and_rank: Any
    shape: Any
    strides: Any


class Attempt(NamedTuple):
    """One launch. A list of them ends with a zero."""

    job: Any  # As the thread pool takes it.
    constants: Any
    is_retry: Any
    fault: Any  # What `run` returns if this launch has a status, or 0 to go on.


class Record(NamedTuple):
    """What `run` knows of a plan."""

    programs: Any  # A list of attempts for each target.
    input_count: Any
    required: Any  # The numbers of the arrays that may not be NULL, and then -1.
    # Offsets into the aligned scratch, which starts with the program's own.
    addresses: Any
    kernel_scratch: Any


class Exported(NamedTuple):
    record: Any
    inputs: Any  # Arrays of `Spec`.
    outputs: Any
    first_mismatch: int  # The status for a wrong first input. The other arrays' follow it.
    shared_bytes: int
    thread_bytes: list[tuple[int, int]]  # Of each launch: its most threads, and each one's bytes.


class Tables:
    """Equal tables are stored once, so targets share whatever they can."""

    def __init__(self, module: Any, kernels: Kernels) -> None:
        self._module, self._kernels = module, kernels
        self._stored: dict[str | bytes, Any] = {}
        self.messages = list(_MESSAGES)

    def add(self, stem: str, plan: Plan, targets: Sequence[Target]) -> Exported:
        programs = [plan._bind(target).program for target in targets]
        parts = [part for program in programs for part in (program.check, program) if part]
        attempts = [list(self._attempts(stem, program)) for program in programs]
        steps = [step for part in parts for step in part.steps]
        arrays, inputs = arrays_of(plan), plan._operation.inputs
        first_mismatch = len(self.messages)
        self.messages += (f"{stem}: {label} must be {describe(x)}" for label, x in arrays.items())

        addresses = round_up(max(part.scratch_bytes for part in parts), CACHE_LINE)
        most_slots = max((len(step.slots) for step in steps), default=0)
        record = Record(
            self.words([self.words([*itertools.chain(*each), 0]) for each in attempts]),
            len(inputs),
            self.words([*(n for n, x in enumerate((*inputs, *plan._outputs)) if x and x.size), -1]),
            addresses,
            addresses + round_up(8 * most_slots, CACHE_LINE),
        )
        needs = {
            (launcher.useful_threads(launch), round_up(launch.scratch_bytes, CACHE_LINE))
            for step in steps
            for launch in (step.launch, *step.retries)
        }
        return Exported(
            self.words(record),
            self._specs(f"{stem}_inputs", inputs),
            self._specs(f"{stem}_outputs", plan._planned_outputs),
            first_mismatch,
            CACHE_LINE - 1 + record.kernel_scratch,
            sorted(needs),
        )

    def words(self, words: Sequence[Any], name: str | None = None) -> Any:
        """Each is an integer, or else another table or a function, whose address is stored."""
        text = ", ".join(f"i64 {self._operand(word)}" for word in words)
        value = ir.FormattedConstant(ir.ArrayType(_WORD, len(words)), f"[{text}]")
        return self._define(name, value, 8) if name else self._store(text, value, 8)

    def data(self, content: bytes, alignment: int = 1) -> Any:
        value = ir.ArrayType(ir.IntType(8), len(content))(bytearray(content))
        return self._store(content, value, alignment)

    def _attempts(self, stem: str, program: Program) -> Iterator[Attempt]:
        """The check comes first, so that a fault leaves the outputs as they were."""
        constants = self.data(program.constants, CACHE_LINE) if program.constants else 0
        for step in (*(program.check or Program()).steps, *program.steps):
            for number, launch in enumerate((launcher.with_table(step), *step.retries)):
                fault = self._status_of(stem, step) if number == len(step.retries) else SUCCESS
                yield Attempt(self._job(launch, step), constants, number > 0, fault)

    def _job(self, launch: Launch, step: Step) -> Any:
        parameters, threads = launch.words, launcher.useful_threads(launch)
        fields = launcher.job_fields(launch, len(step.slots), 8 * len(parameters), threads)
        kernel = Symbol(KERNEL_SYMBOL, launch.recipe)
        return self.words([kernel, *fields, *parameters, *itertools.chain(*step.slots)])

    def _status_of(self, stem: str, step: Step) -> int:
        if step.fault is None:
            return SUCCESS
        if (message := f"{stem}: {step.fault.error()}") not in self.messages:
            self.messages.append(message)
        return self.messages.index(message)

    def _specs(self, name: str, layouts: Sequence[Layout]) -> Any:
        specs = (
            Spec(dtype_code(x) | len(x.shape) << 32, self.words(x.shape), self.words(x.strides))
            for x in layouts
        )
        return self.words(list(itertools.chain(*specs)), name)

    def _operand(self, word: Any) -> str:
        if isinstance(word, Symbol):
            name = self._kernels.name_of(word.recipe) if word.recipe else word.name
            signature = ir.FunctionType(_WORD, [])  # Only its address is taken.
            word = self._module.globals.get(name) or ir.Function(self._module, signature, name)
        if isinstance(word, ir.GlobalValue):
            return f"ptrtoint (ptr {word.get_reference()} to i64)"
        return str(int(word))

    def _store(self, key: str | bytes, value: Any, alignment: int) -> Any:
        if key not in self._stored:
            self._stored[key] = self._define(f"data{len(self._stored)}", value, alignment)
            self._stored[key].linkage = "private"
        return self._stored[key]

    def _define(self, name: str, value: Any, alignment: int) -> Any:
        table = ir.GlobalVariable(self._module, value.type, name)
        table.initializer, table.global_constant, table.align = value, True, alignment
        table.type = ir.PointerType()
        return table
