"""`wootz warm`: compiles a model's kernels ahead of time."""

import argparse

import wootz
from wootz import _core
from wootz._bench import DTYPES


def add_parser(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Put into the kernel cache every GPU kernel that a Hugging Face model needs for prefill "
        "and decoding. It needs no GPU, and the model's weights only if they are quantized."
    )
    parser.set_defaults(run=run)
    add = parser.add_argument
    add("model", help="a name on the Hugging Face hub, or a folder with a config.json")
    add("--max-tokens", type=int, required=True, metavar="N", help="the longest sequence")
    add("--max-batch", type=int, default=1, metavar="N", help="the most sequences (default: 1)")
    add("--card", help=f"{', '.join(_core.card_names())} (default: this machine's)")
    add("--dtype", choices=list(DTYPES), help="default: that of the model's config")
    add("--static-cache", action="store_true", help="for a StaticCache of --max-tokens")
    add(
        "--step-tokens",
        type=int,
        metavar="N",
        help="also for continuous batching, whose max_batch_tokens is at most this",
    )
    add("--jobs", type=int, metavar="N", help="kernels to compile at once (default: one a core)")


def run(args: argparse.Namespace) -> int:
    warmed = wootz.warm(
        args.model,
        card=args.card,
        max_tokens=args.max_tokens,
        max_batch=args.max_batch,
        dtype=DTYPES.get(args.dtype),
        static_cache=args.static_cache,
        step_tokens=args.step_tokens,
        jobs=args.jobs,
    )
    print(f"{warmed.kernels} kernels for {warmed.card} are in {warmed.directory}")
    print(f"{warmed.compiled} were compiled now. A server needs the same NVRTC ({warmed.nvrtc}).")
    return 0
