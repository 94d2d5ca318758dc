"""Gradients of the products, against PyTorch's autograd on float64 formulas."""

from functools import partial
from math import prod

import pytest
import torch
from torch.nn import functional

import wootz

ACTIVATIONS = {
    None: lambda x: x,
    "relu": functional.relu,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "silu": functional.silu,
}
TOLERANCES = {torch.float32: 1e-5, torch.bfloat16: 2e-2}  # Of the largest element.
randn, tensor = torch.randn, torch.tensor


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def matmul(a, b):
    return a @ b


def addmm(c, a, b, alpha=1.0, beta=1.0, activation=None):
    return ACTIVATIONS[activation](alpha * a @ b + beta * c)


def gather_mm(a, b, lhs_indices=None, rhs_indices=None, c=None, c_indices=None, **epilogue):
    rank = (a.dim() > 1) + (b.dim() > 1)
    picked = [(a, lhs_indices, min(a.dim(), 2)), (b, rhs_indices, min(b.dim(), 2))]
    picked += [] if c_indices is None else [(c, c_indices, rank)]
    stacks, indices = [], []
    for x, given, axes in picked:
        batch = x.shape[: x.dim() - axes]
        stacks.append(x.reshape(prod(batch), *x.shape[len(batch) :]))
        indices.append(torch.arange(prod(batch)).view(batch) if given is None else given.long())
    indices = torch.broadcast_tensors(*indices)
    shape = (stacks[0][0] @ stacks[1][0]).shape
    if c_indices is None:
        c = torch.zeros(()) if c is None else c
        stacks.append(c.expand(*indices[0].shape, *shape).reshape(-1, *shape))
        indices += (torch.arange(indices[0].numel()),)
    results = [
        addmm(stacks[2][k], stacks[0][i], stacks[1][j], **epilogue) * (min(i, j, k) >= 0)
        for i, j, k in zip(*(x.flatten().tolist() for x in indices), strict=True)
    ]
    return torch.stack(results).view(*indices[0].shape, *shape)


def segmented_mm(a, b, segments):
    ranges = [slice(*pair) for pair in segments.clamp(min=0).view(-1, 2).tolist()]
    return torch.stack([a[:, k] @ b[k] for k in ranges]).unflatten(0, segments.shape[:-1])


def block_masked_mm(a, b, block_size, mask_out=None, mask_lhs=None, mask_rhs=None):
    def masked(x, mask, axes):
        if mask is None:
            return x
        mask = mask[(None,) * (axes - mask.dim())]
        for axis in range(-axes, 0):
            blocks = (torch.arange(x.shape[axis]) // block_size).clamp(max=mask.shape[axis] - 1)
            mask = mask.index_select(axis, blocks)
        return x * mask

    a_axes, b_axes = min(a.dim(), 2), min(b.dim(), 2)
    product = masked(a, mask_lhs, a_axes) @ masked(b, mask_rhs, b_axes)
    return masked(product, mask_out, a_axes + b_axes - 2)


def check(formula, device="cpu", dtype=torch.float32, wrap=lambda op: op, **arguments):
    """Compares the result and every floating-point argument's gradient."""
    ours, exact = dict(arguments), dict(arguments)
    for name, x in arguments.items():
        if torch.is_tensor(x) and x.is_floating_point():
            ours[name] = x.to(device, dtype, copy=True).requires_grad_()
            exact[name] = x.to(dtype).double().requires_grad_()
        elif torch.is_tensor(x):
            ours[name] = x.to(device)
    result, expected = wrap(getattr(wootz, formula.__name__))(**ours), formula(**exact)
    g = randn(expected.shape).to(dtype)
    result.backward(g.to(device))
    expected.backward(g.double())
    pairs = {"result": (result, expected)} | {
        name: (ours[name].grad, x.grad)
        for name, x in exact.items()
        if getattr(x, "requires_grad", False)
    }
    for name, (got, wanted) in pairs.items():
        bound = TOLERANCES[dtype] * (wanted.abs().max().item() if wanted.numel() else 0)
        torch.testing.assert_close(
            got.cpu().double(), wanted, rtol=0, atol=bound, msg=lambda m, name=name: f"{name}: {m}"
        )


def expert_layer():
    ids = torch.randint(-1, 5, (37, 2))  # Expert 5 is never used.
    operands = {"a": randn(37, 1, 1, 64), "b": randn(6, 40, 64).mT, "c": randn(6, 1, 40)}
    return operands | {"rhs_indices": ids, "c_indices": ids, "activation": "silu"}


TYPICAL = {
    matmul: lambda: {"a": randn(3, 24, 64), "b": randn(40, 64).T},
    addmm: lambda: {"c": randn(40), "a": randn(24, 64), "b": randn(64, 40), "activation": "gelu"},
    gather_mm: expert_layer,
    segmented_mm: lambda: {
        "a": randn(90, 24).T,
        "b": randn(90, 40),
        "segments": tensor([[0, 13], [13, 13], [7, 70]]),
    },
    block_masked_mm: lambda: {
        "a": randn(70, 96),
        "b": randn(96, 40),
        "block_size": 32,
        "mask_out": randn(3, 2),
        "mask_rhs": randn(3, 2) > 0,
    },
}
each_product = pytest.mark.parametrize("formula", TYPICAL, ids=lambda formula: formula.__name__)


@each_product
def test_bfloat16(formula, device):
    check(formula, device, torch.bfloat16, **TYPICAL[formula]())


@each_product
@pytest.mark.parametrize("wrap", [lambda op: op, partial(torch.compile, backend="aot_eager")])
@pytest.mark.parametrize("wanted", ["a", "b"])
def test_a_lone_gradient_does_not_save_its_own_operand(formula, wrap, wanted):
    torch.compiler.reset()
    arguments = TYPICAL[formula]()
    arguments.pop("activation", None)
    leaf = arguments[wanted].requires_grad_()
    exact = {n: x.double() if n in ("a", "b", "c") else x for n, x in arguments.items()}
    (expected,) = torch.autograd.grad(formula(**exact).sum(), leaf)
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        result = wrap(getattr(wootz, formula.__name__))(**arguments)
    addresses = {x.data_ptr() for x in saved}
    assert leaf.data_ptr() not in addresses
    assert "c" not in arguments or arguments["c"].data_ptr() not in addresses
    torch.testing.assert_close(
        torch.autograd.grad(result.sum(), leaf)[0], expected, atol=1e-4, rtol=1e-4
    )


@each_product
def test_compiled_with_symbolic_sizes(formula):
    wrap = partial(torch.compile, fullgraph=True, dynamic=True, backend="aot_eager")
    check(formula, wrap=wrap, **TYPICAL[formula]())


@each_product
def test_no_value_is_read_on_the_host(formula):
    arguments = {
        name: x.to("meta").requires_grad_(x.is_floating_point()) if torch.is_tensor(x) else x
        for name, x in TYPICAL[formula]().items()
    }
    getattr(wootz, formula.__name__)(**arguments).sum().backward()
    assert arguments["b"].grad.shape == arguments["b"].shape


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((5, 7), (7, 3)),
        ((7,), (7,)),
        ((7,), (2, 7, 3)),
        ((2, 5, 7), (7,)),
        ((2, 1, 3, 5, 7), (4, 1, 7, 6)),
        ((5, 7), (2, 3, 7, 6)),
        ((0, 5, 7), (7, 3)),
        ((5, 0), (0, 3)),
    ],
)
def test_matmul_shapes(a, b):
    check(matmul, a=randn(a), b=randn(b))


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize(("c", "beta"), [((), 1.0), ((5, 1), -0.5), ((2, 5, 3), 0.0)])
def test_addmm_epilogues(activation, c, beta):
    epilogue = {"alpha": 0.7, "beta": beta, "activation": activation}
    check(addmm, c=randn(c), a=randn(2, 5, 7), b=randn(7, 3), **epilogue)


LEFT, RIGHT = tensor([[2], [-1], [2], [0]]), tensor([1, 3, -1, 1, 0])


@pytest.mark.parametrize(
    ("a", "b", "c", "indices"),
    [
        ((3, 5, 7), (2, 2, 7, 6), (6,), {"lhs_indices": LEFT, "rhs_indices": RIGHT.char()}),
        ((3, 9, 2), (4, 2, 8), (4, 5, 9, 8), {"lhs_indices": LEFT, "rhs_indices": RIGHT}),
        ((3, 9, 8), (5, 8, 1), (3, 9, 1), {"lhs_indices": LEFT, "c_indices": LEFT}),
        ((4, 1, 1, 8), (4, 8, 9), (4, 1, 9), {"rhs_indices": RIGHT, "c_indices": RIGHT}),
        ((7,), (4, 7, 6), (3, 6), {"rhs_indices": RIGHT, "c_indices": LEFT}),
        ((3, 5, 7), (7,), (5,), {"lhs_indices": LEFT}),
        ((2, 1, 5, 7), (3, 7, 6), (1, 6), {}),
        ((5, 7), (4, 7, 6), (1, 6), {"rhs_indices": tensor(2)}),
    ],
)
def test_gather_mm_shapes(a, b, c, indices):
    epilogue = {"alpha": 0.7, "beta": -2.0, "activation": "gelu"}
    check(gather_mm, a=randn(a), b=randn(b), c=randn(c), **indices, **epilogue)


def test_what_no_index_picks_may_be_nan():
    x, weights = randn(3, 1, 8), randn(3, 8, 8)
    x[1] = weights[2] = torch.nan
    operands = x.requires_grad_(), weights.requires_grad_()
    wootz.gather_mm(*operands, rhs_indices=tensor([0, -1, 1])).sum().backward()
    assert not x.grad[1].any()
    assert not weights.grad[2].any()
    torch.testing.assert_close(weights.grad[1], x[2].T.expand(8, 8))


@pytest.mark.parametrize(
    "segments",
    [
        [[0, 4], [4, 4], [4, 20]],
        [[[3, 9], [-5, 6]], [[12, 8], [15, 99]]],
        [[begin, begin + 3] for begin in range(18)],  # More bounds than rows.
    ],
)
def test_segments(segments):
    check(segmented_mm, a=randn(5, 20), b=randn(20, 6), segments=tensor(segments))


def test_what_no_segment_reads_may_be_nan():
    a, b = randn(5, 20), randn(20, 6)
    a[:, 8:12] = b[8:12] = torch.nan
    segments = tensor([[0, 8], [12, 20]])
    wootz.segmented_mm(a.requires_grad_(), b.requires_grad_(), segments).sum().backward()
    assert not a.grad[:, 8:12].any()
    assert not b.grad[8:12].any()


@pytest.mark.parametrize("boolean", [False, True])
@pytest.mark.parametrize(
    ("a", "b", "masks"),
    [
        ((70, 40), (40, 100), [(3, 4), (3, 2), (2, 4)]),
        ((2, 1, 70, 40), (3, 40, 100), [(3, 3, 1), (2, 3, 3, 2), (4,)]),
        ((40,), (40, 100), [(4,), (2,), (2, 4)]),
        ((2, 70, 40), (40,), [(2, 3), (3, 2), (2,)]),
        ((40,), (40,), [(), (2,), (2,)]),
    ],
)
def test_block_masks(a, b, masks, boolean):
    values = [randn(shape) > -0.5 if boolean else randn(shape) for shape in masks]
    masks = dict(zip(["mask_out", "mask_lhs", "mask_rhs"], values, strict=True))
    check(block_masked_mm, a=randn(a), b=randn(b), block_size=32, **masks)


def test_second_derivatives():
    a, b = randn(5, 7), randn(7, 3)

    def penalty_gradient(op, a, b):
        a, b = a.requires_grad_(), b.requires_grad_()
        (first,) = torch.autograd.grad(op(a, b).square().sum(), a, create_graph=True)
        return torch.autograd.grad(first.square().sum(), b)[0]

    expected = penalty_gradient(matmul, a.double(), b.double())
    torch.testing.assert_close(
        penalty_gradient(wootz.matmul, a, b).double(), expected, rtol=1e-4, atol=1e-3
    )
