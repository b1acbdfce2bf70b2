"""The programs that XLA's executables name, in the table where the native handler finds them."""

from __future__ import annotations

import ctypes
import hashlib
import struct
from collections.abc import Callable, Sequence

from lanewise._core.lazy import no_fork
from lanewise._runtime import launcher, xla_abi
from lanewise._runtime.abi import JobField
from lanewise._runtime.host import current_target
from lanewise._runtime.loader import address_of, keep_forever
from lanewise._runtime.recipe import Recipe
from lanewise._runtime.steps import Step
from lanewise._runtime.threads import pool
from lanewise._runtime.xla_abi import KEY_BYTES, NativeStep, Program, Programs


class ProgramTable:
    """There can be only one. Programs stay for good: no executable says when it is gone."""

    def __init__(self, steps_for: Callable[[str], Sequence[Step]]) -> None:
        self._steps_for = steps_for
        self._programs: dict[str, Program] = {}
        self._messages: dict[str, ctypes.Array[ctypes.c_char]] = {}
        self._table = Programs(ctypes.addressof(pool.shared), xla_abi.Loader(self._load))
        keep_forever(self)
        recipe = Recipe("lanewise._runtime.xla_handler", None, current_target())
        address = ctypes.c_void_p
        ctypes.CFUNCTYPE(None, address)(address_of(recipe, "attach"))(ctypes.byref(self._table))
        self._enter = ctypes.CFUNCTYPE(None, address, address)(address_of(recipe, "enter"))
        self.handler = address_of(recipe, "handle")

    def attribute_for(self, description: str) -> str:
        """Makes the call runnable, and returns the one attribute that the handler takes."""
        key = hashlib.sha256(description.encode()).hexdigest()[:KEY_BYTES]
        if description not in self._programs:
            program = _program(key, self._steps_for(description))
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


def _program(key: str, steps: Sequence[Step]) -> Program:
    if any(struct.unpack_from("q", step.job, 8 * JobField.THREADS)[0] > 1 for step in steps):
        # The handler cannot start threads.
        launcher.start_workers()
    native = [
        NativeStep(
            step.job,
            len(step.arrays),
            (ctypes.c_int64 * len(step.arrays))(*step.arrays),
            step.is_retry,
            step.fault.encode() or None,
        )
        for step in steps
    ]
    return Program(key.encode(), None, len(native), (NativeStep * len(native))(*native))
