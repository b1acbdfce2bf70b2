"""Finds the loops in which a kernel spends its time, in LLVM's annotated assembly."""

import re
from typing import NamedTuple
from unittest import mock

from lanewise._runtime import compiler

_BLOCK = re.compile(r"^(?:\.L|(?:#|//) %)(?:BB\d+_|bb\.)(\d+):", re.MULTILINE)
_COMMENT = re.compile(r"\s(?:# |//)")


class Instruction(NamedTuple):
    name: str
    operands: str
    comment: str  # LLVM marks spills and reloads here.

    def __str__(self):
        return f"{self.name} {self.operands}"


def annotated_assembly(plan, target):
    """`plan.assembly`, with the comments that name each block's loop."""
    plain_machine = compiler.target_machine

    def verbose_machine(*arguments):
        machine = plain_machine(*arguments)
        machine.set_asm_verbosity(True)
        return machine

    with mock.patch.object(compiler, "target_machine", verbose_machine):
        return plan.assembly(target)


def innermost_loops(assembly):
    """The instructions of each loop that holds no other."""
    _, *parts = _BLOCK.split(assembly)
    blocks = dict(zip(parts[::2], parts[1::2], strict=True))
    loops = {number: [] for number, text in blocks.items() if "This Inner Loop Header" in text}
    for number, text in blocks.items():
        member = re.search(r"in Loop: Header=BB\d+_(\d+)", text)
        loops.get(member[1] if member else number, []).extend(_instructions(text))
    return list(loops.values())


def _instructions(block):
    for line in block.splitlines():
        if re.match(r"\t[a-z]", line):
            code, comment, *_ = [*_COMMENT.split(line, maxsplit=1), ""]
            name, operands, *_ = [*code.split(maxsplit=1), ""]
            yield Instruction(name, operands.strip(), comment.strip())
