"""Gradients through 8-bit weights, against float64 autograd on the decoded ones."""

import pytest
import torch
from torch.nn.functional import silu

import wootz
from beneath import assert_near
from fp8_reference import coded, coded_weights, decoded

each_block = pytest.mark.parametrize("block", [(128, 128), (1, None), (1, 128), (None, None)])


def assert_same_gradients(ours, exact, *operands):
    operands = [x.requires_grad_() for x in operands]
    wide = [x.detach().double().requires_grad_() for x in operands]
    result = ours(*operands)
    g = torch.randn_like(result)
    wanted = torch.autograd.grad(exact(*wide), wide, g.double())
    for found, expected in zip(torch.autograd.grad(result, operands, g), wanted, strict=True):
        assert_near(found, expected, slack=5)


@each_block
def test_a_layer(device, block):
    b, scales = coded_weights((136, 300), block, device)
    assert_same_gradients(
        lambda a, c: wootz.scaled_mm(a, b, None, scales, c=c, activation="silu"),
        lambda a, c: silu(a @ decoded(b, scales) + c),
        torch.randn(2, 3, 300, device=device),
        torch.randn(136, device=device),
    )


@each_block
@pytest.mark.parametrize("picks_a", [False, True])
def test_experts(device, block, picks_a):
    b, scales = coded_weights((3, 136, 256), block, device)
    ids = torch.tensor([[2, 0], [-1, 2], [1, 1]], device=device)
    left = torch.tensor([[1], [1], [0]], device=device) if picks_a else None
    indices = {"lhs_indices": left, "rhs_indices": ids, "c_indices": ids}

    def exact(a, c):
        rows = a[left, 0] if picks_a else a
        return (rows @ decoded(b, scales)[ids] + c[ids]) * (ids >= 0)[..., None, None]

    assert_same_gradients(
        lambda a, c: wootz.scaled_mm(a, b, None, scales, c=c, **indices),
        exact,
        torch.randn(3, 1, 1, 256, device=device),
        torch.randn(3, 1, 136, device=device),
    )


@pytest.mark.parametrize(
    ("a_shape", "b_shape", "scales_shape"),
    [
        ((200,), (2, 200, 5), (2, 5)),
        ((3, 200), (200,), (2,)),
        ((3, 200), (2, 200, 5), ()),
        ((0, 200), (200, 5), (1, 5)),
    ],
)
def test_vectors_and_broadcasting(a_shape, b_shape, scales_shape):
    b, scales = torch.randn(b_shape).to(torch.float8_e4m3fn), torch.rand(scales_shape)
    assert_same_gradients(
        lambda a: wootz.scaled_mm(a, b, None, scales),
        lambda a: a @ decoded(b, scales),
        torch.randn(a_shape),
    )


def test_small_scales_of_columns_do_not_underflow_a_float16_gradient():
    b, scales = torch.full((128, 256), 448.0).to(torch.float8_e4m3fn), torch.full((1, 256), 2**-20)
    a = torch.ones(1, 128, dtype=torch.float16, requires_grad=True)
    wootz.scaled_mm(a, b, None, scales).backward(torch.full((1, 256), 2**-8).half())
    assert (a.grad == 448 * 2**-20).all()


def test_the_backward_pass_compiles():
    b, scales = coded_weights((3, 8, 256), (1, 128))
    ids = torch.tensor([2, 0])
    torch.compiler.reset()
    assert_same_gradients(
        torch.compile(
            lambda a: wootz.scaled_mm(a, b, None, scales, rhs_indices=ids),
            fullgraph=True,
            backend="aot_eager",
        ),
        lambda a: a @ decoded(b, scales)[ids],
        torch.randn(2, 1, 256),
    )


def test_a_bias_has_its_gradient_beside_two_coded_operands():
    (a, a_scales), (b, b_scales) = coded((3, 128), (1, 128)), coded_weights((8, 128), (1, None))
    c = torch.zeros(8, requires_grad=True)
    wootz.scaled_mm(a, b, a_scales, b_scales, c=c).sum().backward()
    assert (c.grad == 3).all()


@pytest.mark.parametrize("name", ["a", "b", "a_scales", "b_scales"])
def test_codes_and_scales_say_that_they_have_none(name):
    (a, a_scales), (b, b_scales) = coded((3, 128), (1, 128)), coded_weights((8, 128), (1, None))
    operands = {"a": a, "b": b, "a_scales": a_scales, "b_scales": b_scales}
    operands[name].requires_grad_()
    with pytest.raises(NotImplementedError, match=f"scaled_mm has no gradient for {name}, since"):
        wootz.scaled_mm(**operands).sum().backward()


def test_quantizing_says_that_it_has_none():
    _, scales = wootz.quantize_fp8(torch.ones(2, 128, requires_grad=True))
    with pytest.raises(NotImplementedError, match="quantize_fp8 has no gradient for x"):
        scales.sum().backward()
