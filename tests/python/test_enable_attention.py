"""PyTorch's attention under `wootz.torch.enable()`, whichever of its kernels it chooses."""

import random
from contextlib import nullcontext
from functools import partial

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right
from torch.nn.attention.varlen import AuxRequest, varlen_attn
from torch.nn.functional import scaled_dot_product_attention as attend

from attention_formula import assert_all_near, packed_formula, with_gradients
from beneath import assert_near, check, check_left_to_pytorch, layout, on_wootz, scattered

NAME = "scaled_dot_product_attention"
KERNELS = [
    ("cpu", SDPBackend.FLASH_ATTENTION, torch.float32),
    ("cpu", SDPBackend.FLASH_ATTENTION, torch.bfloat16),
    *(
        pytest.param("cuda", *rest, marks=pytest.mark.gpu)
        for rest in [
            (SDPBackend.FLASH_ATTENTION, torch.bfloat16),
            (SDPBackend.CUDNN_ATTENTION, torch.bfloat16),
            (SDPBackend.EFFICIENT_ATTENTION, torch.float16),
            (SDPBackend.EFFICIENT_ATTENTION, torch.float32),
        ]
    ),
]
each_kernel = pytest.mark.parametrize(("device", "kernel", "dtype"), KERNELS)


def formula(q, k, v, attn_mask=None, is_causal=False, scale=None, enable_gqa=False):
    k, v = (x.double().repeat_interleave(q.shape[1] // k.shape[1], 1) for x in (k, v))
    scores = q.double() @ k.mT * (q.shape[-1] ** -0.5 if scale is None else scale)
    if is_causal:
        attn_mask = torch.ones_like(scores, dtype=torch.bool).tril()
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        attn_mask = torch.zeros_like(scores).masked_fill(~attn_mask, -torch.inf)
    scores = scores if attn_mask is None else scores + attn_mask
    sees_none = scores.isneginf().all(-1, keepdim=True)
    return scores.masked_fill(sees_none, 0).softmax(-1).masked_fill(sees_none, 0) @ v


def draw(rng, device, kernel, dtype, masks):
    is_gpu_flash = device == "cuda" and kernel == SDPBackend.FLASH_ATTENTION
    batch, queries, keys = rng.choice([1, 3]), rng.choice([2, 33, 130]), rng.choice([8, 72, 136])
    size = rng.choice([32, 64])
    value_size = size if kernel == SDPBackend.FLASH_ATTENTION else rng.choice([size, 32])
    shared = 1 if kernel == SDPBackend.EFFICIENT_ATTENTION else rng.choice([1, 2])
    options = {"scale": rng.choice([None, 0.3]), "enable_gqa": shared > 1}
    kind = rng.choice(["none", "causal"] + ["boolean", "bias"] * (masks and not is_gpu_flash))
    if kind == "causal":
        options["is_causal"], keys = True, queries if is_gpu_flash else keys
    elif kind != "none":
        shape = rng.choice([(queries, keys), (batch, 1, 1, keys), (1, 4, queries, keys)])
        bias = scattered(rng, shape, dtype, device).contiguous()
        options["attn_mask"] = bias if kind == "bias" else bias >= bias[..., :1]
    shapes = (4, queries, size), (4 // shared, keys, size), (4 // shared, keys, value_size)
    return [scattered(rng, (batch, *s), dtype, device, last_is_dense=True) for s in shapes], options


def check_gradients(operands, options, forward, backward):
    """Each pass runs on Wootz, or else on stock PyTorch."""
    operands = [x.detach().requires_grad_() for x in operands]
    exact = formula(*operands, **options)
    g = torch.randn_like(exact).to(operands[0].dtype)
    with on_wootz(NAME) if forward else nullcontext():
        output = attend(*operands, **options)
    stock = torch.autograd.grad(output, operands, g, retain_graph=True)
    with on_wootz(NAME + "_backward") if backward else nullcontext():
        gradients = torch.autograd.grad(output, operands, g)
    assert list(map(layout, gradients)) == list(map(layout, stock))
    for found, wanted in zip(gradients, torch.autograd.grad(exact, operands, g), strict=True):
        assert_near(found, wanted, slack=3)


@each_kernel
def test_any_shape_layout_and_mask(device, kernel, dtype):
    rng = random.Random(0)
    for _ in range(10 if device == "cuda" else 40):
        operands, options = draw(rng, device, kernel, dtype, masks=True)
        with sdpa_kernel(kernel):
            check(NAME, attend, *operands, exact=formula, **options)


@each_kernel
@pytest.mark.parametrize(("forward", "backward"), [(True, False), (False, True), (True, True)])
def test_either_backward_pass_follows_either_forward_pass(device, kernel, dtype, forward, backward):
    rng = random.Random(1)
    for _ in range(5 if device == "cuda" else 20):
        drawn = draw(rng, device, kernel, dtype, masks=device == "cpu")
        with sdpa_kernel(kernel):
            check_gradients(*drawn, forward, backward)


@pytest.mark.parametrize("hidden", [-torch.inf, torch.finfo(torch.float32).min])
def test_a_query_that_sees_no_key(device, hidden):
    operands = [torch.randn(2, 2, 16, 32, device=device, requires_grad=True) for _ in range(3)]
    mask = torch.zeros(16, 16, device=device)
    mask[3] = mask[5, :9] = hidden
    found = []
    for context in nullcontext(), on_wootz():
        with context:
            out = attend(*operands, attn_mask=mask)
            found.append([out, *torch.autograd.grad(out.square().sum(), operands)])
    # PyTorch's CPU kernel gives each key of a row of the lowest value a weight of 1.
    exact = formula(*operands, mask)
    gradients = torch.autograd.grad(exact.square().sum(), operands)
    assert_near(found[1][0], found[0][0])
    for ours, expected in zip(
        found[1][1:], gradients if device == "cpu" else found[0][1:], strict=True
    ):
        assert_near(ours, expected)
    with on_wootz(NAME):
        inferred = attend(*(x.detach() for x in operands), attn_mask=mask)
    assert_near(inferred, formula(*operands, mask))


@pytest.mark.gpu
def test_a_causal_mask_that_ends_at_the_last_key():
    q, k, v = (torch.randn(2, 2, n, 64, device="cuda").bfloat16() for n in (5, 40, 40))
    stock = attend(q, k, v, causal_lower_right(5, 40))
    with on_wootz(NAME):
        ours = attend(q, k, v, causal_lower_right(5, 40))
    assert layout(ours) == layout(stock)
    assert_near(ours, formula(q, k, v, torch.ones(5, 40, device="cuda").tril(35).bool()))


@pytest.mark.gpu
@pytest.mark.parametrize("window", [(-1, -1), (-1, 0), (20, 0)])
def test_packed_sequences(window):
    offsets = torch.tensor([0, 150, 151, 230], dtype=torch.int32, device="cuda")
    x = {name: torch.randn(230, 4, 64, device="cuda").bfloat16() for name in "qkv"}

    def packed(q, k, v):
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
            return varlen_attn(
                q,
                k,
                v,
                offsets,
                offsets,
                150,
                150,
                window_size=window,
                return_aux=AuxRequest(lse=True),
            )

    sides = tuple(None if side < 0 else side for side in window)
    reference = partial(packed_formula, q_offsets=offsets, window=sides)
    with on_wootz("varlen_attention", "varlen_attention_backward"):
        found = with_gradients(packed, x, through_lse=False)
    assert_all_near(
        found, with_gradients(reference, x, torch.float64, through_lse=False), torch.bfloat16
    )


@pytest.mark.gpu
def test_dropout_stays_with_pytorch():
    q = torch.randn(2, 2, 16, 64, device="cuda").bfloat16()
    check_left_to_pytorch(lambda: (torch.manual_seed(0), attend(q, q, q, dropout_p=0.5))[1])


def test_multihead_attention(device):
    layer, x = torch.nn.MultiheadAttention(64, 2).to(device), torch.randn(9, 2, 64, device=device)
    with on_wootz(NAME, "addmm"):
        ours, _ = layer(x, x, x, need_weights=False)
    assert_near(ours, layer.double()(*[x.double()] * 3)[0])
