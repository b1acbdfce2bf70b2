"""A library's process, suspended between requests because idle thread pools spin."""

import os
import signal
import subprocess
import sys
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

TIMEOUT_SECONDS = 180
THREAD_LIMITS = ("OMP", "MKL", "OPENBLAS", "LANEWISE")


class LibraryError(Exception):
    """A library raised, crashed or hung."""


def environment(threads: int) -> dict[str, str]:
    return {
        **os.environ,
        **{f"{prefix}_NUM_THREADS": str(threads) for prefix in THREAD_LIMITS},
        "ORT_DISABLE_TELEMETRY": "1",
        # glibc adapts these to past allocations. Fixed, no library pays page faults for its
        # results, and no time depends on which cases ran before.
        "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
        "MALLOC_TRIM_THRESHOLD_": str(1 << 30),
    }


class LibraryProcess:
    def __init__(self, library: str, threads: int, log: Path) -> None:
        self.library, self.threads, self.log = library, threads, log
        self.version = self._start()

    def _start(self) -> str:
        self.connection, theirs = Pipe()
        arguments = (self.library, str(self.threads), str(theirs.fileno()))
        with theirs, self.log.open("a") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", f"{__package__}.worker", *arguments],
                cwd=Path(__file__).parent.parent,
                env=environment(self.threads),
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        try:
            return self.ask("setup", self.threads)
        except BaseException:
            self.close()
            raise

    def ask(self, method: str, *arguments: object) -> Any:
        """Call a method of the process's `Runner`."""
        if self.connection.closed:  # a crash on one case does not cost it the others
            self._start()
        self.process.send_signal(signal.SIGCONT)
        try:
            self.connection.send((method, arguments))
            if not self.connection.poll(TIMEOUT_SECONDS):
                raise TimeoutError
            value, error = self.connection.recv()
        except (EOFError, OSError) as cause:
            self.close()
            what = "hung" if isinstance(cause, TimeoutError) else "crashed"
            raise LibraryError(f"the process {what}: see {self.log.name}") from cause
        self.process.send_signal(signal.SIGSTOP)
        if error is not None:
            raise LibraryError(error)
        return value

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        self.connection.close()
