"""The `wootz` command."""

import argparse
import sys
from collections.abc import Sequence

from wootz._bench import BenchError
from wootz._cli import bench, cache, info, serve, warm

_ADVICE = {
    "bench": "install Wootz with its extra, pip install '.[bench]'",
    "warm": "pip install torch transformers",
    "serve": "pip install torch requests 'transformers[serving]'",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a subcommand and returns its exit status."""
    parser = argparse.ArgumentParser(
        prog="wootz", description="Inspect, time and compile Wootz's kernels."
    )
    commands = parser.add_subparsers(dest="command", required=True)
    info.add_parser(commands.add_parser("info", help="show devices, code paths, NVRTC and cache"))
    bench.add_parser(commands.add_parser("bench", help="time Wootz beside the installed peers"))
    warm.add_parser(commands.add_parser("warm", help="compile a model's kernels ahead of time"))
    cache.add_parser(commands.add_parser("cache", help="show or clear the kernel cache"))
    commands.add_parser("serve", help="run `transformers serve` on Wootz", add_help=False)
    args, others = parser.parse_known_args(argv)
    if others and args.command != "serve":
        parser.error(f"unrecognized arguments: {' '.join(others)}")
    try:
        status: int = serve.run(others) if args.command == "serve" else args.run(args)
    except ModuleNotFoundError as error:
        message = f"{error.name} is missing: {_ADVICE.get(args.command, 'install it')}"
    except (BenchError, OSError, RuntimeError, ValueError) as error:
        message = str(error).removeprefix(f"{args.command}: ")
    except KeyboardInterrupt:
        return 130
    else:
        return status
    print(f"wootz {args.command}: {message}", file=sys.stderr)
    return 2
