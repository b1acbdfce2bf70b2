"""python -m benchmarks.models [models | compiled | operators]"""

import argparse
import os

import torch

from .. import machine
from . import compiled, networks, operators


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Time PyTorch with and without accelerate().")
    parser.add_argument(
        "part",
        nargs="?",
        choices=["models", "compiled", "operators"],
        default="models",
        help="whole models and layers, layers under torch.compile, or each operator at each size",
    )
    parser.add_argument("--only", nargs="+", default=["*"], help="names, with shell wildcards")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--dtypes", nargs="+", default=["float32"], help="of the operators")
    parser.add_argument(
        "--sizes",
        nargs="+",
        type=int,
        choices=range(10, 27),
        metavar="POWER",
        default=[10, 12, 14, 16, 18, 20, 22],
        help="the operators' inputs have 2**POWER elements",
    )
    options = parser.parse_args(arguments)
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # Else the profiler logs between the rows.
    torch.set_num_threads(options.threads)
    print(f"{machine.describe()['cpu']}, {options.threads} threads, PyTorch {torch.__version__}\n")
    if options.part == "models":
        networks.report(options.only, options.rounds)
    elif options.part == "compiled":
        compiled.report(options.only, options.rounds)
    else:
        dtypes = [getattr(torch, name) for name in options.dtypes]
        operators.report(options.only, dtypes, options.sizes, options.rounds)


if __name__ == "__main__":
    main()
