"""Attention's gradients and dropout, beside float64 autograd. The C++ tests cover sizes."""

import random
from functools import partial

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import wootz
import wootz.torch
from attention_formula import assert_all_near, formula, with_gradients
from beneath import scattered
from wootz import scaled_dot_product_attention as attention

with_lse = partial(attention, return_lse=True)


def operands(device, queries=40, keys=70, size=64, dtype=torch.bfloat16):
    shapes = {"q": (2, 4, queries, size), "k": (2, 2, keys, size), "v": (2, 2, keys, size)}
    return {name: torch.randn(shape).to(device, dtype) for name, shape in shapes.items()}


def check(arguments, function=with_lse, exact=formula):
    expected = with_gradients(exact, arguments, torch.float64)
    assert_all_near(with_gradients(function, arguments), expected, arguments["q"].dtype)


def draw(rng, device):
    dtype = rng.choice([torch.float32, torch.float16, torch.bfloat16])
    batch, heads, queries, keys = (
        rng.choice([1, 2]),
        rng.choice([1, 3]),
        *rng.choices([1, 33, 140], k=2),
    )
    depth, value_depth = rng.choice([(64, 64), (24, 40), (128, 128)])
    new = partial(scattered, rng, dtype=dtype, device=device, last_is_dense=rng.random() < 0.8)
    scores = batch, 2 * heads, queries, keys
    arguments = {
        "q": new((*scores[:3], depth)),
        "k": new((batch, 2, keys, depth)),
        "v": new((batch, 2, keys, value_depth)),
    }
    mask = new([rng.choice([1, extent]) for extent in scores])
    options = {
        "mask": rng.choice(["causal", mask, mask > -0.5]),
        "sinks": new((2 * heads,)),
        "window": (rng.choice([None, 20]), rng.choice([None, 3])),
        "softcap": 4.0,
        "scale": 0.2,
        "kv_lengths": torch.tensor(rng.choices(range(keys + 1), k=batch), device=device),
        "deterministic": True,
    }
    return arguments | {name: x for name, x in options.items() if rng.random() < 0.35}


def test_random_shapes_strides_and_options(device):
    rng = random.Random(0)
    for _ in range(5 if device == "cuda" else 80):
        check(draw(rng, device), exact=lambda deterministic=None, **rest: formula(**rest))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_the_error_is_at_most_twice_pytorchs(device, dtype):
    x = operands(device, 300, 300, dtype=dtype)

    def stock(q, k, v):
        attend = torch.nn.functional.scaled_dot_product_attention
        return attend(q, k, v, is_causal=True, enable_gqa=True), None

    exact = with_gradients(partial(formula, mask="causal"), x, torch.float64, through_lse=False)
    ours, theirs = (
        with_gradients(f, x, through_lse=False) for f in (partial(with_lse, mask="causal"), stock)
    )
    for name in "qkv":
        assert (ours[name] - exact[name]).norm() <= 2 * (theirs[name] - exact[name]).norm()


def test_what_meets_nothing_gets_exact_zeros(device):
    mask = torch.ones(40, 70, dtype=torch.bool, device=device)
    mask[7] = mask[:, 9] = False
    found = with_gradients(with_lse, operands(device) | {"mask": mask})
    assert not any(x.any() for x in (found["q"][:, :, 7], found["k"][:, :, 9], found["v"][:, :, 9]))
    assert found["q"].isfinite().all()


def test_the_results_gradient_may_have_any_strides(device):
    x = {name: each.requires_grad_() for name, each in operands(device).items()}
    output = attention(**x, deterministic=True)
    for g in torch.randn_like(output.mT.contiguous()).mT, output.new_ones(()).expand(output.shape):
        strided, plain = (
            torch.autograd.grad(output, list(x.values()), y, retain_graph=True)
            for y in (g, g.contiguous())
        )
        assert_close(strided, plain, rtol=0, atol=0)


def test_one_operand_or_only_the_lse(device):
    x = operands(device)
    exact = x["k"].double().requires_grad_()
    formula(x["q"].double(), exact, x["v"].double())[1].sum().backward()
    x["k"].requires_grad_()
    with_lse(**x)[1].sum().backward()
    assert_all_near({"k": x["k"].grad}, {"k": exact.grad}, torch.bfloat16)


def merged(q, k, v, sinks):
    cuts = [(slice(0, 32), sinks), (slice(0, 0), None), (slice(32, None), None)]
    parts = [with_lse(q, k[:, :, keys], v[:, :, keys], sinks=logits) for keys, logits in cuts]
    return wootz.merge_attention(*zip(*parts, strict=True))


def test_gradients_pass_through_merged_parts(device):
    check(operands(device) | {"sinks": torch.randn(4, device=device)}, merged)


def test_compiled_calls_get_the_same_gradients():
    def compiled(function):
        torch.compiler.reset()
        return torch.compile(function, fullgraph=True, backend="aot_eager")

    x = operands("cpu") | {"sinks": torch.randn(4)}
    check(x, compiled(merged))
    dropping = x | {"mask": torch.randn(4, 1, 70), "dropout": 0.3, "seed": 2**64 - 3}
    plain = partial(with_gradients, arguments=dropping, through_lse=False)

    def without_lse(**arguments):
        return attention(**arguments), None

    assert_close(plain(compiled(without_lse)), plain(without_lse), rtol=0, atol=0)


def test_the_operator_itself_has_gradients_without_its_lse():
    x = operands("cpu")
    found = with_gradients(torch.ops.wootz.scaled_dot_product_attention, x, through_lse=False)
    expected = with_gradients(with_lse, x, through_lse=False)
    assert all(torch.equal(found[name], expected[name]) for name in "qkv")


def test_what_has_no_gradient_says_so():
    x = operands("cpu", keys=16)
    x["q"].requires_grad_()
    pages = {"kv_lengths": torch.tensor([16, 5]), "page_table": torch.tensor([[1], [0]])}
    with pytest.raises(NotImplementedError, match="paged cache has no backward pass"):
        attention(**x, **pages).sum().backward()
    (first,) = torch.autograd.grad(attention(**x).sum(), x["q"], create_graph=True)
    with pytest.raises(NotImplementedError, match="no gradients of their own"):
        first.sum().backward()


@pytest.mark.gpu
def test_deterministic_follows_pytorchs_setting():
    x = operands("cuda", 256, 4096)
    torch.use_deterministic_algorithms(True)
    try:
        first, second = (with_gradients(with_lse, x) for _ in range(2))
    finally:
        torch.use_deterministic_algorithms(False)
    assert_close(first, second, rtol=0, atol=0)


def kept_by(device, shape, **options):
    """With equal scores and the identity for values, the result shows what dropout kept."""
    *batch, queries, keys = shape
    q = torch.zeros(*batch, queries, 64, dtype=torch.bfloat16, device=device)
    v = torch.eye(keys).to(q).expand(*batch, keys, keys)
    return attention(q, q.new_zeros(*batch, keys, 64), v, **options) != 0


def test_both_passes_drop_the_same_probabilities(device):
    options = {"dropout": 0.5, "seed": 7}
    kept = kept_by(device, (2, 4, 96, 96), **options)
    assert torch.equal(kept.cpu(), kept_by("cpu", (2, 4, 96, 96), **options))
    x = operands(device, 96, 96) | {"mask": "causal"}
    check(x, partial(with_lse, **options), partial(formula, kept=2 * kept))


def test_dropped_entries_are_independent():
    def signs(seed):
        return kept_by("cpu", (2, 4, 512, 256), dropout=0.25, seed=seed).double() - 0.75

    x = signs(0)
    noise = 5 * 0.1875 / (x.numel() / 2) ** 0.5
    assert abs(x.mean()) < 2 * noise
    others = [signs(1), *(x.roll(shift, axis) for axis in range(4) for shift in (1, 3))]
    assert max(abs((x * y).mean()) for y in [*others, x.roll((1, -1), (2, 3))]) < noise


@pytest.mark.gpu
def test_heads_that_lie_2_to_the_32_scores_apart_differ():
    q = torch.randn(1, 1, 65536, 64, device="cuda").bfloat16().expand(1, 2, -1, -1)
    output = attention(q, q, q, dropout=0.5, seed=1, scale=0.01)
    assert (output[0, 0] != output[0, 1]).any(-1).all()


def test_seeds(device):
    x = operands(device) | {"dropout": 0.5}
    assert torch.equal(
        attention(**x, seed=-9), attention(**x, seed=torch.tensor([-9], device=device))
    )
    assert not torch.equal(attention(**x), attention(**x))
    x["q"].requires_grad_()
    found = []
    # A checkpoint restores the generators of its positional arguments' devices.
    for call in attention, partial(checkpoint, attention, use_reentrant=False):
        torch.manual_seed(3)
        output = call(x["q"], x["k"], x["v"], dropout=0.5, deterministic=True)
        found.append(torch.autograd.grad(output.sum(), x["q"]))
    assert_close(*found, rtol=0, atol=0)


@pytest.mark.gpu
def test_a_graph_draws_a_new_seed_at_each_replay():
    x = operands("cuda") | {"dropout": 0.5}
    attention(**x)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        output = attention(**x)
    first, second = (graph.replay() or output.clone() for _ in range(2))
    assert not torch.equal(first, second)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"dropout": 1}, ValueError, "dropout is 1.0+; it must be at least 0 and below 1"),
        ({"dropout": -0.1, "seed": 1}, ValueError, "dropout is -0.1"),
        ({"dropout": float("nan"), "seed": 1}, ValueError, "dropout is nan"),
        ({"dropout": "0.1"}, TypeError, "dropout is '0.1'; pass a Python float"),
        ({"dropout": 0.1}, ValueError, "dropout needs a seed"),
        ({"seed": 2**64}, ValueError, "seed is .*; it must fit in 64 bits"),
        ({"seed": np.zeros(1, np.int32)}, TypeError, "seed has type int32; cast it to int64"),
        ({"seed": np.zeros(2, np.int64)}, ValueError, "seed has shape .*one element"),
        ({"deterministic": 1}, TypeError, "deterministic is 1; pass True or False"),
    ],
)
def test_bad_options(options, error, words):
    x = np.zeros((1, 1, 2, 8), np.float32)
    with pytest.raises(error, match=words):
        attention(x, x, x, **options)
