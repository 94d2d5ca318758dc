"""`wootz serve`: `transformers serve`, with its models on Wootz."""

from collections.abc import Sequence
from functools import wraps
from importlib import import_module
from typing import Any


def _load_on_wootz(manager_class: Any) -> None:
    import transformers

    import wootz.torch
    from wootz._torch.hugging_face.support import is_refused, with_our_experts
    from wootz._torch.quantized.loading import is_quantized

    load = manager_class._load_model

    @wraps(load)
    def load_and_move(manager: Any, name: str, *arguments: Any, **keywords: Any) -> Any:
        repository, _, revision = name.partition("@")
        source = {"revision": revision or None, "trust_remote_code": manager.trust_remote_code}
        config = transformers.AutoConfig.from_pretrained(repository, **source)
        if is_quantized(config):
            model = wootz.torch.from_pretrained(
                repository, dtype=manager.dtype, device_map=manager.device, **source
            )
        else:
            model = load(manager, name, *arguments, **keywords)
        if manager.attn_implementation is None and not is_refused(config):
            model.set_attn_implementation("wootz")
        return with_our_experts(model)

    manager_class._load_model = load_and_move


def run(options: Sequence[str]) -> int:
    """transformers parses the options, and ends the process."""
    import wootz.torch

    _load_on_wootz(import_module("transformers.cli.serving.model_manager").ModelManager)
    wootz.torch.enable()
    import_module("transformers.cli.transformers").app(["serve", *options], prog_name="wootz")
    return 0
