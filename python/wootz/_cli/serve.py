"""`wootz serve`: `transformers serve`, with its models on Wootz."""

from collections.abc import Sequence
from importlib import import_module


def run(options: Sequence[str]) -> int:
    """transformers parses the options, and ends the process."""
    from wootz._torch.hugging_face.server import install_loader

    install_loader()
    import_module("transformers.cli.transformers").app(["serve", *options], prog_name="wootz")
    return 0
