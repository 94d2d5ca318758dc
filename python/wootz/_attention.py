"""Attention that never stores its score matrix."""

from __future__ import annotations

from typing import Any

from wootz._declaration import (
    AnyArray,
    Arrays,
    DType,
    Mask,
    Operand,
    Precision,
    Scale,
    Seed,
    Window,
    operator,
)
from wootz._device_code import DeviceFunction


@operator("q", "k", "v", "mask", "sinks")
def scaled_dot_product_attention(
    q: Operand,
    k: Operand,
    v: Operand,
    *,
    scale: float | None = None,
    mask: Mask = None,
    sinks: AnyArray = None,
    window: Window = None,
    softcap: float | None = None,
    kv_lengths: AnyArray = None,
    page_table: AnyArray = None,
    return_lse: bool = False,
    out: object = None,
    out_dtype: DType = None,
    precision: Precision = "float32",
    stream: object = None,
    score_mod: DeviceFunction | None = None,
    dropout: float = 0.0,
    seed: Seed = None,
    deterministic: bool | None = None,
    k_scale: Scale = None,
    v_scale: Scale = None,
) -> Any:
    """Returns `softmax(scale * q @ k^T + mask) @ v`, of shape `(B, Hq, Lq, Dv)`.

    Query `i` stands at position `p = i + Lk - Lq`, and sees a key only if every option lets it.
    One that sees no key gives zeros. The arguments that are not listed here are those of `matmul`.

    Args:
        q: `(B, Hq, Lq, D)`, with any strides. `D` and `Dv` are from 1 to 576.
        k: `(B, Hkv, Lk, D)`. Query head `h` reads key head `h // (Hq // Hkv)`.
        v: `(B, Hkv, Lk, Dv)`. It may be a view of the first columns of `k`.
        scale: The default is `D ** -0.5`.
        mask: "causal" shows the keys `j <= p`, whereas PyTorch's `is_causal` shows `j <= i`. An
            array broadcasts to `(B, Hq, Lq, Lk)`: True keeps a key, and a float joins its score.
        sinks: `(Hq,)` logits, each of which joins the denominator of its head's softmax.
        window: `(left, right)` shows the keys `p - left <= j <= p + right`. None, not -1, leaves a
            side open.
        softcap: A score `s` becomes `softcap * tanh(s / softcap)`, before the mask.
        kv_lengths: `(B,)` integers: each sequence's own `Lk`, clipped to the capacity.
        page_table: `(B, max_pages)` integers, with which `k` and `v` are pools of shape
            `(pages, Hkv, page_size, D)`. It needs `kv_lengths`. An entry of -1 hides its keys. Any
            other used entry that is out of range raises IndexError on the CPU, and makes that
            sequence's results NaN on a GPU.
        return_lse: Return `(output, lse)`, where `lse` is the float32 natural logarithm of the
            softmax's denominator, of shape `(B, Hq, Lq)`.
        score_mod: CUDA code that gives each score, after `softcap` and before the masks, from its
            `score`, `batch`, `head`, `query`, that query's `position`, and `key`.
        dropout: The chance, below 1, that a probability is zeroed. The rest are scaled up.
        seed: An integer, or an int64 array of one element. With the sequence, head, query and key,
            it alone decides what is dropped. For PyTorch tensors, None draws from its generator.
        deterministic: Whether the gradients have the same bits every time. None follows
            `torch.use_deterministic_algorithms`.
        k_scale: A float8_e4m3fn `k` stands for `k * k_scale`. It is a number, or a float32 array
            that broadcasts to `(Hkv,)`. The default is 1.
        v_scale: The same for `v`.
    """


@operator("q", "k", "v", "sinks")
def varlen_attention(
    q: Operand,
    k: Operand,
    v: Operand,
    q_offsets: AnyArray,
    kv_offsets: AnyArray = None,
    *,
    scale: float | None = None,
    mask: Mask = None,
    sinks: AnyArray = None,
    window: Window = None,
    softcap: float | None = None,
    kv_lengths: AnyArray = None,
    page_table: AnyArray = None,
    return_lse: bool = False,
    dropout: float = 0.0,
    seed: Seed = None,
    deterministic: bool | None = None,
    out: object = None,
    out_dtype: DType = None,
    precision: Precision = "float32",
    stream: object = None,
    k_scale: Scale = None,
    v_scale: Scale = None,
) -> Any:
    """Returns the attention of packed sequences, of shape `(total_q, Hq, Dv)`.

    Each sequence is treated as `scaled_dot_product_attention` treats a batch entry, whose arguments
    those not listed here are. Rows outside every sequence get zeros.

    Args:
        q: `(total_q, Hq, D)`.
        k: `(total_k, Hkv, D)`, or a pool of pages.
        v: `(total_k, Hkv, Dv)`, or a pool of pages.
        q_offsets: `(B + 1,)` integers. Sequence `i` has the rows from `q_offsets[i]` to
            `q_offsets[i + 1]`. Offsets that fall or leave the array raise IndexError on the CPU,
            and are clipped on a GPU.
        kv_offsets: The same for `k` and `v`. The default is `q_offsets`.
        mask: None or "causal".
        kv_lengths: With `page_table`, in place of `kv_offsets`.
        return_lse: Return `(output, lse)`, where `lse` is `(Hq, total_q)`.
    """


@operator("outputs", "lses")
def merge_attention(  # type: ignore[empty-body]
    outputs: Arrays,
    lses: Arrays,
    *,
    out: object = None,
    out_dtype: DType = None,
    precision: Precision = "float32",
    stream: object = None,
) -> tuple[Any, Any]:
    """Returns `(output, lse)` of attention over all keys, from its parts over disjoint keys.

    Where a part's lse is -inf, its output is ignored. Give `sinks` to exactly one part. The
    arguments that are not listed here are those of `matmul`.

    Args:
        outputs: A list or tuple of one or more arrays of shape `(B, H, Lq, Dv)`.
        lses: For each of them, the float32 array `(B, H, Lq)` that `return_lse` gave.
    """
