"""A small call of each operator, beside what it means in float64 NumPy."""

from collections.abc import Callable
from itertools import pairwise, product
from typing import NamedTuple

import ml_dtypes
import numpy as np

import wootz
from reference import ACTIVATIONS

_rng = np.random.default_rng(22)


def reseed():
    """So that a test's data does not depend on which tests ran before."""
    _rng.bit_generator.state = np.random.default_rng(23).bit_generator.state


def normal(*shape):
    return _rng.standard_normal(shape).astype(np.float32)


def integers(*values):
    return np.array(values, np.int32)


class Case(NamedTuple):
    ours: Callable
    exact: Callable
    arrays: dict  # Those of float32 get gradients.


def attention(q, k, v, mask=0.0, sinks=None, causal=False, softcap=None):
    """Returns the result and the lse."""
    k, v = (np.repeat(x, q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    scores = q @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1])
    scores = (scores if softcap is None else softcap * np.tanh(scores / softcap)) + mask
    queries, keys = scores.shape[-2:]
    weights = np.exp(scores) * (np.tri(queries, keys, keys - queries) if causal else 1)
    total = weights.sum(-1) + (0 if sinks is None else np.exp(sinks)[:, None])
    return weights @ v / total[..., None], np.log(total)


def _packed(q, k, v, offsets):
    result = np.zeros_like(q)
    for begin, end in pairwise(offsets):
        parts = (x[begin:end].swapaxes(0, 1) for x in (q, k, v))
        result[begin:end] = attention(*parts, causal=True)[0].swapaxes(0, 1)
    return result


def _merged(first, second, first_lse, second_lse):
    lse = np.logaddexp(first_lse, second_lse)
    shares = [np.exp(x - lse)[..., None] for x in (first_lse, second_lse)]
    return shares[0] * first + shares[1] * second, lse


def _convolved(x, w, stride=1, padding=(0, 0), dilation=1, input_dilation=1, flip=False):
    axes = x.ndim - 2
    spread = np.zeros((len(x), *((n - 1) * input_dilation + 1 for n in x.shape[1:-1]), x.shape[-1]))
    spread[(slice(None), *[slice(None, None, input_dilation)] * axes)] = x
    x = np.pad(spread, [(0, 0), *[padding] * axes, (0, 0)])
    w = np.flip(w, range(1, axes + 1)) if flip else w
    room = [n - (taps - 1) * dilation for n, taps in zip(x.shape[1:-1], w.shape[1:-1], strict=True)]
    total = 0
    for tap in product(*map(range, w.shape[1:-1])):
        at = [slice(t * dilation, t * dilation + n, stride) for t, n in zip(tap, room, strict=True)]
        total = total + x[(slice(None), *at)] @ w[(slice(None), *tap)].T
    return total


def _conv(axes):
    function = getattr(wootz, f"conv{axes}d")
    return Case(
        lambda x, w, bias: function(x, w, 2, 1, bias=bias, activation="relu"),
        lambda x, w, bias: np.maximum(_convolved(x, w, 2, (1, 1)) + bias, 0),
        {"x": normal(2, *[5] * axes, 8), "w": normal(8, *[3] * axes, 8), "bias": normal(8)},
    )


def _conv_transpose(axes):
    function = getattr(wootz, f"conv_transpose{axes}d")
    return Case(
        lambda x, w: function(x, w, 2, 1, output_padding=1),
        lambda x, w: _convolved(x, w, 1, (1, 2), input_dilation=2, flip=True),
        {"x": normal(2, *[3] * axes, 8), "w": normal(8, *[3] * axes, 8)},
    )


def _experts(x, ids, shares, up, down, up_bias=None):
    projections = np.einsum("th,tkih->tki", x, up[ids]) + (0 if up_bias is None else up_bias[ids])
    gates, values = np.split(projections, 2, -1)
    gated = ACTIVATIONS["silu"](gates) * values
    return np.einsum("tk,tki,tkhi->th", shares * (ids >= 0), gated, down[ids])


def _blocks(mask):
    return np.kron(mask, np.ones((32, 32)))


def _four_bits(*shape):
    """Words, scales and biases in groups of 64, and the weights that they stand for."""
    codes = _rng.integers(0, 16, shape, dtype=np.uint32)
    words = (codes.reshape(*shape[:-1], -1, 8) << 4 * np.arange(8, dtype=np.uint32)).sum(-1)
    scales, biases = (normal(*shape[:-1], shape[-1] // 64) / 16 for _ in range(2))
    values = codes * scales.repeat(64, -1).astype(float) + biases.repeat(64, -1)
    return (words.astype(np.uint32), scales, biases), values


def _eight_bits(*shape):
    """Codes, a scale for each row, and the weights that they stand for."""
    codes, scales = normal(*shape).astype(ml_dtypes.float8_e4m3fn), normal(*shape[:-1], 1) / 8
    return codes, scales, codes.astype(float) * scales


PACKED, UNPACKED = _four_bits(3, 32, 64)
CODES, SCALES, DECODED = _eight_bits(3, 32, 32)
_IDS = integers([0, 2], [2, -1], [1, 0], [2, 1], [0, 1])
_PAGES = integers([3, 0], [1, 2])
_ROUTED = {"x": normal(5, 32), "ids": _IDS, "shares": normal(5, 2), "down": normal(3, 32, 16) / 4}


def _heads():
    return {"q": normal(2, 4, 5, 16), "k": normal(2, 2, 7, 16), "v": normal(2, 2, 7, 16)}


def _from_pages(pool):
    return np.concatenate([pool[_PAGES[:, 0]], pool[_PAGES[:, 1]]], 2)


CASES = {
    "matmul": Case(wootz.matmul, np.matmul, {"a": normal(3, 5, 8), "b": normal(8, 6)}),
    "vector": Case(wootz.matmul, np.matmul, {"a": normal(5, 8), "b": normal(8)}),
    "addmm": Case(
        lambda c, a, b: wootz.addmm(c, a, b.T, 0.5, 2, activation="gelu"),
        lambda c, a, b: ACTIVATIONS["gelu"](0.5 * a @ b.T + 2 * c),
        {"c": normal(6), "a": normal(8), "b": normal(6, 8)},
    ),
    "gather_mm": Case(
        lambda x, w, c, ids: wootz.gather_mm(
            x[:, None, None], w.mT, rhs_indices=ids, c=c, c_indices=ids, activation="silu"
        ),
        lambda x, w, c, ids: (
            ACTIVATIONS["silu"](x[:, None, None] @ w[ids].swapaxes(-1, -2) + c[ids])
            * (ids >= 0)[..., None, None]
        ),
        {"x": normal(5, 8), "w": normal(3, 16, 8), "c": normal(3, 1, 16), "ids": _IDS},
    ),
    "both gathered": Case(
        wootz.gather_mm,
        lambda a, b, lhs, rhs: a[lhs] @ b[rhs],
        {"a": normal(2, 70, 8), "b": normal(3, 8, 2), "lhs": integers(1, 0, 1), "rhs": integers(2)},
    ),
    "segmented_mm": Case(
        wootz.segmented_mm,
        lambda a, b, segments: np.stack([a[:, i:j] @ b[i:j] for i, j in segments]),
        {"a": normal(4, 12), "b": normal(12, 8), "segments": integers([0, 5], [3, 11], [6, 6])},
    ),
    "block_masked_mm": Case(
        lambda a, b, out, lhs: wootz.block_masked_mm(a, b, 32, out, lhs),
        lambda a, b, out, lhs: _blocks(out) * ((_blocks(lhs) * a) @ b),
        {"a": normal(64, 64), "b": normal(64, 32), "out": normal(2, 1), "lhs": np.tri(2) > 0},
    ),
    **{f"conv{axes}d": _conv(axes) for axes in (1, 2, 3)},
    **{f"conv_transpose{axes}d": _conv_transpose(axes) for axes in (1, 2, 3)},
    "conv_general": Case(
        lambda x, w: wootz.conv_general(x, w, 1, ([2], [1]), 2, flip=True, activation="silu"),
        lambda x, w: ACTIVATIONS["silu"](_convolved(x, w, 1, (2, 1), 2, flip=True)),
        {"x": normal(2, 9, 8), "w": normal(8, 3, 8) / 4},
    ),
    "attention": Case(
        lambda q, k, v, mask, sinks: wootz.scaled_dot_product_attention(
            q, k, v, mask=mask, sinks=sinks, window=(None, 0), softcap=3, return_lse=True
        ),
        lambda *arrays: attention(*arrays, causal=True, softcap=3),
        _heads() | {"mask": normal(5, 7), "sinks": normal(4)},
    ),
    "causal": Case(
        lambda q, k, v: wootz.scaled_dot_product_attention(q, k, v, mask="causal"),
        lambda q, k, v: attention(q, k, v, causal=True)[0],
        _heads(),
    ),
    "masked": Case(
        lambda q, k, v, mask: wootz.scaled_dot_product_attention(q, k, v, mask=mask),
        lambda *arrays: attention(*arrays)[0],
        _heads() | {"mask": normal(2, 1, 5, 7)},
    ),
    "varlen_attention": Case(
        lambda q, k, v, offsets: wootz.varlen_attention(q, k, v, offsets, mask="causal"),
        _packed,
        {name: normal(12, 2, 16) for name in "qkv"} | {"offsets": integers(0, 4, 4, 11)},
    ),
    "merge_attention": Case(
        lambda *x: wootz.merge_attention(x[:2], x[2:]),
        _merged,
        {name: normal(1, 2, 3, 8) for name in "ab"} | {name: normal(1, 2, 3) for name in "cd"},
    ),
    "quantized_matmul": Case(
        lambda x, c: wootz.quantized_matmul(x, *(each[0] for each in PACKED), c=c),
        lambda x, c: x @ UNPACKED[0].T + c,
        {"x": normal(5, 64), "c": normal(32)},
    ),
    "gather_qmm": Case(
        lambda x, ids: wootz.gather_qmm(x, *PACKED, rhs_indices=ids, activation="gelu_tanh"),
        lambda x, ids: ACTIVATIONS["gelu_tanh"](x @ UNPACKED[ids].swapaxes(-1, -2)),
        {"x": normal(4, 1, 64), "ids": integers(2, 0, 1, 2)},
    ),
    "scaled_mm": Case(
        lambda x: wootz.scaled_mm(x, CODES[0].T, None, SCALES[0].T),
        lambda x: x @ DECODED[0].T,
        {"x": normal(5, 32)},
    ),
    "expert_layer": Case(
        lambda x, ids, shares, down, up, bias: wootz.expert_layer(
            x, ids, shares, up.mT, down, up_bias=bias
        ),
        lambda x, ids, shares, down, up, bias: _experts(
            x, ids, shares, up.swapaxes(1, 2), down, bias
        ),
        _ROUTED | {"up": normal(3, 32, 32) / 4, "bias": normal(3, 32)},
    ),
    "8-bit experts": Case(
        lambda x, ids, shares, down: wootz.expert_layer(
            x, ids, shares, CODES, down, up_scales=SCALES
        ),
        lambda x, ids, shares, down: _experts(x, ids, shares, DECODED, down),
        _ROUTED,
    ),
}

# It has no gradient.
PAGED = Case(
    lambda q, k, v, pages, lengths: wootz.scaled_dot_product_attention(
        q, k, v, page_table=pages, kv_lengths=lengths
    ),
    lambda q, k, v, pages, lengths: attention(
        q,
        _from_pages(k),
        _from_pages(v),
        np.where(np.arange(32) < lengths[:, None, None, None], 0, -np.inf),
    )[0],
    {"q": normal(2, 4, 1, 16), "k": normal(4, 2, 16, 16), "v": normal(4, 2, 16, 16)}
    | {"pages": _PAGES, "lengths": integers(20, 9)},
)
