"""Causal attention within packed sequences or a sliding window, without a dense mask."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from inspect import getclosurevars
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only
from transformers.masking_utils import causal_mask_function, find_packed_sequence_indices

_Value = TypeVar("_Value")


class Offsets(NamedTuple):
    """Into the rows of a whole batch, laid end to end."""

    queries: Tensor
    keys: Tensor | None = None


def offsets_of(sequences: Tensor) -> Offsets:
    """From the number of each token's sequence in its batch entry. It waits for the device."""
    starts = sequences.diff(prepend=sequences[:, :1] - 1).flatten().nonzero()[:, 0]
    return Offsets(torch.nn.functional.pad(starts, (0, 1), value=sequences.numel()))


@dataclass
class Pattern:
    """What a causal mask hides beyond the later keys."""

    window: int | None = None  # The visible keys.
    sequences: Tensor | None = None

    @cached_property
    def offsets(self) -> Offsets | None:
        return None if self.sequences is None else offsets_of(self.sequences)


def pattern_of(function: Callable[..., Any]) -> Pattern | None:
    """transformers passes a mask on as nested functions. None if any of them is unknown."""
    pattern, is_causal, parts = Pattern(), False, [function]
    for part in parts:
        maker = getattr(part, "__qualname__", "").partition(".")[0]
        if getattr(part, "__module__", None) != causal_mask_function.__module__:
            return None
        held = getclosurevars(part).nonlocals
        if part is causal_mask_function:
            is_causal = True
        elif maker == "and_masks" and "mask_functions" in held:
            parts += held["mask_functions"]
        elif maker == "remap_positions_for_packed_sequence" and "mask_function" in held:
            parts.append(held["mask_function"])  # Distances within a sequence stay as they are.
        elif (
            maker == "sliding_window_overlay"
            and pattern.window is None
            and "sliding_window" in held
        ):
            pattern.window = held["sliding_window"]
        elif (
            maker == "packed_sequence_mask_function"
            and pattern.sequences is None
            and "packed_sequence_mask" in held
        ):
            pattern.sequences = held["packed_sequence_mask"]
        else:
            return None
    return pattern if is_causal else None


class PatternMask(Tensor):
    """Stands for a dense mask, which it makes only if a model's own code looks at it."""

    pattern: Pattern | None  # None once it is dense, and may have been edited.
    _make: Callable[[], Tensor]
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @staticmethod
    def of(
        pattern: Pattern, make: Callable[[], Tensor], batch: int, length: int, device: Any
    ) -> Tensor:
        mask: PatternMask = Tensor._make_wrapper_subclass(
            PatternMask, (batch, 1, length, length), dtype=torch.bool, device=device
        )
        mask.pattern, mask._make = pattern, make
        return mask

    @cached_property
    def dense(self) -> Tensor:
        self.pattern = None
        return self._make().contiguous()

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        args, kwargs = tree_map_only(cls, lambda mask: mask.dense, (args, kwargs or {}))
        return op(*args, **kwargs)


def _can_read(x: Tensor) -> bool:
    if torch.compiler.is_compiling() or x.is_meta or type(x) is not Tensor:
        return False
    return not (x.is_cuda and torch.cuda.is_current_stream_capturing())


def _for_all_layers(x: Tensor, key: object, read: Callable[[], _Value]) -> _Value:
    """Reading `x` waits for the device, so the answer is kept until `x` changes."""
    if x.is_inference():  # It has no version.
        return read()
    if vars(x).get("_wootz_key") != (x._version, key):
        vars(x).update(_wootz_key=(x._version, key), _wootz_answer=read())
    answer: _Value = vars(x)["_wootz_answer"]
    return answer


def given_offsets(others: dict[str, Any], tokens: int, is_causal: bool) -> Offsets | None:
    """Those of a collator. They also reach an encoder of images, whose tokens they do not count."""
    queries = others.get("cu_seq_lens_q")
    if queries is None:
        return None
    may_be_foreign = not is_causal and _can_read(queries)
    if may_be_foreign and _for_all_layers(queries, "end", lambda: int(queries[-1])) != tokens:
        return None
    return Offsets(queries, others.get("cu_seq_lens_k"))


def restarts(positions: Tensor | None, batch: int, length: int) -> Offsets | None:
    """transformers overlooks positions that start again while it fills a cache, as a model does by
    default even in training."""
    if positions is None or not _can_read(positions):
        return None
    if positions.shape not in ((1, length), (batch, length)):
        return None

    def read() -> Offsets | None:
        sequences = find_packed_sequence_indices(positions.expand(batch, -1))
        return None if sequences is None else offsets_of(sequences)

    return _for_all_layers(positions, batch, read)


def same_sequence(offsets: Offsets, batch: int, queries: int, keys: int) -> Tensor:
    """The dense mask, for a call that has another one anyway."""

    def numbers(starts: Tensor, length: int) -> Tensor:
        rows = torch.arange(batch * length, device=starts.device).view(batch, 1, length)
        return torch.searchsorted(starts.long(), rows, right=True)

    of_keys = numbers(offsets.queries if offsets.keys is None else offsets.keys, keys)
    return numbers(offsets.queries, queries)[..., None] == of_keys[:, :, None]
