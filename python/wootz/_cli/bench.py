"""`wootz bench`: its options, and the checks that need no device."""

import argparse
import os
from pathlib import Path

from wootz._bench import DTYPES, BenchError
from wootz._bench.files import check_destinations

# An option that only makes sense beside another.
COMPANIONS = {"layout": "shape", "batch": "shape", "epilogue": "shape", "seed": "sweep"}


def add_parser(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Check and time Wootz beside every peer that is installed. "
        "A ratio is the best peer's time over Wootz's, so above 1 Wootz is faster."
    )
    parser.set_defaults(run=run)
    add = parser.add_argument
    add("--device", choices=["gpu", "cpu"], help="default: the GPU when there is one")
    add("--dtype", choices=list(DTYPES), help="run every problem in this type")
    add("--json", type=Path, metavar="FILE", help="write all results")
    add("--plot", type=Path, metavar="FILE", help="draw the ratios (.png, .svg or .pdf)")

    source = parser.add_argument_group("what to time (default: the built-in workloads)")
    add = source.add_mutually_exclusive_group().add_argument
    add("--workloads", type=Path, metavar="FILE", help="a JSON list of workloads")
    add("--shape", type=int, nargs=3, metavar=("M", "N", "K"), help="one matrix product")
    add("--sweep", type=int, metavar="COUNT", help="seeded random matrix products")
    add("--overheads", action="store_true", help="host time of warm calls and of first calls")

    add = parser.add_argument_group("with a list of workloads").add_argument
    add("--family", nargs="+", action="extend", help="only these families; * is a wildcard")
    add("--name", nargs="+", action="extend", help="only these rows; * is a wildcard")
    add("--exact", action="store_true", help="on the CPU, keep the listed sizes and types")

    add = parser.add_argument_group("with --shape").add_argument
    add("--layout", help="NN, NT (default), TN or TT; T marks a transposed view of a or b")
    add("--batch", type=int, help="matrices in each operand (default: 1)")
    add("--epilogue", help="axpby or bias_gelu (default: none)")

    add = parser.add_argument_group("with --sweep").add_argument
    add("--seed", type=int, help="default: 0")


def check_options(args: argparse.Namespace) -> None:
    for option, companion in COMPANIONS.items():
        if getattr(args, option) is not None and getattr(args, companion) is None:
            raise BenchError(f"--{option} needs --{companion}")
    if args.sweep is not None and args.sweep < 1:
        raise BenchError(f"--sweep needs a count of 1 or more, not {args.sweep}")
    if (args.family or args.name) and (args.shape or args.sweep or args.overheads):
        raise BenchError(
            "--family and --name pick from a list of workloads, "
            "so they do not go with --shape, --sweep or --overheads"
        )
    if args.overheads and args.plot:
        raise BenchError("--overheads has no plot; --json writes its figures")
    check_destinations(args.json, args.plot, source=args.workloads)


def run(args: argparse.Namespace) -> int:
    check_options(args)
    # These presets can halve OpenBLAS's speed. It reads them when NumPy is imported, just below.
    os.environ.pop("OPENBLAS_CORETYPE", None)
    os.environ.pop("OPENBLAS_L2_SIZE", None)
    from wootz._bench import modes

    if args.overheads:
        return modes.run_overheads(args)
    if args.sweep:
        return modes.run_sweep(args)
    if args.shape:
        return modes.run_shape(args)
    return modes.run_list(args)
