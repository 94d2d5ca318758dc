"""Under `batch_invariant`, a token has the same bits in any batch."""

import os
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import accumulate

import pytest
import torch
from torch.nn import functional

import wootz
import wootz.torch
from wootz import scaled_dot_product_attention as attention

DTYPES = pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
N, K, EXPERTS = 264, 1280, 6


def dense(new, layout=lambda w: w.T):
    w, bias = layout(new(N, K)), new(N)
    return lambda x, ids: wootz.addmm(bias, x, w, alpha=0.3, beta=0.7, activation="gelu", **EXACT)


def dense_along_n(new):
    return dense(new, lambda w: w.T.contiguous())


def gathered(new):
    w = new(EXPERTS, N, K).mT
    return lambda x, ids: wootz.gather_mm(x[:, None, None], w, rhs_indices=ids, **EXACT)


def quantized(new, mode="affine"):
    weights = wootz.quantize(new(N, K), mode=mode)
    return lambda x, ids: wootz.quantized_matmul(x, *weights, mode=mode, **EXACT)


def quantized_mxfp4(new):
    return quantized(new, "mxfp4")


def gathered_quantized(new):
    weights = wootz.quantize(new(EXPERTS, N, K))
    return lambda x, ids: wootz.gather_qmm(x[:, None, None], *weights, rhs_indices=ids, **EXACT)


def scaled(new):
    codes, scales = wootz.quantize_fp8(new(N, K), (128, 128))

    def multiply(x, ids):
        a, a_scales = wootz.quantize_fp8(x)
        return wootz.scaled_mm(a, codes.T, a_scales, scales.T, **EXACT)

    return multiply


def gathered_scaled(new):
    codes, scales = wootz.quantize_fp8(new(EXPERTS, N, K), (128, 128))

    def multiply(x, ids):
        a, a_scales = wootz.quantize_fp8(x[:, None, None])
        return wootz.scaled_mm(a, codes.mT, a_scales, scales.mT, rhs_indices=ids, **EXACT)

    return multiply


def scaled_weights(new):
    codes, scales = wootz.quantize_fp8(new(N, K), (128, 128))
    return lambda x, ids: wootz.scaled_mm(x, codes.T, None, scales.T, **EXACT)


def experts(new):
    up, down = new(EXPERTS, 256, K) / 32, new(EXPERTS, N, 128)
    return lambda x, ids: wootz.expert_layer(x, ids, x[:, :2], up, down)


def enabled_linear(new):
    w, bias = new(N, K), new(N)

    def linear(x, ids):
        with wootz.torch.enable():
            return functional.linear(x, w, bias)

    return linear


EXACT = {"out_dtype": "float32"}  # Rounding to 16 bits would hide most differences.
LAYERS = [
    dense,
    dense_along_n,
    gathered,
    quantized,
    quantized_mxfp4,
    gathered_quantized,
    scaled,
    gathered_scaled,
    scaled_weights,
    experts,
    enabled_linear,
]


def random_batches(tokens):
    draw = random.Random(0)
    counts = 1, 2, draw.randint(3, 16), draw.randint(17, 64), draw.randint(65, 200)
    return [draw.sample(range(tokens), count) for count in counts]


@DTYPES
@pytest.mark.parametrize("layer", LAYERS)
def test_rows_of_products(device, dtype, layer):
    def new(*shape):
        return torch.randn(shape, device=device).to(dtype)

    tokens = 300 if device == "cpu" else 3000
    call, x = layer(new), new(tokens, K)
    ids = torch.randint(EXPERTS, (tokens, 2), device=device)
    x[-1, 0] = torch.nan
    usual = call(x, ids)
    with wootz.batch_invariant():
        whole = call(x, ids)
        for rows in random_batches(tokens - 1):
            assert torch.equal(call(x[rows], ids[rows]), whole[rows]), len(rows)
        assert torch.equal(call(x[-2:-1], ids[-2:-1]), whole[-2:-1])
    assert (whole - usual)[:-1].abs().max() < 0.02 * usual[:-1].abs().max()


def test_rows_do_differ_without_it(device):
    x, w = torch.randn(300, 8192, device=device), torch.randn(64, 8192, device=device)
    assert not torch.equal(wootz.matmul(x[:1], w.T), wootz.matmul(x, w.T)[:1])


def shuffled_pages(sequences, size):
    """Of `(Hkv, L, D)` caches: the pool, and its table."""
    padded = [functional.pad(x.float(), (0, 0, 0, -x.shape[1] % size)) for x in sequences]
    pages = [x.unflatten(1, (-1, size)).transpose(0, 1) for x in padded]
    order = torch.randperm(sum(map(len, pages)), generator=torch.Generator().manual_seed(size))
    rows = order.argsort().split([len(x) for x in pages])
    table = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
    return torch.cat(pages)[order].to(sequences[0].dtype), table.to(sequences[0].device)


def attend_packed(requests, page_size, latent=None, **options):
    """Each request is `(Hq, Lq, D)` queries, and their keys and values."""
    queries, keys, values = zip(*requests, strict=True)

    def offsets(arrays):
        return torch.tensor([0, *accumulate(x.shape[1] for x in arrays)], device=arrays[0].device)

    def packed(arrays):
        return torch.cat(arrays, 1).transpose(0, 1).contiguous()

    if page_size is None:
        k, v, options["kv_offsets"] = packed(keys), packed(values), offsets(keys)
    else:
        (k, table), (v, _) = shuffled_pages(keys, page_size), shuffled_pages(values, page_size)
        options |= {"page_table": table, "kv_lengths": offsets(keys).diff()}
    v = k[..., :latent] if latent else v
    result = wootz.varlen_attention(packed(queries), k, v, offsets(queries), **options, **EXACT)
    return [x.transpose(0, 1) for x in result.split([q.shape[1] for q in queries])]


CACHES = {
    "plain": (torch.bfloat16, torch.bfloat16, 128, {}),
    "float32": (torch.float32, torch.float32, 40, {}),
    "window": (torch.float16, torch.float16, 64, {"window": (150, 0), "softcap": 20.0}),
    "8-bit": (torch.bfloat16, torch.float8_e4m3fn, 64, {"k_scale": 0.7, "v_scale": 1.3}),
    "latent": (torch.bfloat16, torch.bfloat16, 576, {}),
}


@pytest.mark.parametrize("kind", CACHES)
def test_a_query_is_the_same_decoded_prefilled_packed_and_paged(device, kind):
    dtype, cache_dtype, depth, options = CACHES[kind]
    options = {"mask": "causal", "sinks": torch.randn(6, device=device), **options}
    latent, length, draw = 512 if kind == "latent" else None, 700, random.Random(1)
    q = torch.randn(6, length, depth, device=device).to(dtype)
    k, v = torch.randn(2, 2, length, depth, device=device).to(cache_dtype)

    def request(first, end):
        return q[:, first:end], k[:, :end], v[:, :end]

    def attend_alone(q, k, v):
        k = k[None]
        return attention(q[None], k, k[..., :latent] if latent else v[None], **options, **EXACT)[0]

    with wootz.batch_invariant():
        whole = attend_alone(*request(0, length))
        for page_size in None, 1, 16, 48:
            ends = [draw.randint(1, length) for _ in range(draw.randint(1, 4))]
            spans = [(max(end - draw.choice([1, 1, 5, 90, 300]), 0), end) for end in ends]
            requests = [request(*span) for span in spans]
            results = attend_packed(requests, page_size, latent, **options)
            for (first, end), result in zip(spans, results, strict=True):
                assert torch.equal(result, whole[:, first:end]), (page_size, first, end)
            assert torch.equal(attend_alone(*requests[0]), results[0])


def test_a_neighbour_does_not_change_the_split(device):
    def request(queries, keys):
        shapes = (8, queries, 64), (2, keys, 64), (2, keys, 64)
        return [torch.randn(shape, device=device).bfloat16() for shape in shapes]

    own, attend = request(1, 3000), partial(attend_packed, page_size=16, mask="causal")
    with wootz.batch_invariant():
        (alone,) = attend([own])
        for tokens in 1, 9, 65, 300:
            assert torch.equal(attend([request(tokens, tokens), own])[1], alone)


def test_attention_under_enable(device):
    q, k, v = torch.randn(3, 3, 4, 300, 64, device=device).bfloat16()
    with wootz.torch.enable(), wootz.batch_invariant():
        whole = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        for end in 1, 70, 300:
            cache = k[1:2, :, :end], v[1:2, :, :end]
            last = functional.scaled_dot_product_attention(q[1:2, :, end - 1 : end], *cache)
            assert torch.equal(last, whole[1:2, :, end - 1 : end])


def test_it_covers_one_thread_until_its_block_ends():
    x, w = torch.randn(40, 8192), torch.randn(64, 8192)

    def is_invariant():
        return torch.equal(wootz.matmul(x[:1], w.T), wootz.matmul(x, w.T)[:1])

    with wootz.batch_invariant(), ThreadPoolExecutor(1) as other:
        with pytest.raises(ValueError, match="matmul"), wootz.batch_invariant():
            wootz.matmul(x, w)
        assert is_invariant()
        assert not other.submit(is_invariant).result()
    assert not is_invariant()


@pytest.mark.parametrize(
    ("value", "printed"), [("1", "True"), ("0", "False"), ("yes", "'yes': use 1 or 0")]
)
def test_the_environment_sets_it_for_a_process(value, printed):
    program = """
import numpy as np, wootz
x = np.random.default_rng(0).standard_normal((64, 8192), np.float32)
print((wootz.matmul(x[:1], x.T) == wootz.matmul(x, x.T)[:1]).all())
"""
    environment = os.environ | {"WOOTZ_BATCH_INVARIANT": value}
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True)
    assert printed in (done.stdout + done.stderr).decode()
