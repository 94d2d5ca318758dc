"""`wootz bench`: its options, and the checks that need no device."""

import argparse
import os
from pathlib import Path

from wootz._bench import DTYPES, BenchError
from wootz._bench.files import check_destinations

# An option that only makes sense beside another.
COMPANIONS = {"layout": "shape", "batch": "shape", "epilogue": "shape", "seed": "sweep"}
COMPANIONS |= {"mask": "shape", "block": "mask", "pattern": "mask", "multiplies": "mask"}
COMPANIONS |= {"replot": "plot", "verbose": "models"}
COMPANIONS |= dict.fromkeys(
    ("dv", "causal", "window", "documents", "bias", "uneven", "page_size"), "attention"
)


def mask_density(text: str) -> tuple[str, float]:
    name, _, share = text.partition("=")
    try:
        return name, float(share)
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected the likes of rhs=0.25, not {text!r}") from None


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
    add("--plot", type=Path, metavar="FILE", help="draw the results (.png, .svg or .pdf)")
    add("--densities", type=float, nargs="+", metavar="SHARE", help="time masks at each of these")

    source = parser.add_argument_group("what to time (default: the built-in workloads)")
    add = source.add_mutually_exclusive_group().add_argument
    add("--workloads", type=Path, metavar="FILE", help="a JSON list of workloads")
    add("--shape", type=int, nargs=3, metavar=("M", "N", "K"), help="one matrix product")
    sizes = ("B", "HQ", "HKV", "LQ", "LK", "D")
    add("--attention", type=int, nargs=6, metavar=sizes, help="one call of attention")
    add("--sweep", type=int, metavar="COUNT", help="seeded random matrix products")
    add("--overheads", action="store_true", help="host time of warm calls and of first calls")
    add(
        "--models",
        nargs="*",
        action="extend",
        metavar="MODEL",
        help="whole jobs beside stock PyTorch: the built-in ones, or your models, each a Hugging "
        "Face name or folder, or a FILE.py:FUNCTION that returns a model and its inputs",
    )
    add("--replot", type=Path, metavar="FILE", help="nothing: --plot draws what --json wrote")

    add = parser.add_argument_group("with a list of workloads").add_argument
    add("--family", nargs="+", action="extend", help="only these families; * is a wildcard")
    add("--name", nargs="+", action="extend", help="only these rows; * is a wildcard")
    add("--exact", action="store_true", help="on the CPU, keep the listed sizes and types")

    add = parser.add_argument_group(
        "with --models, which also takes --name and --exact"
    ).add_argument
    add("--verbose", action="store_const", const=True, help="which calls ran on Wootz, and why not")

    add = parser.add_argument_group("with --shape").add_argument
    add("--layout", help="NN, NT (default), TN or TT; T marks a transposed view of a or b")
    add("--batch", type=int, help="matrices in each operand (default: 1)")
    add("--epilogue", help="axpby or bias_gelu (default: none)")
    add(
        "--mask",
        type=mask_density,
        nargs="+",
        action="extend",
        metavar="MASK=SHARE",
        help="block masks: out, lhs or rhs, and the share of blocks that each keeps",
    )

    add = parser.add_argument_group("with --mask").add_argument
    add("--block", type=int, help="32, 64 (default) or 128")
    add("--pattern", help="random (default), banded, triangular or block_diagonal")
    add("--multiplies", action="store_const", const=True, help="float32 masks, beside boolean ones")

    add = parser.add_argument_group("with --attention").add_argument
    add("--dv", type=int, help="the head size of the values (default: D)")
    add("--causal", action="store_const", const=True, help="a causal mask")
    add("--window", type=int, metavar="KEYS", help="a causal window")
    add("--documents", type=int, metavar="COUNT", help="causal segments, as a boolean array")
    add("--bias", action="store_const", const=True, help="an additive mask for each head")
    add("--uneven", action="store_const", const=True, help="kv_lengths from LK down to LK / 64")
    add("--page-size", type=int, metavar="KEYS", help="a cache of shuffled pages")

    add = parser.add_argument_group("with --sweep").add_argument
    add("--seed", type=int, help="default: 0")


def check_options(args: argparse.Namespace) -> None:
    for option, companion in COMPANIONS.items():
        if getattr(args, option) is not None and getattr(args, companion) is None:
            raise BenchError(f"--{option.replace('_', '-')} needs --{companion}")
    if args.sweep is not None and args.sweep < 1:
        raise BenchError(f"--sweep needs a count of 1 or more, not {args.sweep}")
    if (args.family or args.name) and (
        args.shape or args.attention or args.sweep or args.overheads
    ):
        raise BenchError(
            "--family and --name pick from a list of workloads, "
            "so they do not go with --shape, --attention, --sweep or --overheads"
        )
    if args.overheads and args.plot:
        raise BenchError("--overheads has no plot; --json writes its figures")
    if args.overheads and args.densities:
        raise BenchError("--densities needs masked products, and --overheads times none")
    if args.replot and (args.json or args.densities or args.family or args.name):
        raise BenchError("--replot draws a whole file and times nothing, so it only takes --plot")
    if args.models is not None and (args.plot or args.densities or args.family):
        raise BenchError("--models does not go with --plot, --densities or --family")
    if args.models and args.name:
        raise BenchError("--name picks from the built-in jobs, so give --models no model with it")
    check_destinations(args.json, args.plot, source=args.workloads or args.replot)


def run(args: argparse.Namespace) -> int:
    check_options(args)
    # These presets can halve OpenBLAS's speed. It reads them when NumPy is imported, just below.
    os.environ.pop("OPENBLAS_CORETYPE", None)
    os.environ.pop("OPENBLAS_L2_SIZE", None)
    from wootz._bench import modes

    if args.replot:
        return modes.run_replot(args)
    if args.models is not None:
        return modes.run_models(args)
    if args.overheads:
        return modes.run_overheads(args)
    if args.sweep:
        return modes.run_sweep(args)
    if args.shape:
        return modes.run_shape(args)
    if args.attention:
        return modes.run_attention(args)
    return modes.run_list(args)
