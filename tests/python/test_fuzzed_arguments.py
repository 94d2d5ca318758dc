"""Good calls with spoilt arguments. Each either works, or is refused before it writes anything."""

import math
import random

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_leaves

import wootz
from fuzzing import seeds

NUMBERS = [0, -1, 1, 3, 577, 2**31, -(2**31), 2**62, 2**63 - 1, -(2**63), 2**64, 10**400]
NUMBERS += [True, 0.5, -0.0, 1e300, math.inf, math.nan, 1j, np.int8(-3), np.float16(2)]
OTHERS = [None, "", "causal", "relu\0", "\ud800", b"gelu", (), {}, ..., object(), torch.float64]
DTYPES = [torch.float64, torch.int8, torch.uint8, torch.int64, torch.bool, torch.complex64]
DTYPES += [torch.float8_e4m3fn]


def good_calls(device):
    def x(*shape):
        return torch.ones(shape, device=device)

    def ids(*shape):
        return torch.ones(shape, device=device, dtype=torch.int32)

    epilogue = {"alpha": 2.0, "beta": 1.0, "activation": "relu"}
    filters = {"stride": 1, "padding": 1, "groups": 2, "bias": x(6), "activation": None}
    scores = {"scale": 0.5, "sinks": x(4), "window": (3, 0), "softcap": 5.0, "return_lse": False}
    cache = {"kv_lengths": ids(2), "page_table": ids(2, 3)}
    qkv = {"q": x(2, 4, 3, 8), "k": x(2, 2, 5, 8), "v": x(2, 2, 5, 6)}
    picks = {"lhs_indices": ids(4), "rhs_indices": ids(3, 1), "c_indices": ids(1)}
    masks = {"mask_out": x(2, 1), "mask_lhs": x(2, 3) > 0, "mask_rhs": ids(3, 1)}
    general = {"kernel_dilation": 1, "input_dilation": (2, 1), "flip": True}
    transposed = {"stride": 2, "dilation": 1, "output_padding": 1}
    packed = {"w": ids(2, 3, 8), "scales": x(2, 3, 1), "biases": x(2, 3, 1), "bits": 4}
    packed |= {"group_size": 64, "mode": "affine", "global_scale": None}
    coded = {"a": x(2, 5, 64).to(torch.float8_e4m3fn), "b": x(2, 64, 3).to(torch.float8_e4m3fn)}
    coded["b_scales"] = x(2, 1, 3)
    sequences = {"q": x(7, 4, 8), "q_offsets": torch.tensor([0, 3, 7], device=device)}
    sequences |= {**scores, "mask": "causal"}
    dropout = {"dropout": 0.5, "seed": 3, "deterministic": None}
    coded_cache = {name: qkv[name].to(torch.float8_e4m3fn) for name in "kv"}
    coded_cache |= {"k_scale": x(2), "v_scale": 0.5, **cache}
    routes = {"x": x(5, 64), "ids": ids(5, 2), "shares": x(5, 2)}
    return [
        ("matmul", {"a": x(2, 5, 7), "b": x(7, 3)}),
        ("addmm", {"c": x(3), "a": x(5, 7), "b": x(7, 3), **epilogue}),
        ("gather_mm", {"a": x(2, 5, 7), "b": x(2, 7, 3), "c": x(2, 1, 3), **picks, **epilogue}),
        ("segmented_mm", {"a": x(5, 7), "b": x(7, 3), "segments": ids(4, 2)}),
        ("block_masked_mm", {"a": x(40, 70), "b": x(70, 3), "block_size": 32, **masks}),
        ("dequantize", {**packed, "dtype": "float32"}),
        ("quantized_matmul", {"x": x(5, 64), **packed, "transpose": True, "c": x(3)}),
        ("gather_qmm", {"x": x(2, 5, 64), **packed, **picks, "c": x(2, 1, 3)}),
        ("scaled_mm", {**coded, "a_scales": x(2, 5, 1), **picks, "c": x(2, 1, 3)}),
        (
            "expert_layer",
            {"x": x(5, 4), "ids": torch.arange(10, device=device).view(5, 2) % 3, "shares": x(5, 2)}
            | {"up": x(3, 12, 4), "down": x(3, 4, 6), "up_bias": x(3, 12), "down_bias": x(3, 4)}
            | {"gate": "halves", "limit": 2.0, "sharpness": 1.5, "value_offset": 1.0},
        ),
        ("conv1d", {"input": x(2, 9, 4), "weight": x(6, 3, 2), **filters, "dilation": 2}),
        ("conv_general", {"input": x(2, 5, 6, 4), "weight": x(6, 3, 2, 2), **filters, **general}),
        (
            "conv_transpose3d",
            {"input": x(1, 2, 3, 4, 4), "weight": x(6, 2, 3, 2, 2), **filters, **transposed},
        ),
        ("scaled_dot_product_attention", {**qkv, **scores, "mask": x(3, 5)}),
        ("scaled_dot_product_attention", {**qkv, **scores, **cache}),
        ("merge_attention", {"outputs": [x(2, 4, 3, 6)] * 2, "lses": [x(2, 4, 3)] * 2}),
        ("scaled_dot_product_attention", {**qkv, **dropout}),
        ("varlen_attention", {**sequences, **coded_cache}),
        (
            "varlen_attention",
            {**sequences, "k": x(9, 2, 8), "v": x(9, 2, 6), "kv_offsets": ids(3), **dropout},
        ),
        (
            "expert_layer",
            {**routes, "up": ids(3, 128, 8), "up_scales": x(3, 128, 1), "up_offsets": x(3, 128, 1)}
            | {"down": x(3, 4, 64).to(torch.float8_e4m3fn), "down_scales": x(3, 1, 1)}
            | {"mode": "affine", "up_global_scale": None, "quantize_activations": False},
        ),
        ("quantize", {"w": x(2, 3, 64), "group_size": 32, "bits": 4, "mode": "affine"}),
        ("quantize", {"w": x(2, 3, 64), "mode": "nvfp4", "global_scale": x(2)}),
        ("quantize_fp8", {"x": x(2, 3, 130), "block": (1, 128)}),
    ]


def spoilt_array(rng, x):
    shape = list(x.shape)
    shape[rng.randrange(len(shape))] = rng.choice([0, 1, 2, 11])
    return rng.choice(
        [
            lambda: x.new_ones(shape),
            lambda: x.new_ones(shape[rng.randrange(len(shape) + 1) :]),
            lambda: x.new_ones([1] * rng.choice([1, 2, 9, 20]) + shape),
            lambda: x.new_ones(()).expand(x.shape),
            lambda: x.to(rng.choice(DTYPES)),
            lambda: torch.full_like(x, rng.choice([-1, -2, 99])),
            lambda: (x.float() if x.dtype == torch.float8_e4m3fn else x).cpu().numpy(),
            lambda: x.float().to_sparse(),
            x.tolist,
        ]
    )()


def spoilt(rng, value):
    if torch.is_tensor(value) and rng.random() < 0.8:
        return spoilt_array(rng, value)
    if isinstance(value, tuple) and torch.is_tensor(value[0]) and rng.random() < 0.8:
        return *value[:-1], spoilt(rng, value[-1])
    if isinstance(value, list) and rng.random() < 0.8:
        return [*value[: rng.randrange(3)], spoilt(rng, value[0])]
    if rng.random() < 0.3:
        return tuple(spoilt(rng, 1) for _ in range(rng.randint(1, 3)))
    return rng.choice(NUMBERS if rng.random() < 0.7 else OTHERS)


@pytest.mark.parametrize("position", range(len(good_calls("cpu"))))
def test_a_spoilt_call_works_or_is_refused(device, position):
    name, good = good_calls(device)[position]
    operator = getattr(wootz, name)

    def results(**arguments):
        return tree_leaves(operator(**arguments))

    def as_bytes(arrays):
        return torch.cat([x.flatten().view(torch.uint8) for x in arrays])

    expected, refusals = results(**good), 0
    # On a GPU, a call that works may compile a kernel.
    chosen = seeds(1500 if device == "cpu" else 30)
    for seed in chosen:
        rng = random.Random(seed)
        outs = tuple(torch.full_like(x.view(torch.uint8), 7).view(x.dtype) for x in expected)
        out = outs if len(outs) > 1 and name != "merge_attention" else outs[0]
        call = good | {"out": out, "out_dtype": None, "precision": "float32"}
        for key in rng.sample(list(call), rng.choice([1, 1, 2])):
            call[key] = spoilt(rng, call[key])
        if call["out"] is None:  # A large option would then ask for a large result.
            continue
        try:
            operator(**call)
        except (ValueError, TypeError, IndexError) as error:
            refusals += 1
            message = str(error)
        else:
            continue
        assert message.startswith(f"{name}: "), seed
        assert (as_bytes(outs) == 7).all(), seed
    assert refusals > len(chosen) / 3
    assert as_bytes(results(**good)).equal(as_bytes(expected))
