"""The products of layers whose weights are 8-bit floats."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

import wootz
from wootz._declaration import Block
from wootz._invariance import is_batch_invariant
from wootz._scaled_mm import SCALE_BLOCK
from wootz._torch.eager import autocast

# Up to this many rows for each matrix, reading the weights takes longer than multiplying them.
FEW_ROWS = 32


class Fp8Format(NamedTuple):
    block: Block = (SCALE_BLOCK, SCALE_BLOCK)  # Along N and K.
    quantizes_activations: bool | None = None  # None is where that is faster.

    @property
    def has_row_scales(self) -> bool:
        return self.block[0] == 1

    def __str__(self) -> str:
        rows, columns = self.block
        return f"fp8 in blocks of {rows or 'N'} x {columns or 'K'}"


def decode(codes: Tensor, scales: Tensor, block: Block) -> Tensor:
    for axis, size in zip((-2, -1), block, strict=True):
        if size == SCALE_BLOCK:
            scales = scales.repeat_interleave(size, axis).narrow(axis, 0, codes.shape[axis])
    return codes.view(torch.float8_e4m3fn).float() * scales


def product(
    x: Tensor, held: dict[str, Any], format: Fp8Format, bias: Tensor | None, ids: Any = None
) -> Any:
    """`x @ W[ids].T + bias[ids]`. The codes are held as uint8, so that nothing casts them."""
    codes, x_scales, dtype = held["weight"], None, None
    if quantizes(x, codes, format, ids):
        x = autocast(x)
        dtype = x.dtype
        x, x_scales = wootz.quantize_fp8(x, (1, format.block[1]))
    return wootz.scaled_mm(
        x,
        codes.view(torch.float8_e4m3fn).mT,
        x_scales,
        held["scales"].mT,
        rhs_indices=ids,
        c=bias,
        c_indices=None if bias is None else ids,
        out_dtype=dtype,
    )


def quantizes(x: Tensor, codes: Tensor, format: Fp8Format, ids: Tensor | None) -> bool:
    if x.dim() == 1 or (x.requires_grad and torch.is_grad_enabled()):
        return False
    if format.quantizes_activations is not None:
        return format.quantizes_activations
    if is_batch_invariant():
        return False
    if ids is None:
        return not x.is_cpu and x.numel() > FEW_ROWS * x.shape[-1]
    return not x.is_cpu and ids.numel() > FEW_ROWS * len(codes)
