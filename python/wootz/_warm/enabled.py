"""Restates PyTorch's calls on meta tensors as the calls that `enable()` makes of them on a GPU."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Literal
from unittest.mock import patch

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

import wootz
from wootz._torch.dtypes import FLOATS

_LARGEST_HEAD = 576
_attention = functional.scaled_dot_product_attention


def _are_taken(*tensors: Tensor) -> bool:
    dtype = tensors[0].dtype
    return dtype in FLOATS and all(x.is_meta and x.dtype == dtype and x.numel() for x in tensors)


def _precision(x: Tensor, family: str) -> Literal["float32", "tf32"]:
    is_allowed = torch._C._get_fp32_precision_getter("cuda", family) == "tf32"
    return "tf32" if is_allowed and x.dtype == torch.float32 else "float32"


def _in_cudnns_format(out: Tensor, x: Tensor, weight: Tensor) -> Tensor:
    """On meta tensors, a convolution's channels always come first."""
    for memory_format in map(suggest_memory_format, (x, weight)):
        if memory_format != torch.contiguous_format:
            return torch.empty_like(out, memory_format=memory_format)
    return out


def _convolution(out: Tensor, x: Tensor, weight: Tensor, bias: Any, *geometry: Any) -> None:
    *per_axis, transposed, output_padding, groups = geometry
    if transposed:
        weight = weight.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1)
        per_axis.append(output_padding)
    axes = x.dim() - 2
    getattr(wootz, f"conv{'_transpose' * transposed}{axes}d")(
        x.movedim(1, -1),
        weight.movedim(1, -1),
        *(values * (axes // len(values)) for values in per_axis),
        groups,
        bias=bias,
        out=out.movedim(1, -1),
        precision=_precision(x, "conv"),
    )


def _scaled_product(
    out: Tensor, a: Tensor, b: Tensor, a_scales: Tensor, b_scales: Tensor, *options: Any
) -> None:
    bias, result_scale, _, is_fast = (*options, False)[:4]  # The dispatcher drops a default.
    are_coded = a.dtype == b.dtype == torch.float8_e4m3fn and a_scales.dtype == torch.float32
    if are_coded and out.is_meta and result_scale is None and not is_fast:
        wootz.scaled_mm(a, b, a_scales, b_scales, c=bias, out=out)


class _Restating(TorchDispatchMode):
    def __torch_dispatch__(
        self, op: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        out, name = op(*args, **kwargs or {}), op.name().partition(".")[0].removeprefix("aten::")
        scales = {key: value for key, value in (kwargs or {}).items() if key in ("alpha", "beta")}
        if name in ("mm", "mv", "bmm") and _are_taken(*args[:2]):
            wootz.matmul(*args[:2], out=out, precision=_precision(args[0], "matmul"))
        elif name.rstrip("_") in ("addmm", "addmv", "baddbmm") and _are_taken(*args[:3]):
            wootz.addmm(*args[:3], **scales, out=out, precision=_precision(args[0], "matmul"))
        elif name == "_scaled_mm" and out.dtype in FLOATS:
            _scaled_product(out, *args)
        elif name == "convolution" and _are_taken(*args[:2]):
            out = _in_cudnns_format(out, *args[:2])
            _convolution(out, *args)
        return out


def _restated_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **options: Any,
) -> Any:
    is_fused = query.dim() == key.dim() == 4 and len(query) == len(key) and not dropout_p
    if not (is_fused and _are_taken(query, key, value) and query.shape[3] <= _LARGEST_HEAD):
        return _attention(query, key, value, attn_mask, dropout_p, is_causal, **options)
    if attn_mask is not None:
        attn_mask = attn_mask.to(query.dtype)
    elif is_causal:
        key, value, attn_mask = key[:, :, : query.shape[2]], value[:, :, : query.shape[2]], "causal"
    out = torch.empty_like(query) if query.shape[3] == value.shape[3] else None
    return wootz.scaled_dot_product_attention(
        query, key, value, mask=attn_mask, out=out, precision=_precision(query, "matmul")
    )


@contextmanager
def as_enabled() -> Iterator[None]:
    # On meta tensors, attention would reach the dispatcher as two products and a softmax.
    with (
        patch.object(functional, "scaled_dot_product_attention", _restated_attention),
        _Restating(),
    ):
        yield
