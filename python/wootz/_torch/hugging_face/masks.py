"""The masks of `attn_implementation="wootz"`."""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers.masking_utils import causal_mask_function, eager_mask, sdpa_mask

from wootz._torch.hugging_face.packing import PatternMask, pattern_of
from wootz._torch.hugging_face.support import takes_short_masks


class Causal(NamedTuple):
    """A note on a causal mask, which lets attention skip the empty part of a static cache."""

    lengths: Tensor | None
    is_padded: bool
    version: int  # The mask's, which rises when it is edited.


def causal_note(mask: Tensor) -> Causal | None:
    """None for a mask that was derived from ours, copied or edited."""
    if torch.compiler.is_compiling():
        return None
    owner, note = getattr(mask, "_wootz_causal", (None, None))
    return note if note and owner == id(mask) and note.version == mask._version else None


def _is_eager() -> bool:
    return not (
        torch._C._len_torch_dispatch_stack()
        or torch._C._is_tracing()
        or torch._C._are_functorch_transforms_active()
    )


def make_mask(batch_size: int, q_length: int, kv_length: int, **options: Any) -> Any:
    """The mask of "sdpa" for a model that can handle it, and else that of "eager".

    Unlike with "sdpa", a causal mask is left out only if the last query stands at the last key.
    """
    if not takes_short_masks(options.get("config")):
        return eager_mask(batch_size, q_length, kv_length, **options)
    length = options.get("q_offset", 0) + (q_length - options.get("kv_offset", 0))
    # To see whether the mask of a static cache can be left out, the host would wait for the GPU.
    is_static = isinstance(length, Tensor)
    if is_static or length != kv_length:
        options["allow_is_causal_skip"] = False
    function = options.get("mask_function", causal_mask_function)
    if torch.compiler.is_compiling():
        return sdpa_mask(batch_size, q_length, kv_length, **options)

    is_padded = options.get("attention_mask") is not None
    if function is not causal_mask_function:
        make: Any = partial(sdpa_mask, batch_size, q_length, kv_length, **options)
        is_square = not is_static and length == q_length == kv_length > 1
        if is_square and not is_padded and _is_eager() and (pattern := pattern_of(function)):
            make = partial(make, allow_is_causal_skip=False)
            return PatternMask.of(pattern, make, batch_size, q_length, options.get("device", "cpu"))
        return make()
    if not is_padded and options.get("allow_is_causal_skip", True) and kv_length == q_length:
        return None  # Some versions of sdpa_mask never say so while a graph is captured.
    with torch.inference_mode(False):  # An inference tensor has no version.
        mask = sdpa_mask(batch_size, q_length, kv_length, **options)
    if mask is not None and (is_static or length <= kv_length):
        lengths = length.expand(batch_size) if is_static else None
        if not is_static and length < kv_length:
            lengths = torch.full((batch_size,), length, device=mask.device)
        mask._wootz_causal = id(mask), Causal(lengths, is_padded, mask._version)  # type: ignore[attr-defined]
    return mask


def both(mask: Tensor | None, other: Tensor) -> Tensor:
    """One mask that does what the two do. Each is boolean, or is added to the scores."""
    if mask is None:
        return other
    if mask.dtype == torch.bool:
        return mask & other if other.dtype == torch.bool else other.where(mask, -torch.inf)
    return both(other, mask) if other.dtype == torch.bool else mask + other


def selected_keys(indices: Tensor, heads: int, keys: int, block: int = 1) -> Tensor:
    """A boolean mask from each query's blocks of keys, `(B, Lq, k)` or `(B, groups, Lq, k)`."""
    indices = indices.long() if indices.dim() == 4 else indices.long()[:, None]
    count = -(-keys // block)
    spare = indices.masked_fill((indices < 0) | (indices > count), count)
    kept = spare.new_zeros((*spare.shape[:-1], count + 1), dtype=torch.bool).scatter_(
        -1, spare, True
    )
    if block > 1:
        kept = kept.repeat_interleave(block, -1)
    if 1 < kept.shape[1] < heads:
        kept = kept.repeat_interleave(heads // kept.shape[1], 1)
    return kept[..., :keys]
