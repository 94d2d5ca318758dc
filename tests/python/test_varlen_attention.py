"""Packed sequences from Python. The C++ tests cover sizes and layouts."""

import random
from functools import partial
from itertools import accumulate, pairwise

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import wootz
from attention_formula import assert_all_near, packed_formula, with_gradients
from beneath import assert_near, scattered
from wootz import varlen_attention

with_lse = partial(varlen_attention, return_lse=True)


def packed(device, queries, keys, spare=0, rng=None, dtype=torch.bfloat16):
    rng = rng or random.Random(0)
    new = partial(scattered, rng, dtype=dtype, device=device, last_is_dense=True)
    q, k, v = (
        new((sum(n) + spare, heads, 64)) for n, heads in ((queries, 4), (keys, 2), (keys, 2))
    )
    for x, lengths in (q, queries), (k, keys), (v, keys):
        x[sum(lengths) :] = torch.nan
    q_offsets, kv_offsets = (
        torch.tensor([0, *accumulate(n)], device=device) for n in (queries, keys)
    )
    return {"q": q, "k": k, "v": v, "q_offsets": q_offsets, "kv_offsets": kv_offsets}


def check(arguments):
    found = with_gradients(with_lse, arguments)
    exact = with_gradients(packed_formula, arguments, torch.float64)
    assert_all_near(found, exact, arguments["q"].dtype)
    return found


def test_random_lengths_and_options(device):
    rng = random.Random(0)
    for _ in range(4 if device == "cuda" else 40):
        count, dtype = rng.choice([1, 2, 7]), rng.choice([torch.float32, torch.bfloat16])
        lengths = (rng.choices([0, 1, 5, 64, 150], k=count) for _ in range(2))
        options = {
            "mask": "causal",
            "window": (30, 2),
            "softcap": 5.0,
            "sinks": torch.randn(4).to(device),
        }
        chosen = {name: x for name, x in options.items() if rng.random() < 0.4}
        check(packed(device, *lengths, rng.choice([1, 9]), rng, dtype) | chosen)


def test_keys_without_queries_get_zeros(device):
    found = check(packed(device, [0, 5, 0], [7, 9, 130]))
    assert not any(found[name][:7].any() or found[name][16:].any() for name in "kv")


def test_rows_past_the_last_offset_get_zeros(device):
    found = check(packed(device, [5, 7], [5, 7], spare=4) | {"kv_offsets": None})
    assert not any(found[name][12:].any() for name in ("output", "q", "k", "v"))


def test_each_sequence_drops_what_a_batch_entry_does(device):
    x = packed(device, [50] * 3, [80] * 3)
    batched = (x[name].unflatten(0, (3, -1)).transpose(1, 2) for name in "qkv")
    expected = wootz.scaled_dot_product_attention(*batched, dropout=0.4, seed=3)
    assert_near(varlen_attention(**x, dropout=0.4, seed=3), expected.transpose(1, 2).flatten(0, 1))


def test_pages(device):
    lengths = [64, 9, 40]
    x = packed(device, [33, 1, 20], lengths)
    table = torch.randperm(12, device=device).view(3, 4)
    pools = x["k"].new_full((2, 12, 2, 16, 64), torch.nan)
    for pages, (begin, end) in zip(table, pairwise(x["kv_offsets"].tolist()), strict=True):
        keys = torch.arange(end - begin, device=device)
        for pool, name in zip(pools, "kv", strict=True):
            pool[pages[keys // 16], :, keys % 16] = x[name][begin:end]
    cache = {"page_table": table, "kv_lengths": torch.tensor(lengths, device=device)}
    found = varlen_attention(x["q"], *pools, x["q_offsets"], mask="causal", **cache)
    assert_near(found, packed_formula(**x | {n: x[n].double() for n in "qkv"}, mask="causal")[0])


@pytest.mark.gpu
def test_a_graph_of_both_passes_sees_new_offsets():
    x = packed("cuda", [100, 200], [100, 200]) | {"kv_offsets": None, "mask": "causal"}
    leaves = [x[name].requires_grad_() for name in "qkv"]

    def step():
        output = varlen_attention(**x)
        return output.detach(), *torch.autograd.grad(output.square().sum(), leaves)

    step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        replayed = step()
    x["q_offsets"][1] = 250
    graph.replay()
    for found, expected in zip(replayed, step(), strict=True):
        assert_near(found, expected)


def test_numpy_arrays():
    x = packed("cpu", [3, 9], [8, 9], dtype=torch.float32)
    found = varlen_attention(**{name: each.numpy() for name, each in x.items()})
    assert_close(torch.from_numpy(found), varlen_attention(**x), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"q_offsets": np.array([0, 7, 5])}, IndexError, r"q_offsets\[2\] is 5, .* use 7 to 12"),
        ({"q_offsets": np.array([-1, 7, 9])}, IndexError, r"q_offsets\[0\] is -1"),
        (
            {"kv_offsets": np.array([0, 7, 13])},
            IndexError,
            r"kv_offsets\[2\] is 13, .*k has 12 rows",
        ),
        ({"kv_offsets": np.array([0, 7])}, ValueError, r"kv_offsets has shape \(2,\)"),
        ({"q_offsets": np.zeros(0, int)}, ValueError, r"must have shape \(B \+ 1,\)"),
        ({"q_offsets": np.zeros(3, np.float32)}, TypeError, "q_offsets has type float32"),
        (
            {"q": np.zeros((1, 12, 2, 8), np.float32)},
            ValueError,
            r"needs 3 axes, \(total_q, Hq, D\)",
        ),
        ({"mask": np.ones((12, 12), bool)}, ValueError, "only a causal mask"),
        ({"kv_lengths": np.array([1, 1])}, ValueError, "kv_lengths needs page_table"),
    ],
)
def test_bad_input_writes_nothing(change, error, words):
    x, out = np.zeros((12, 2, 8), np.float32), np.ones((12, 2, 8), np.float32)
    with pytest.raises(error, match=f"varlen_attention: .*{words}"):
        varlen_attention(
            **{"q": x, "k": x, "v": x, "q_offsets": np.array([0, 5, 9])} | change, out=out
        )
    assert (out == 1).all()
