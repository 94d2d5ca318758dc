"""Lets transformers' continuous batching treat Wootz's attention as it treats FlashAttention.

transformers knows that by its name, and has no hook. Nothing changes for a model that does not name
Wootz, except that `batch_invariant` reaches the thread that generates.
"""

from functools import cache, wraps
from importlib import import_module
from typing import Any

import torch
from transformers import AttentionInterface

from wootz._invariance import batch_invariant, is_batch_invariant
from wootz._torch.hugging_face import paged

# For a name with this prefix, older versions make no mask, and pass the cache on to attention.
PREFIX = "paged|" if "paged|sdpa" in AttentionInterface() else ""
_NAME = PREFIX + "wootz"


def _is_ours(config: Any) -> bool:
    return getattr(config, "_attn_implementation", None) in ("wootz", "paged|wootz")


def _keep_our_attention(manager: Any) -> None:
    switch = manager.switch_to_cb_friendly_attn

    @wraps(switch)
    def switch_unless_ours(self: Any, model: Any, *arguments: Any, **keywords: Any) -> None:
        if not _is_ours(model.config):
            switch(self, model, *arguments, **keywords)
        elif (name := model.config._attn_implementation) != _NAME:
            model.set_attn_implementation(_NAME)
            self._original_attn_impl = name

    manager.switch_to_cb_friendly_attn = switch_unless_ours


def _pass_on_invariance(manager: Any) -> None:
    start = manager.start

    @wraps(start)
    def start_as_this_thread(self: Any, *arguments: Any, **keywords: Any) -> None:
        vars(self).pop("_run_generation_loop", None)
        if is_batch_invariant():
            self._run_generation_loop = batch_invariant()(self._run_generation_loop)
        start(self, *arguments, **keywords)

    manager.start = start_as_this_thread


def _wait_for_cleared_inputs(manager: Any) -> None:
    """Older versions clear a step's inputs on one stream, and fill them on another without waiting.
    On a busy GPU the clearing can come second, and then spoils the first requests."""
    create = getattr(manager, "_create_batch_processor", None)
    if create is None:
        return

    @wraps(create)
    def create_and_wait(self: Any, *arguments: Any, **keywords: Any) -> Any:
        processor = create(self, *arguments, **keywords)
        if _is_ours(self.model.config) and self.model.device.type == "cuda":
            torch.cuda.current_stream(self.model.device).synchronize()
        return processor

    manager._create_batch_processor = create_and_wait


def _answer_for_ours(initialization: Any, name: str, answer: Any) -> None:
    ask = getattr(initialization, name)

    @wraps(ask)
    def ask_unless_ours(config: Any = None, *arguments: Any, **keywords: Any) -> Any:
        return answer if _is_ours(config) else ask(config, *arguments, **keywords)

    setattr(initialization, name, ask_unless_ours)


def _leave_keys_in_their_pages(cache_class: Any) -> None:
    update = cache_class.update

    @wraps(update)
    def update_or_defer(self: Any, *arguments: Any, **keywords: Any) -> Any:
        if _is_ours(self.config) and (pool := paged.pool_of(self, arguments[2])):
            return paged.defer_update(pool, *arguments[:2])
        return update(self, *arguments, **keywords)

    cache_class.update = update_or_defer


def _part(name: str) -> Any:
    return import_module(f"transformers.generation.continuous_batching.{name}")


@cache
def adapt() -> bool:
    """False for a version of transformers that lacks these parts. It still serves for all else."""
    try:
        manager = _part("continuous_api").ContinuousBatchingManager
        settings = _part("initialization")
        _keep_our_attention(manager)
        _pass_on_invariance(manager)
        _wait_for_cleared_inputs(manager)
        # These turn on CUDA graphs, the overlap of host and device, and the table of pages.
        _answer_for_ours(settings, "is_flash_attention_requested", True)
        check = "ensure_block_table_is_available"
        if not hasattr(settings, check):
            check = "ensure_decode_fast_path_is_available"
        _answer_for_ours(settings, check, None)
        if not PREFIX:
            _leave_keys_in_their_pages(_part("cache").PagedAttentionCache)
    except (ImportError, AttributeError):
        return False
    return True
