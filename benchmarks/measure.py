"""Time one case: the libraries take turns, round after round, and the minimum counts."""

import math
import pickle
import tempfile
from pathlib import Path

from .cases import Case
from .cases.chains import ChainCase
from .libraries import FLOOR, OURS
from .process import LibraryError, LibraryProcess
from .results import Entry, best


def hopeless(entry: Entry, entries: list[Entry], case: Case) -> bool:
    """Whether more rounds could not make this entry the fastest of its kind."""
    if entry.library == OURS:
        return False
    is_floor = entry.library == FLOOR
    leader = best([e for e in entries if e.library != OURS and (e.library == FLOOR) == is_floor])
    behind = entry.seconds / leader.seconds if leader else math.inf
    if len(entry.times) == 1:  # a first call may include start-up work, and a chain's compiles it
        return entry.seconds > 0.3 and behind > 20 and not isinstance(case, ChainCase)
    return behind > (10 if len(entry.times) == 2 else 2)


def prepare(case: Case, processes: dict[str, LibraryProcess]) -> list[Entry]:
    entries = []
    with tempfile.TemporaryDirectory() as name:
        folder, inputs = Path(name), case.inputs()
        (folder / "inputs").write_bytes(pickle.dumps(inputs))
        (folder / "expected").write_bytes(pickle.dumps(case.expected(*inputs)))
        for library, process in processes.items():
            try:
                found = process.ask("prepare", case, folder)
            except LibraryError as error:
                found = [Entry(library, "", error=str(error))]
            entries += found or [Entry(library, "", error="it has no such operation")]
    return entries


def measure(case: Case, processes: dict[str, LibraryProcess], rounds: int) -> list[Entry]:
    entries = prepare(case, processes)
    for round_ in range(rounds):
        # Reversed every other round, so that no library always follows the same one.
        for entry in entries[:: -1 if round_ % 2 else 1]:
            if entry.seconds == math.inf or hopeless(entry, entries, case):
                continue
            try:
                entry.times.append(processes[entry.library].ask("time", entry.call))
            except LibraryError as error:
                entry.error = str(error)
    return entries
