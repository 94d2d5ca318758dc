"""`wootz cache`: shows or clears the kernel cache."""

import argparse
from collections import defaultdict
from collections.abc import Callable, Iterator

from wootz import _core


def add_parser(parser: argparse.ArgumentParser) -> None:
    parser.description = "Show the compiled kernels that are kept on disk, or remove them."
    parser.set_defaults(run=run)
    parser.add_argument("action", nargs="?", choices=["show", "clear"], default="show")


def run(args: argparse.Namespace) -> int:
    if args.action == "clear":
        print(
            f"Removed {_core.clear_cache()} kernels from {_core.cache_directory() or 'no folder'}"
        )
        return 0
    for topic, text in describe():
        print(f"{topic:<9}{text}")
    return 0


def _if_present(query: Callable[[], str]) -> str | None:
    try:
        return query()
    except RuntimeError:  # `wootz info` says why.
        return None


def describe() -> Iterator[tuple[str, str]]:
    yield "Folder", _core.cache_directory() or "none"
    if problem := _core.cuda_info()["cache_problem"]:
        yield "Note", problem
    card, own_nvrtc = _if_present(_core.present_card), _if_present(_core.nvrtc_build)
    yield "Card", card or "none"
    yield "NVRTC", own_nvrtc or "none"

    groups = defaultdict(list)
    for nvrtc, architecture, has_these_headers, size in _core.stored_kernels():
        text = f"for {architecture}, by NVRTC {nvrtc}"
        if not architecture:
            text = "unused: damaged, unreadable or not trusted"
        elif not has_these_headers:
            text += ", unused here: from another version of Wootz"
        elif nvrtc != own_nvrtc:
            text += ", unused here: from another NVRTC"
        elif card and architecture != _core.card_architecture(card):
            text += ", unused here: for another card"
        groups[text].append(size)
    for text, sizes in sorted(groups.items()):
        yield "Kernels", f"{len(sizes)} ({sum(sizes) / 2**20:.1f} MiB) {text}"
    if not groups:
        yield "Kernels", "none"
