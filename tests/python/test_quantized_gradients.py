"""The quantized operators under autograd, autocast, `torch.compile` and CUDA graphs."""

import pytest
import torch
from torch.testing import assert_close

import wootz
from quantized_reference import Weights

INT4, NVFP4 = ("affine", 4, 64), ("nvfp4", 4, 16)
CLOSE = {"rtol": 1e-4, "atol": 1e-4, "check_dtype": False}


def leaf(device, *shape):
    return torch.randn(shape, device=device, requires_grad=True)


def assert_same_gradients(result, expected, leaves):
    assert_close(result, expected, **CLOSE)
    g = torch.randn_like(result)
    ours, theirs = (torch.autograd.grad(y, leaves, g.to(y.dtype)) for y in (result, expected))
    assert_close(ours, theirs, **CLOSE)


@pytest.mark.parametrize(
    ("rows", "batch", "transpose", "activation"),
    [((2, 3), (), True, None), ((3,), (2,), False, "silu"), ((), (2,), True, "gelu")],
)
def test_x_and_c_get_gradients(device, rows, batch, transpose, activation):
    weights = Weights.random((*batch, 64, 128), INT4)
    b = torch.tensor(weights.values, device=device)
    b = b.mT if transpose else b
    x, c = leaf(device, *rows, b.shape[-2]), leaf(device, b.shape[-1])
    y = wootz.quantized_matmul(x, *weights.arrays(device), transpose, c=c, activation=activation)
    expected = x.double() @ b + c
    if activation:
        expected = getattr(torch.nn.functional, activation)(expected)
    assert_same_gradients(y, expected, (x, c))


@pytest.mark.parametrize(
    ("rows", "lhs"), [((3, 1), None), ((3, 2), None), ((4,), [[3], [0], [3]])], ids=str
)
def test_gathered_rows_and_biases_get_gradients(device, rows, lhs):
    weights = Weights.random((4, 24, 128), INT4)
    ids = torch.tensor([[3, 0], [1, -1], [0, 3]], device=device)
    x, c = leaf(device, *rows, 2, 128), leaf(device, 4, 1, 24)
    lhs = lhs and torch.tensor(lhs, device=device)
    y = wootz.gather_qmm(
        x, *weights.arrays(device), lhs, ids, c=c, c_indices=ids, activation="silu"
    )
    b = torch.tensor(weights.values, device=device).mT
    z = (x if lhs is None else x[lhs]).double() @ b[ids] + c[ids]
    assert_same_gradients(y, torch.nn.functional.silu(z) * (ids >= 0)[..., None, None], (x, c))


def test_x_is_not_saved_and_autocast_casts_it(device):
    arrays, x, saved = Weights.random((64, 128), INT4).arrays(device), leaf(device, 3, 128), []
    hooks = torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t)
    with hooks, torch.autocast(device, torch.bfloat16):
        y = wootz.quantized_matmul(x, *arrays)
    assert {t.data_ptr() for t in saved} == {t.data_ptr() for t in arrays}
    assert torch.equal(y, wootz.quantized_matmul(x.detach().bfloat16(), *arrays))
    y.sum().backward()
    assert x.grad.dtype == torch.float32


@pytest.mark.parametrize("name", ["quantize", "dequantize", "quantized_matmul", "gather_qmm"])
def test_weights_that_require_grad_are_refused_in_backward(name):
    w = torch.randn(8, 64, requires_grad=name == "quantize")
    words, scales, biases = wootz.quantize(w)
    result = scales
    if name != "quantize":
        rows = [] if name == "dequantize" else [torch.randn(2, 64)]
        result = getattr(wootz, name)(*rows, words, scales.requires_grad_(), biases)
    with pytest.raises(NotImplementedError, match=f"{name} has no gradient for (w|scales), since"):
        result.sum().backward()


def test_a_compiled_step_has_the_eager_gradients():
    arrays, ids = Weights.random((2, 64, 64), NVFP4).arrays("cpu"), torch.tensor([1, 0, 1])

    def layer(x):
        h = wootz.quantized_matmul(x, *arrays, mode="nvfp4", global_scale=999.0, activation="relu")
        scales = torch.tensor([500.0, 900.0])
        return wootz.gather_qmm(h[:1], *arrays, rhs_indices=ids, mode="nvfp4", global_scale=scales)

    torch.compiler.reset()
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager", dynamic=True)
    for x in leaf("cpu", 3, 64), leaf("cpu", 5, 64):
        assert_same_gradients(compiled(x), layer(x), (x,))


@pytest.mark.gpu
def test_a_graphs_replay_sees_new_rows_and_indices():
    arrays = Weights.random((4, 128, 128), INT4).arrays("cuda")
    x = torch.randn(5, 1, 1, 128, device="cuda").bfloat16()
    ids = torch.zeros(5, 2, dtype=torch.long, device="cuda")

    def layer():
        h = wootz.quantized_matmul(x, *(each[0] for each in arrays))
        return wootz.gather_qmm(h, *arrays, rhs_indices=ids)

    layer()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = layer()
    x.normal_(), ids.random_(4)
    graph.replay()
    assert torch.equal(result, layer())
