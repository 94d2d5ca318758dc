"""Result files: checked before a run, and never left half written."""

import os
from pathlib import Path

from wootz._bench import BenchError

PLOT_SUFFIXES = (".png", ".svg", ".pdf")


def check_destinations(json: Path | None, plot: Path | None, source: Path | None) -> None:
    taken = [source.resolve()] if source else []
    for path in filter(None, (json, plot)):
        target = path.resolve()
        if target in taken:
            raise BenchError(f"cannot write {path}: another option names the same file")
        if path.exists() and not path.is_file():
            raise BenchError(f"cannot write {path}: it is not a regular file")
        if not target.parent.is_dir():
            raise BenchError(f"cannot write {path}: there is no folder {target.parent}")
        if not os.access(target.parent, os.W_OK):
            raise BenchError(f"cannot write {path}: its folder is read-only")
        taken.append(target)
    if plot and plot.suffix.lower() not in PLOT_SUFFIXES:
        raise BenchError(f"cannot draw {plot}: end its name in one of {', '.join(PLOT_SUFFIXES)}")


def write_whole(path: Path, content: bytes) -> None:
    target = path.resolve()
    draft = target.with_name(f".wootz-{os.getpid()}.tmp")
    try:
        draft.write_bytes(content)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
