"""The programs that XLA's executables name, in the table where the native handler finds them."""

from __future__ import annotations

import ctypes
import hashlib
from collections.abc import Callable

from lanewise._core.lazy import no_fork
from lanewise._runtime import entry_points, launcher, warming, xla_abi
from lanewise._runtime.host import current_target
from lanewise._runtime.loader import address_of, keep_forever
from lanewise._runtime.program import Program
from lanewise._runtime.recipe import Recipe
from lanewise._runtime.xla_abi import KEY_BYTES, NativeProgram, NativeStep, Programs


class ProgramTable:
    """There can be only one. Programs stay for good: no executable says when it is gone."""

    def __init__(self, program_for: Callable[[str], Program]) -> None:
        self._program_for = program_for
        self._programs: dict[str, NativeProgram] = {}
        self._messages: dict[str, ctypes.Array[ctypes.c_char]] = {}
        self._table = Programs(entry_points.shared_address(), xla_abi.Loader(self._load))
        keep_forever(self)
        recipe = Recipe("lanewise._runtime.xla_handler", None, current_target())
        warming.warm_recipe(recipe)
        address = ctypes.c_void_p
        ctypes.CFUNCTYPE(None, address)(address_of(recipe, "attach"))(ctypes.byref(self._table))
        self._enter = ctypes.CFUNCTYPE(None, address, address)(address_of(recipe, "enter"))
        self.handler = address_of(recipe, "handle")

    def attribute_for(self, description: str) -> str:
        """Makes the call runnable, and returns the one attribute that the handler takes."""
        key = hashlib.sha256(description.encode()).hexdigest()[:KEY_BYTES]
        if description not in self._programs:
            program = _native(key, self._program_for(description))
            with no_fork:
                if self._programs.setdefault(description, program) is program:
                    self._enter(ctypes.byref(self._table), ctypes.byref(program))
        return key + description

    def _load(self, attribute: int, length: int) -> int:
        """Called by the handler. The message matters only if the program is still missing."""
        text, reason = ctypes.string_at(attribute, length), "its description is damaged"
        try:
            self.attribute_for(text[KEY_BYTES:].decode())
        except BaseException as error:  # Nothing can be raised through XLA.
            reason = f"{type(error).__name__}: {error}"
        message = f"lanewise cannot run a stored call ({reason}); trace the function again"
        buffer = self._messages.setdefault(message, ctypes.create_string_buffer(message.encode()))
        return ctypes.addressof(buffer)


def _native(key: str, program: Program) -> NativeProgram:
    """Loads every kernel, since the handler cannot compile a retry or start a thread."""
    steps = []
    for step in program.steps:
        for number, launch in enumerate((launcher.with_table(step), *step.retries)):
            if (threads := launcher.useful_threads(launch)) > 1:
                entry_points.start_workers()
            fault = step.fault if number == len(step.retries) else None
            message = fault and str(fault.error()).encode()
            steps.append(NativeStep(launcher.job(launch, step.slots, threads), number > 0, message))
    array = (NativeStep * len(steps))(*steps)
    return NativeProgram(key.encode(), None, program.scratch_bytes, len(steps), array)
