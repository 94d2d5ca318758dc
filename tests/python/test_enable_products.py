"""PyTorch's products under `wootz.torch.enable()`."""

import random
from functools import partial

import pytest
import torch

from beneath import (
    DTYPES,
    assert_near,
    check,
    check_left_to_pytorch,
    in_float64,
    layout,
    on_wootz,
    scattered,
)

SHAPES = {
    "mm": ("mk", "kn"),
    "mv": ("mk", "k"),
    "bmm": ("bmk", "bkn"),
    "addmm": ("mn", "mk", "kn"),
    "addmv": ("m", "mk", "k"),
    "baddbmm": ("bmn", "bmk", "bkn"),
}


def operands(rng, name, dtype, device):
    sizes = {axis: rng.choice([1, 2, 7, 24, 65]) for axis in "bmnk"}
    return [scattered(rng, [sizes[a] for a in axes], dtype, device) for axes in SHAPES[name]]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", SHAPES)
def test_any_shape_and_layout(device, name, dtype):
    rng = random.Random(name)
    for _ in range(4 if device == "cuda" else 20):
        arguments, options = operands(rng, name, dtype, device), {}
        if len(arguments) == 3:
            options = {"alpha": rng.choice([1, 2, -0.5]), "beta": rng.choice([1, 0, 0.25])}
            arguments[0] = rng.choice([arguments[0], arguments[0][0], arguments[0][..., :1]])
        check(name, getattr(torch, name), *arguments, **options)


@pytest.mark.parametrize("name", SHAPES)
def test_writing_into_a_tensor(device, name):
    rng, function = random.Random(name), getattr(torch, name)
    arguments = operands(rng, name, torch.float32, device)
    exact = function(*in_float64(arguments))
    out = scattered(rng, exact.shape, torch.float32, device)
    version = out._version
    with on_wootz(name):
        assert function(*arguments, out=out) is out
    assert_near(out, exact)
    assert out._version > version
    assert out._base.isnan().sum() == out._base.numel() - out.numel()
    if len(arguments) == 3:
        with on_wootz(f"{name}_"):
            assert getattr(arguments[0], f"{name}_")(*arguments[1:]) is arguments[0]
        assert_near(arguments[0], exact)


def test_what_lowers_to_products(device):
    x, weight, bias = (torch.randn(shape, device=device) for shape in ((2, 5, 24), (7, 24), 7))
    check("addmm", torch.nn.functional.linear, x, weight, bias)
    check("mm", torch.matmul, x, weight.T)
    check("bmm", partial(torch.einsum, "bik,bjk->bij"), x, x)


@pytest.mark.parametrize("use_gelu", [False, True])
def test_a_fused_activation(device, use_gelu):
    def exact(c, a, b, use_gelu):
        form = "tanh" if device == "cuda" else "none"
        z = torch.addmm(c, a, b)
        return torch.nn.functional.gelu(z, approximate=form) if use_gelu else z.relu()

    c, a, b = (torch.randn(shape, device=device) / 2 for shape in (16, (9, 8), (8, 16)))
    check("_addmm_activation", torch._addmm_activation, c, a, b, use_gelu=use_gelu, exact=exact)


@pytest.mark.gpu
def test_a_wider_result():
    a, b = torch.randn(2, 64, 64, dtype=torch.bfloat16, device="cuda")
    check("mm", torch.mm, a, b, out_dtype=torch.float32, exact=lambda a, b, out_dtype: a @ b)
    check_left_to_pytorch(torch.mm, a, b, out_dtype=torch.float16)


def test_lazy_negation_and_unread_operands(device):
    negated = torch.tensor([[1 + 2j]], device=device).conj().imag
    one, nan = torch.ones(1, 1, device=device), torch.full((1, 1), torch.nan, device=device)
    with on_wootz("mm"):
        assert (negated @ one).item() == -2
        assert torch.addmm(nan, one, one, beta=0).item() == 1
    check_left_to_pytorch(torch.addmm, one, nan, one, alpha=0)


def unusual_calls(device):
    a, b = torch.randn(4, 8, device=device), torch.randn(8, 4, device=device)
    yield torch.mm, a, a
    yield torch.mm, a[None], b
    yield torch.mm, a, b.half()
    yield torch.mm, a.double(), b.double()
    yield torch.mm, a.cfloat().conj(), b.cfloat()
    yield torch.mm, a.long(), b.long()
    yield torch.mm, a[:, :0], b[:0]
    yield torch.mm, a.to_sparse(), b
    yield torch.mm, a.to("meta"), b.to("meta")
    yield torch.mv, a, b
    yield torch.bmm, a[None], b.expand(2, -1, -1)
    yield torch.addmm, a, a, b
    yield torch.addmm, (a @ b)[None], a, b
    yield torch.addmm, (a @ b).half(), a, b
    yield partial(torch.addmm, alpha=1j), a @ b, a, b
    yield partial(torch.addmm, alpha=1e300), a @ b, a, b
    yield torch.Tensor.addmm_, b[0].clone(), a, b
    yield (lambda: torch.mm(a, b, out=a.new_empty(0)),)
    yield (lambda: torch.mm(a, b, out=a.new_empty(4, 4).half()),)
    if device == "cuda":
        yield torch.mm, a, b.cpu()
        yield torch.addmm, torch.tensor(1.0), a, b


def test_unusual_and_invalid_calls_stay_with_pytorch(device):
    for call in list(unusual_calls(device)):
        check_left_to_pytorch(*call)


@pytest.mark.gpu
def test_tf32_follows_the_setting(monkeypatch):
    a = torch.randn(512, 512, device="cuda")
    errors = []
    for allowed in False, True:
        monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", allowed)
        with on_wootz("mm"):
            product = a @ a
        errors.append((product - a.double() @ a.double()).abs().max())
    assert errors[0] < 1e-4 < 1e-3 < errors[1]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_grouped_products_and_their_gradients(device, dtype):
    ends = [24, 24, 88, 104]
    offsets = torch.tensor(ends, dtype=torch.int32, device=device)
    x, weights, g = (
        torch.randn(shape, dtype=dtype, device=device, requires_grad=True)
        for shape in ((104, 32), (4, 48, 32), (104, 48))
    )
    parts = x.double().tensor_split(ends[:-1])
    exact = torch.cat([rows @ w.T for rows, w in zip(parts, weights.double(), strict=True)])
    stock = torch._grouped_mm(x, weights.mT, offsets)
    with on_wootz("_grouped_mm"):
        ours = torch._grouped_mm(x, weights.mT, offsets)
        gradients = torch.autograd.grad(ours, (x, weights), g)
        assert not torch._grouped_mm(x, weights.mT, offsets.clamp(max=88))[88:].any()
    assert layout(ours) == layout(stock)
    assert_near(ours, exact)
    expected = torch.autograd.grad(exact, (x, weights), g.double())
    for found, wanted in zip(gradients, expected, strict=True):
        assert_near(found, wanted)


def test_unusual_grouped_products_stay_with_pytorch(device):
    x, weights = (torch.randn(s, device=device).bfloat16() for s in ((16, 32), (2, 16, 32)))
    offsets = torch.tensor([8, 16], dtype=torch.int32, device=device)
    check_left_to_pytorch(torch._grouped_mm, x, weights.mT, offsets.long())
    check_left_to_pytorch(torch._grouped_mm, x, weights.mT, offsets[:1])
    check_left_to_pytorch(torch._grouped_mm, x, weights.mT)
    check_left_to_pytorch(torch._grouped_mm, x[:, :31].contiguous(), weights.mT[:, :31], offsets)
    check_left_to_pytorch(torch._grouped_mm, weights, weights.mT)
