"""Compiles the kernels that a model needs, ahead of its first call."""

import os
from collections.abc import Callable, Collection, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

from wootz import _core

_MOST_SIZES = 1 << 22


class Warmed(NamedTuple):
    """What `warm` did."""

    card: str
    nvrtc: str  # The version that a process needs in order to find these kernels.
    directory: str
    kernels: int
    compiled: int  # The others were in the cache already.


def warm(
    model: Any,
    inputs: Any = None,
    *,
    card: str | None = None,
    max_tokens: int | None = None,
    max_batch: int = 1,
    dtype: object = None,
    static_cache: bool = False,
    step_tokens: int | None = None,
    jobs: int | None = None,
    progress: bool = True,
) -> Warmed:
    """Puts into the kernel cache every GPU kernel that `model` needs for inference.

    It needs PyTorch and NVRTC, but no GPU. Only a named quantized model needs its weights.

    Args:
        model: A Hugging Face name or folder, whose linear layers, attention and experts are all
            taken to be on Wootz. Or a `torch.nn.Module` on any device, taken as it runs under
            `wootz.torch.enable()`, and left unchanged.
        inputs: The module's input: a tensor, a tuple of arguments or a dict of keywords. Or a
            function `inputs(batch, tokens)` that gives one. transformers' decoders and encoders of
            text need none, and are warmed for prefill and decoding, with and without padding.
        card: A name such as "h100". The default is the first GPU of this machine.
        max_tokens: The most tokens in a sequence, generated ones included. Every count up to it
            is covered. It is required, unless `inputs` are of one size.
        max_batch: The most sequences in a batch. Every count up to it is covered.
        dtype: The type that a named model is loaded in. The default is that of its config.
        static_cache: Generation uses a `StaticCache` of `max_tokens`, instead of a growing one.
        step_tokens: Also covers continuous batching, with any number and length of requests, if a
            step has at most this many tokens. transformers calls that `max_batch_tokens`.
        jobs: How many kernels to compile at once. The default is one for each usable core.
        progress: Show progress bars, if standard error is a terminal.
    """
    from tqdm import tqdm

    if inputs is not None and not callable(inputs):
        if (max_tokens, max_batch) != (None, 1):
            raise ValueError(
                "warm: inputs are of one size, so max_tokens and max_batch cannot apply; "
                "pass a function inputs(batch, tokens)"
            )
        max_tokens = 1
    max_tokens = _checked_count("max_tokens", max_tokens)
    if max_tokens * _checked_count("max_batch", max_batch) > _MOST_SIZES:
        raise ValueError(f"warm: max_tokens times max_batch must be at most {_MOST_SIZES}")
    if step_tokens is not None and _checked_count("step_tokens", step_tokens) > _MOST_SIZES:
        raise ValueError(f"warm: step_tokens must be at most {_MOST_SIZES}")
    jobs = len(os.sched_getaffinity(0)) if jobs is None else _checked_count("jobs", jobs)
    card = _present_card() if card is None else card
    if not isinstance(card, str):
        raise TypeError(f"warm: card is {card!r}; pass a name such as 'h100'")
    architecture = _core.card_architecture(card)
    nvrtc = _core.nvrtc_build()

    bar = partial(tqdm, disable=None if progress else True, leave=False)
    model = _on_meta(model, dtype)
    runs = _runs(model, inputs, max_tokens, static_cache)
    sources = _needed_sources(runs, card, max_batch, max_tokens, bar)
    if step_tokens is not None:
        sources |= _batching_sources(model, card, step_tokens, bar)
    if not sources:
        raise ValueError("warm: the model never calls Wootz, or an operator that Wootz takes")
    compiled = _compile(sources, architecture, jobs, bar)
    return Warmed(card, nvrtc, _core.cache_directory(), len(sources), compiled)


def _checked_count(name: str, value: object) -> int:
    if not isinstance(value, int) or isinstance(value, bool):
        raise TypeError(f"warm: {name} is {value!r}; pass an int")
    if value < 1:
        raise ValueError(f"warm: {name} is {value}; pass 1 or more")
    return value


def _present_card() -> str:
    try:
        return _core.present_card()
    except RuntimeError as error:
        names = ", ".join(_core.card_names())
        raise ValueError(f"warm: name a card, one of {names}, as none is here: {error}") from None


def _on_meta(model: Any, dtype: object) -> Any:
    import torch

    from wootz._arrays import dtype_name
    from wootz._warm import tracing

    if isinstance(model, str | os.PathLike):
        from wootz._warm.language_models import from_config

        name = None if dtype is None else dtype_name(dtype) or repr(dtype)
        return from_config(os.fspath(model), name)
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"warm: model is a {type(model).__name__}; pass a name, folder or module")
    if dtype is not None:
        raise ValueError("warm: dtype is for a named model; cast a module with .to(dtype)")
    return tracing.meta_copy(model)


def _batching_sources(model: Any, card: str, step_tokens: int, bar: Any) -> set[str]:
    if not hasattr(model, "generate_batch"):
        raise ValueError(
            f"warm: step_tokens needs generate_batch, which {type(model).__name__} lacks"
        )
    from wootz._warm.batching import run_probe, run_step

    probed = _needed_sources([partial(run_probe, model)], card, 1, 1, bar)
    return probed | _needed_sources([partial(run_step, model)], card, 1, step_tokens, bar)


def _runs(
    model: Any, inputs: Any, max_tokens: int, static_cache: bool
) -> Sequence[Callable[[int, int], None]]:
    from wootz._warm import tracing

    if inputs is not None:
        if static_cache:
            raise ValueError("warm: static_cache does not go with inputs; put the cache in them")
        return [partial(tracing.run_on_inputs, model, inputs)]
    if not hasattr(model, "main_input_name"):
        raise ValueError(f"warm: pass the inputs of this {type(model).__name__}")
    from wootz._warm.language_models import runs

    return runs(model, max_tokens, static_cache)


def _needed_sources(
    runs: Sequence[Callable[[int, int], None]], card: str, max_batch: int, max_tokens: int, bar: Any
) -> set[str]:
    from wootz._warm.calls import replay
    from wootz._warm.interpolation import calls_at_every_size
    from wootz._warm.tracing import calls_of

    replay_once = lru_cache(1 << 17)(replay)  # Many sizes share their products.

    def plan() -> None:
        with bar(total=len(runs) * max_batch * max_tokens, desc="Planning", unit="size") as planned:
            for run in runs:
                for calls in calls_at_every_size(partial(calls_of, run), max_batch, max_tokens):
                    for call in calls:
                        replay_once(call)
                    planned.update()

    return _core.dry_run(card, plan)


def _compile(sources: Collection[str], architecture: str, jobs: int, bar: Any) -> int:
    from concurrent.futures import ThreadPoolExecutor, as_completed

    pool = ThreadPoolExecutor(jobs)
    try:
        pending = [pool.submit(_core.precompile, source, architecture) for source in sources]
        with bar(
            as_completed(pending), total=len(pending), desc="Compiling", unit="kernel"
        ) as done:
            return sum(future.result() for future in done)
    finally:
        pool.shutdown(cancel_futures=True)
