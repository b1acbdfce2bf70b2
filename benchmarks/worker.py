"""The entry point of a library's process: limit it, then answer requests until told to stop."""

import os
import sys
from multiprocessing.connection import Connection


def main(library: str, threads: int, descriptor: int) -> None:
    # In a group of its own, a suspended process is hung up if its parent dies.
    os.setpgid(0, 0)
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-threads:])
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

    # Imported late: BLAS starts its threads, with the affinity of the moment, as NumPy loads.
    from .runner import Runner, describe

    runner, connection = Runner(library), Connection(descriptor)
    while True:
        try:
            method, arguments = connection.recv()
        except EOFError:
            return
        try:
            connection.send((getattr(runner, method)(*arguments), None))
        except Exception as error:
            connection.send((None, describe(error)))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
