"""Weights of the form `(code - zero) * scale`, restated as affine ones with the same values."""

import torch
from torch import Tensor

from wootz._quantized import MODES
from wootz._torch.quantized.packed import Format, Packed
from wootz._torch.quantized.readers.bit_streams import pack, unpack
from wootz._torch.quantized.readers.reader import Layer, require_whole_groups


def group_count(inputs: int, group_size: int) -> int:
    return 1 if group_size == -1 else -(-inputs // group_size)


def take_groups(layer: Layer, suffix: str, inputs: int, group_size: int) -> Tensor:
    """The group of each input. A file lists them if it was quantized in another order."""
    require_whole_groups(layer, inputs, 32)
    if not layer.has(suffix):
        return torch.arange(inputs) // (inputs if group_size == -1 else group_size)
    groups = layer.take(suffix, (inputs,), torch.int32, torch.int64).long()
    count = group_count(inputs, group_size)
    if groups.min() < 0 or groups.max() >= count:
        raise ValueError(f"{layer.prefix}{suffix} names a group outside 0 to {count - 1}")
    if (groups.bincount() % 32).any():
        raise ValueError(f"{layer.prefix}{suffix} has a group whose size is no multiple of 32")
    return groups


def as_affine(words: Tensor, bits: int, scales: Tensor, zeros: Tensor, groups: Tensor) -> Packed:
    """`words` is `(N, K * bits / 32)`, and `scales` and `zeros` broadcast to `(N, G)`."""
    inputs, (sorted_groups, order) = len(groups), groups.sort(stable=True)
    is_in_order = torch.equal(groups, sorted_groups)
    if not is_in_order:
        words = pack(unpack(words, bits, inputs).index_select(1, order), bits)
    # A longer group is cut into several, which repeat its scale.
    size = max(
        size
        for size in MODES["affine"].group_sizes
        if inputs % size == 0
        and torch.equal(sorted_groups[::size], sorted_groups[size - 1 :: size])
    )
    biases = -zeros.float() * scales.float()
    if torch.equal(biases.to(scales.dtype).float(), biases):  # As for symmetric weights.
        biases = biases.to(scales.dtype)
    scales, biases = (
        x.expand(len(words), -1).index_select(1, sorted_groups[::size]) for x in (scales, biases)
    )
    return Packed(
        Format(size, bits), words.contiguous(), scales, biases, order=None if is_in_order else order
    )
