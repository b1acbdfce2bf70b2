"""Finds the innermost loops of a kernel, and their flaws, in LLVM's annotated assembly."""

import functools
import re
from typing import NamedTuple
from unittest import mock

from lanewise._runtime import compiler

_BLOCK = re.compile(r"^(?:\.L|(?:#|//) %)(?:BB\d+_|bb\.)(\d+):", re.MULTILINE)
_COMMENT = re.compile(r"\s(?:# |//)")
_VECTOR = re.compile(r"%[xyz]mm|\b[vq]\d")
_CALL = re.compile(r"(callq?|blr?) ")
_ONE_LANE = re.compile(
    r"""
    v?(pinsr|pextr|insertps|extractps)   # x86: a lane goes in or out,
    | v(?!broadcast|p|cvtsi)\w+s[sd]\   # or scalar float arithmetic.
    | ([su]?mov|ld[1-4]|st[1-4])\ .*\.[bhs](\ \})?\[   # NEON: the same two.
    | f\w+\ [hsd]\d
    """,
    re.VERBOSE,
)


class Instruction(NamedTuple):
    name: str
    operands: str
    comment: str  # LLVM marks spills and reloads here.
    block: str

    def __str__(self):
        return f"{self.name} {self.operands}"


@functools.cache
def annotated_assembly(recipe):
    """As `plan.assembly`, with the comments that name each block's loop."""
    plain_machine = compiler.target_machine

    def verbose_machine(*arguments):
        machine = plain_machine(*arguments)
        machine.set_asm_verbosity(True)
        return machine

    with mock.patch.object(compiler, "target_machine", verbose_machine):
        return compiler.assembly(recipe)


def innermost_loops(assembly):
    """The instructions of each loop that holds no other."""
    _, *parts = _BLOCK.split(assembly)
    blocks = dict(zip(parts[::2], parts[1::2], strict=True))
    loops = {number: [] for number, text in blocks.items() if "This Inner Loop Header" in text}
    for number, text in blocks.items():
        member = re.search(r"in Loop: Header=BB\d+_(\d+)", text)
        loops.get(member[1] if member else number, []).extend(_instructions(text, number))
    return list(loops.values())


def vector_loops(assembly):
    return [
        loop
        for loop in innermost_loops(assembly)
        if any(_VECTOR.search(instruction.operands) for instruction in loop)
    ]


def flaws(loop):
    """Reloading is none by itself: with no spill in the loop, it reads what never changes."""
    tests = {
        "spill": lambda instruction: "Spill" in instruction.comment,
        "call": lambda instruction: _CALL.match(str(instruction)),
        "single lane": lambda instruction: _ONE_LANE.match(str(instruction)),
    }
    found = {flaw: [str(i) for i in loop if shows(i)] for flaw, shows in tests.items()}
    return {flaw: instructions for flaw, instructions in found.items() if instructions}


def usual_path(loop):
    """The instructions up to the first jump back. LLVM puts the unlikely branches after it."""
    seen = set()
    for count, instruction in enumerate(loop, 1):
        seen.add(instruction.block)
        if (label := re.search(r"\.LBB\d+_(\d+)", instruction.operands)) and label[1] in seen:
            return loop[:count]
    return loop


def _instructions(text, block):
    for line in text.splitlines():
        if re.match(r"\t[a-z]", line):
            code, comment, *_ = [*_COMMENT.split(line, maxsplit=1), ""]
            name, operands, *_ = [*code.split(maxsplit=1), ""]
            yield Instruction(name, operands.strip(), comment.strip(), block)
