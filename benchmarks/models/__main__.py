"""python -m benchmarks.models [models | operators]"""

import argparse

import torch

from .. import machine
from . import networks, operators


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Time PyTorch with and without accelerate().")
    parser.add_argument(
        "part",
        nargs="?",
        choices=["models", "operators"],
        default="models",
        help="whole models and layers, or each operator at each size, to set the policy by",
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
    torch.set_num_threads(options.threads)
    print(f"{machine.describe()['cpu']}, {options.threads} threads, PyTorch {torch.__version__}\n")
    if options.part == "models":
        networks.report(options.only, options.rounds)
    else:
        dtypes = [getattr(torch, name) for name in options.dtypes]
        operators.report(options.only, dtypes, options.sizes, options.rounds)


if __name__ == "__main__":
    main()
