"""Compares a PyTorch call beneath which Wootz stands with the stock call, and with float64."""

from contextlib import contextmanager

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

import wootz.torch
from wootz._torch.aten import ignoring_speed

DTYPES = [torch.float32, torch.float16, torch.bfloat16]
TOLERANCES = {torch.float32: 2e-5, torch.float16: 2e-3, torch.bfloat16: 2e-2}


@contextmanager
def on_wootz(*operators):
    """Each of these operators must run there, and never on PyTorch."""
    wootz.torch.report(clear=True)
    with ignoring_speed():
        yield
    report = wootz.torch.report()
    for operator in operators:
        assert {row.reason for row in report.rows if row.operator == operator} == {None}, report


def in_float64(nest):
    return tree_map_only(torch.Tensor, lambda x: x.double() if x.is_floating_point() else x, nest)


def assert_near(actual, exact, dtype=None, slack=1):
    tolerance = slack * TOLERANCES[dtype or actual.dtype]
    scale = exact.nan_to_num(0, 0, 0).abs().max().item() if exact.numel() else 0
    torch.testing.assert_close(
        actual.double(), exact.double(), rtol=0, atol=tolerance * max(scale, 0.1), equal_nan=True
    )


def layout(x):
    """The stride of an axis of one element leads nowhere."""
    strides = [stride for extent, stride in zip(x.shape, x.stride(), strict=True) if extent > 1]
    return x.shape, x.dtype, x.device, strides


def poison(like):
    """The allocator is likely to hand this block out next."""
    for x in tree_leaves(like):
        if isinstance(x, torch.Tensor) and x.is_floating_point():
            torch.full_like(x, torch.nan)


def check(operator, function, *arguments, exact=None, **keywords):
    stock = function(*arguments, **keywords)
    poison(stock)
    with on_wootz(operator):
        ours = function(*arguments, **keywords)
    assert layout(ours) == layout(stock)
    assert_near(ours, (exact or function)(*in_float64(arguments), **in_float64(keywords)))


def _result_or_error(function, arguments, keywords):
    try:
        return function(*arguments, **keywords), None
    except Exception as error:
        return None, (type(error), str(error).splitlines()[0])


def check_left_to_pytorch(function, *arguments, **keywords):
    """The same bits, or the same error."""
    stock, stock_error = _result_or_error(function, arguments, keywords)
    wootz.torch.report(clear=True)
    for context in ignoring_speed, wootz.torch.enable:
        with context():
            result, error = _result_or_error(function, arguments, keywords)
        assert error == stock_error
        torch.testing.assert_close(result, stock, rtol=0, atol=0, equal_nan=True)
    assert all(row.reason for row in wootz.torch.report().rows)


def scattered(rng, shape, dtype, device, *, last_is_dense=False):
    """Normal numbers in any order of axes, perhaps with gaps, and NaN around them."""
    order = list(range(len(shape)))
    if rng.random() < 0.5:
        moving = order[:-1] if last_is_dense else order
        order = rng.sample(moving, len(moving)) + order[len(moving) :]
    gap = rng.choice([0, 0, 8] if last_is_dense else [0, 0, 1, 8])
    stored = torch.full(
        [shape[axis] + gap for axis in order], torch.nan, dtype=dtype, device=device
    )
    view = stored.permute([order.index(axis) for axis in range(len(shape))])
    view = view[tuple(slice(extent) for extent in shape)]
    generator = torch.Generator().manual_seed(rng.getrandbits(32))
    return view.copy_(torch.randn(shape, generator=generator))
