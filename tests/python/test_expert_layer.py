"""`expert_layer` and its gradients, against float64 autograd."""

import re
from functools import partial

import numpy as np
import pytest
import torch
from torch.nn import functional

import wootz
from beneath import assert_near
from fp8_reference import decoded

GPT_OSS = {"gate": "interleaved", "limit": 7.0, "sharpness": 1.702, "value_offset": 1.0}
ACTIVATIONS = {"silu": functional.silu, "relu": functional.relu, "gelu": functional.gelu}


def formula(x, ids, shares, up, down, up_bias=None, down_bias=None, **options):
    gate, limit = options.get("gate", "halves"), options.get("limit", float("inf"))
    sharpness = options.get("sharpness", 1)
    z = torch.einsum("th,tjnh->tjn", x, up[ids]) + (0 if up_bias is None else up_bias[ids])
    gates, values = {"halves": z.chunk(2, -1), "interleaved": (z[..., ::2], z[..., 1::2])}.get(
        gate, (z, z)
    )
    gated = (
        ACTIVATIONS[options.get("activation", "silu")](sharpness * gates.clamp(max=limit))
        / sharpness
    )
    if gate is not None:
        gated = gated * (values.clamp(-limit, limit) + options.get("value_offset", 0))
    y = torch.einsum("tji,tjhi->tjh", gated, down[ids]) + (
        0 if down_bias is None else down_bias[ids]
    )
    return (y * (shares * (ids >= 0))[..., None]).sum(1)


def layer(
    device, dtype=torch.float32, hidden=64, width=40, gate="halves", has_bias=False, tokens=37
):
    def normal(*shape, scale=1.0):
        return (scale * torch.randn(shape)).to(device, dtype)

    n = width * (2 if gate in ("halves", "interleaved") else 1)
    arrays = {
        "x": normal(tokens, hidden),
        "ids": torch.randint(-1, 4, (tokens, 3), device=device),  # The last expert is idle.
        "shares": torch.rand(tokens, 3, device=device),
        "up": normal(5, n, hidden, scale=hidden**-0.5),
        "down": normal(5, hidden, width, scale=width**-0.5),
    }
    return arrays | ({"up_bias": normal(5, n), "down_bias": normal(5, hidden)} if has_bias else {})


def check_both_passes(arrays, options, call=wootz.expert_layer, exact_weights=None, slack=5):
    trained = [name for name in arrays if name not in ("ids", *(exact_weights or ()))]
    wide = {name: arrays[name].detach().double().requires_grad_() for name in trained}
    leaves = [arrays[name].requires_grad_() for name in trained]
    result = call(**arrays, **options)
    exact = formula(ids=arrays["ids"], **wide, **(exact_weights or {}), **options)
    assert_near(result, exact, slack=slack)
    g = torch.randn_like(result)
    wanted = torch.autograd.grad(exact, list(wide.values()), g.double())
    for leaf, found, expected in zip(
        leaves, torch.autograd.grad(result, leaves, g), wanted, strict=True
    ):
        assert (found.dtype, found.stride()) == (leaf.dtype, leaf.stride())
        assert_near(found, expected, result.dtype, slack)


@pytest.mark.parametrize(
    ("dtype", "options", "has_bias"),
    [
        (torch.bfloat16, {}, False),
        (torch.float16, GPT_OSS, True),
        (torch.float32, GPT_OSS | {"limit": 0.5}, True),
        (torch.bfloat16, {"gate": "same", "activation": "relu"}, False),
        (torch.float32, {"gate": None, "activation": "gelu"}, True),
    ],
)
def test_both_passes(device, dtype, options, has_bias):
    arrays = layer(device, dtype, gate=options.get("gate", "halves"), has_bias=has_bias)
    if has_bias:
        arrays |= {name: arrays[name].mT.contiguous().mT for name in ("up", "down")}
    with torch.no_grad():
        without_gradients = wootz.expert_layer(**arrays, **options)
    check_both_passes(arrays, options)
    assert_near(without_gradients, wootz.expert_layer(**arrays, **options))


def test_numpy_arrays_and_the_projections():
    arrays = layer("cpu")
    out = np.empty((37, 64), np.float32)
    result, z = wootz.expert_layer(
        **{n: x.numpy() for n, x in arrays.items()}, out=out, return_projections=True
    )
    assert result is out
    assert_near(torch.from_numpy(out), formula(**arrays), slack=5)
    exact = torch.einsum("th,tjnh->tjn", arrays["x"], arrays["up"][arrays["ids"]])
    assert_near(torch.from_numpy(z), exact * (arrays["ids"] >= 0)[..., None], slack=5)


@pytest.mark.parametrize(
    "format", [{"bits": 4, "group_size": 64}, {"bits": 3, "group_size": 32}, {"mode": "mxfp4"}]
)
def test_quantized_weights(device, format):
    arrays, exact, options = layer(device, torch.bfloat16, 128, 64, has_bias=True), {}, {}
    for name in "up", "down":
        arrays[name], *terms = wootz.quantize(arrays[name], **format)
        options |= dict(zip((f"{name}_scales", f"{name}_offsets"), terms, strict=False))
        exact[name] = wootz.dequantize(arrays[name], *terms, **format, dtype="float32").double()
    check_both_passes(arrays, options | {"mode": format.get("mode", "affine")}, exact_weights=exact)


def in_8_bits(device, block):
    arrays, exact, options = layer(device, torch.bfloat16, 256, 136), {}, {}
    for name in "up", "down":
        arrays[name], options[f"{name}_scales"] = wootz.quantize_fp8(arrays[name], block)
        exact[name] = decoded(arrays[name], options[f"{name}_scales"])
    return arrays, options, exact


@pytest.mark.parametrize("block", [(128, 128), (1, None)])
def test_8_bit_weights(device, block):
    arrays, options, exact = in_8_bits(device, block)
    wide = formula(**arrays | exact | {"x": arrays["x"].double()})
    coarse = wootz.expert_layer(**arrays, **options, quantize_activations=True)
    assert 0.01 < (coarse - wide).norm() / wide.norm() < 0.07
    check_both_passes(arrays, options, exact_weights=exact)


def test_scales_have_no_gradient():
    arrays, options, _ = in_8_bits("cpu", (128, 128))
    options["up_scales"].requires_grad_()
    with pytest.raises(NotImplementedError, match="no gradient for up_scales"):
        wootz.expert_layer(**arrays, **options).sum().backward()


def test_it_compiles(device):
    compiled = torch.compile(wootz.expert_layer, backend="aot_eager", fullgraph=True)
    check_both_passes(layer(device, gate="same"), {"gate": "same"}, compiled)


@pytest.mark.parametrize("is_quantized", [False, True])
def test_gradients_have_gradients(is_quantized):
    def second_order(call, arrays):
        leaves = [
            arrays[name].requires_grad_() for name in ("x", "up_bias" if is_quantized else "up")
        ]
        result = call(**arrays | {"shares": leaves[0][:, :3].softmax(-1)}, **GPT_OSS)
        (first,) = torch.autograd.grad(result.square().sum(), leaves[0], create_graph=True)
        return torch.autograd.grad(first.square().sum(), leaves)

    arrays = layer("cpu", has_bias=True)
    wide = {name: x if name == "ids" else x.double() for name, x in arrays.items()}
    if is_quantized:
        packed, codes = wootz.quantize(arrays["up"]), wootz.quantize_fp8(arrays["down"], (1, None))
        arrays |= zip(
            ("up", "up_scales", "up_offsets", "down", "down_scales"), packed + codes, strict=True
        )
        wide |= {"up": wootz.dequantize(*packed).double(), "down": decoded(*codes)}
    found, exact = second_order(wootz.expert_layer, arrays), second_order(formula, wide)
    for pair in zip(found, exact, strict=True):
        assert_near(*pair, slack=20)


def test_it_saves_only_its_inputs_and_the_projections():
    arrays, saved = layer("cpu"), []
    arrays["up"].requires_grad_()
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        wootz.expert_layer(**arrays)
    assert [x.shape for x in saved if all(x is not y for y in arrays.values())] == [(37, 3, 80)]


def test_both_passes_repeat_and_replay(device):
    arrays = layer(device, torch.bfloat16, tokens=3000, has_bias=True)
    leaves = [x.requires_grad_() for name, x in arrays.items() if name != "ids"]

    def step():
        result = wootz.expert_layer(**arrays)
        return result.detach(), *torch.autograd.grad(result, leaves, result.detach())

    found = step()
    if device == "cuda":
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            found = step()
        arrays["ids"].copy_(arrays["ids"].flip(0))
        graph.replay()
    assert all(map(torch.equal, found, step()))


ones = partial(torch.ones, dtype=torch.float32)


@pytest.mark.parametrize(
    ("change", "kind", "message"),
    [
        ({"x": ones(2, 37, 64)}, ValueError, "must be (tokens, hidden) and (tokens, top_k)"),
        ({"shares": ones(37, 2)}, ValueError, "shares has shape (37, 2); they must be equal"),
        ({"ids": ones(37, 3)}, TypeError, "ids has type float32"),
        ({"ids": torch.full((37, 3), 5)}, IndexError, "ids holds 5, but up has 5 experts"),
        ({"up": ones(5, 64, 80)}, ValueError, "does not fit the 64 columns of x"),
        ({"up": ones(5, 81, 64)}, ValueError, "its outputs must be even"),
        ({"gate": None}, ValueError, "does not fit the 80 columns of what the gate makes of up"),
        ({"down": ones(4, 64, 40)}, ValueError, "the experts must agree"),
        ({"down_bias": ones(64)}, ValueError, "the bias must be (experts, outputs)"),
        ({"gate": "swiglu"}, ValueError, "gate is 'swiglu'; use 'halves'"),
        ({"limit": float("nan")}, ValueError, "it must be positive"),
        ({"up_scales": ones(5, 80, 1)}, ValueError, "up_scales is given, but up has type float32"),
        ({"up": ones(5, 80, 8).int()}, TypeError, "or pass its scales"),
        ({"up": ones(5, 80, 8).int(), "up_scales": ones(5, 80, 1)}, ValueError, "in up, as an"),
    ],
)
def test_bad_input(change, kind, message):
    out = torch.zeros(37, 64)
    with pytest.raises(kind, match=f"^expert_layer: .*{re.escape(message)}"):
        wootz.expert_layer(**layer("cpu") | change, out=out)
    assert not out.any()
