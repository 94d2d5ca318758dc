"""Makes `transformers serve` load its models on Wootz."""

from importlib import import_module
from typing import Any

import transformers

import wootz.torch
from wootz._torch.hugging_face.support import is_refused, with_our_experts
from wootz._torch.quantized.loading import is_quantized

_models = import_module("transformers.cli.serving.model_manager")
_NAME = "ModelLoader" if hasattr(_models, "ModelLoader") else "ModelManager"
_Stock: Any = getattr(_models, _NAME)


class Loader(_Stock):  # type: ignore[misc]
    """Newer versions pickle it for a model's own process, which a patch would not reach."""

    def _load_model(self, name: str, *arguments: Any, **keywords: Any) -> Any:
        wootz.torch.enable()
        repository, _, revision = name.partition("@")
        source = {"revision": revision or None, "trust_remote_code": self.trust_remote_code}
        is_gguf = name.endswith(".gguf") or keywords.get("gguf_file")
        if not is_gguf and is_quantized(
            transformers.AutoConfig.from_pretrained(repository, **source)
        ):
            model = wootz.torch.from_pretrained(
                repository,
                dtype=self.dtype,
                device_map=self.device,
                attn_implementation=self.attn_implementation,
                **source,
            )
        else:
            model = super()._load_model(name, *arguments, **keywords)
        if self.attn_implementation is None and not is_refused(model.config):
            model.set_attn_implementation("wootz")
        return with_our_experts(model)


def install_loader() -> None:
    setattr(_models, _NAME, Loader)
