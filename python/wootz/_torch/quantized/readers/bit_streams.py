"""Rows of codes as little-endian bit streams. Eight codes fill as many bytes as one has bits."""

import torch
from torch import Tensor
from torch.nn.functional import pad


def unpack(words: Tensor, bits: int, count: int) -> Tensor:
    """The first `count` codes of each row, as uint8."""
    data = words.contiguous().flatten().view(torch.uint8).view(*words.shape[:-1], -1)
    data = pad(data, (0, -data.shape[-1] % bits)).unflatten(-1, (-1, bits))
    codes: Tensor = data.new_empty(*data.shape[:-1], 8)
    for position in range(8):
        byte, shift = divmod(position * bits, 8)
        code = data[..., byte] >> shift
        if shift + bits > 8:
            code |= data[..., byte + 1] << (8 - shift)
        codes[..., position] = code & (2**bits - 1)
    return codes.flatten(-2)[..., :count]


def pack(codes: Tensor, bits: int) -> Tensor:
    """Each row must fill whole words."""
    codes = codes.unflatten(-1, (-1, 8))
    data = codes.new_zeros(*codes.shape[:-1], bits)
    for position in range(8):
        byte, shift = divmod(position * bits, 8)
        data[..., byte] |= codes[..., position] << shift
        if shift + bits > 8:
            data[..., byte + 1] |= codes[..., position] >> (8 - shift)
    return data.flatten(-2).view(torch.int32)
