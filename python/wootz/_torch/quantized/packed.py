"""Quantized matrices on their way between a file and a layer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

import wootz
from wootz._torch.quantized.fp8 import Fp8Format, decode


class Format(NamedTuple):
    """In the order of the operators' arguments."""

    group_size: int
    bits: int
    mode: Any = "affine"

    def __str__(self) -> str:
        return f"{self.mode} with {self.bits} bits in groups of {self.group_size}"


@dataclass(frozen=True)
class Packed:
    """`(..., N, K)` weights in Wootz's layout."""

    format: Format | Fp8Format
    weight: Tensor  # int32, since PyTorch cannot index uint32. In fp8 it is uint8.
    scales: Tensor
    biases: Tensor | None = None
    global_scale: Tensor | None = None  # One for each matrix.
    order: Tensor | None = None  # (..., K): the input that each stored column multiplies.

    @staticmethod
    def of(values: Tensor, format: Format | Fp8Format) -> "Packed":
        if isinstance(format, Fp8Format):
            codes, scales = wootz.quantize_fp8(values.detach(), format.block)
            return Packed(format, codes.view(torch.uint8), scales)
        words, *others = wootz.quantize(values.detach(), *format)
        return Packed(format, words.view(torch.int32), *others)

    @property
    def tensors(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "format"}

    @property
    def row_tensors(self) -> dict[str, Tensor]:
        """Those with an axis of N."""
        tensors = {"weight": self.weight, "scales": self.scales, "biases": self.biases}
        return {name: x for name, x in tensors.items() if x is not None}

    def values(self, dtype: torch.dtype) -> Tensor:
        if isinstance(self.format, Fp8Format):
            return decode(self.weight, self.scales, self.format.block).to(dtype)
        values: Tensor = wootz.dequantize(
            self.weight, self.scales, self.biases, *self.format, self.global_scale, dtype
        )
        if self.order is None:
            return values
        return values.take_along_dim(self.order.argsort().unsqueeze(-2), -1)


def stack(matrices: Sequence[Packed]) -> Packed:
    """They share a format."""
    first = matrices[0]
    if isinstance(first.format, Format) and any(each.order is not None for each in matrices):
        kept = torch.arange(first.scales.shape[-1] * first.format.group_size)
        matrices = [replace(x, order=kept) if x.order is None else x for x in matrices]
    names = [name for name, x in matrices[0].tensors.items() if x is not None]
    stacked: dict[str, Any] = {n: torch.stack([x.tensors[n] for x in matrices]) for n in names}
    return replace(first, **stacked)


def _can_join(parts: Sequence[Packed], interleaves: bool) -> bool:
    """Whether one product can multiply by the rows of them all."""

    def same(a: Tensor | None, b: Tensor | None) -> bool:
        return a is b if a is None or b is None else torch.equal(a, b)

    first = parts[0]
    if isinstance(first.format, Fp8Format) and not first.format.has_row_scales:
        rows = first.format.block[0]
        are_whole_blocks = rows is not None and first.weight.shape[-2] % rows == 0
        if interleaves or not are_whole_blocks:
            return False
    return all(
        x.format == first.format
        and same(x.global_scale, first.global_scale)
        and same(x.order, first.order)
        for x in parts
    )


def fuse(parts: list[Packed], interleaves: bool) -> list[Packed]:
    """Joins their rows, if they can be joined."""
    if len(parts) == 1 or not _can_join(parts, interleaves):
        return parts
    whole: dict[str, Any] = {
        name: joined([x.row_tensors[name] for x in parts], -2, interleaves)
        for name in parts[0].row_tensors
    }
    return [replace(parts[0], **whole)]


def joined(parts: Sequence[Tensor], axis: int, interleaves: bool) -> Tensor:
    """Along a negative axis: one part after the other, or one element of each in turn."""
    if len(parts) == 1:
        return parts[0]
    if interleaves:
        return torch.stack(list(parts), axis).flatten(axis - 1, axis)
    return torch.cat(list(parts), axis)


def halves(x: Tensor, axis: int, interleaves: bool) -> tuple[Tensor, ...]:
    """The inverse of `joined`, for two parts."""
    return x.unflatten(axis, (-1, 2)).unbind(axis) if interleaves else x.chunk(2, axis)
