"""`torch.ops.wootz`, and the plain names under compilation, autocast and tracing."""

import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

import wootz
import wootz.torch

randn = torch.randn
IDS = torch.tensor([2, 0, -1, 2])


def attention_operands():
    return randn(2, 4, 3, 8), randn(2, 2, 5, 8), randn(2, 2, 5, 6)


def conv_operands(axes):
    return randn(2, *[6] * axes, 4), randn(6, *[3] * axes, 2)


CALLS = {
    "matmul": lambda: ((randn(2, 5, 7), randn(7)), {"out_dtype": "float16"}),
    "addmm": lambda: ((randn(3), randn(5, 7), randn(7, 3)), {"alpha": 2, "activation": "relu"}),
    "gather_mm": lambda: ((randn(4, 1, 7), randn(3, 7, 5)), {"rhs_indices": IDS}),
    "segmented_mm": lambda: ((randn(5, 7), randn(7, 3), IDS.view(2, 2)), {}),
    "block_masked_mm": lambda: ((randn(5, 70), randn(70, 3)), {"mask_lhs": IDS[:2] > 0}),
    "quantize": lambda: ((randn(3, 64),), {"mode": "nvfp4", "global_scale": 4.0}),
    "dequantize": lambda: (wootz.quantize(randn(3, 64), bits=3), {"bits": 3, "dtype": "float16"}),
    "quantized_matmul": lambda: ((randn(5, 64), *wootz.quantize(randn(3, 64))), {"c": randn(3)}),
    "gather_qmm": lambda: (
        (randn(4, 1, 7), *wootz.quantize(randn(3, 7, 32), mode="mxfp4")),
        {"rhs_indices": IDS, "transpose": False, "mode": "mxfp4"},
    ),
    "expert_layer": lambda: (
        (
            randn(4, 7),
            torch.tensor([[2, 0], [1, -1], [0, 0], [1, 2]]),
            randn(4, 2).bfloat16(),  # Autocast leaves the shares as they are.
            randn(3, 10, 7),
            randn(3, 7, 5),
        ),
        {"gate": "interleaved", "limit": 2.0},
    ),
    "quantize_fp8": lambda: ((randn(3, 130), (1, None)), {}),
    "scaled_mm": lambda: (
        (randn(4, 1, 7), randn(3, 7, 5).to(torch.float8_e4m3fn), None, randn(3, 1, 5)),
        {"rhs_indices": IDS},
    ),
    **{
        f"conv{axes}d": lambda axes=axes: (
            conv_operands(axes),
            {"stride": 2, "padding": [1] * axes, "groups": 2, "bias": randn(6)},
        )
        for axes in (1, 2, 3)
    },
    **{
        f"conv_transpose{axes}d": lambda axes=axes: (
            conv_operands(axes),
            {"stride": 2, "padding": 1, "dilation": 2, "output_padding": 1, "groups": 2},
        )
        for axes in (1, 2, 3)
    },
    "conv_general": lambda: (
        conv_operands(2),
        {"padding": ((1, -1), (0, 2)), "input_dilation": (2, 1), "groups": 2, "flip": True},
    ),
    "scaled_dot_product_attention": lambda: (
        attention_operands(),
        {"mask": "causal", "window": (1, 3), "sinks": randn(4), "return_lse": True},
    ),
    "varlen_attention": lambda: (
        (randn(7, 4, 8), randn(7, 2, 8), randn(7, 2, 6), torch.tensor([0, 3, 7])),
        {"mask": "causal", "dropout": 0.5, "seed": 3, "return_lse": True},
    ),
    "merge_attention": lambda: (
        ([randn(2, 4, 3, 6), randn(2, 4, 3, 6)], [randn(2, 4, 3), randn(2, 4, 3)]),
        {},
    ),
}
each_operator = pytest.mark.parametrize("name", CALLS)


class Recorder(TorchDispatchMode):
    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.call = op, args, kwargs
        return op(*args, **kwargs)


def compiled(function):
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, backend="aot_eager")


@each_operator
def test_opcheck(name):
    operands, options = CALLS[name]()
    with Recorder() as recorder:
        result = getattr(wootz, name)(*operands, **options)
    assert_close(result, getattr(wootz, name)(*operands, **options), rtol=0, atol=0)
    op, arguments, keywords = recorder.call
    assert op is getattr(torch.ops.wootz, name).default
    if name in ("quantized_matmul", "gather_qmm", "scaled_mm", "expert_layer"):
        arguments[0].requires_grad_()
    elif name.endswith(("mm", "mul")) or name.startswith("conv"):
        arguments[1].requires_grad_()
    checks = ["test_autograd_registration", "test_faketensor", "test_aot_dispatch_dynamic"]
    checks += ["test_schema"] * (name != "scaled_mm")  # It cannot compare 8-bit operands.
    torch.library.opcheck(op, arguments, keywords, test_utils=checks)


def test_every_plain_name_compiles():
    calls = {getattr(wootz, name): make() for name, make in CALLS.items()}

    def run_all(calls):
        return [op(*operands, **options) for op, (operands, options) in calls]

    assert_close(compiled(run_all)([*calls.items()]), run_all(calls.items()), rtol=0, atol=0)


def test_a_gradient_needs_no_import_but_wootz():
    script = """
import sys, torch, wootz
a = torch.ones(2, 3, requires_grad=True)
wootz.matmul(a, a.T).sum().backward()
assert (a.grad == 4).all() and "transformers" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_inductor(device):
    a, b = randn(24, 64, device=device).bfloat16(), randn(40, 64, device=device).bfloat16()
    torch.compiler.reset()

    def layer(a, b):
        return wootz.matmul(wootz.matmul(a, b.T), b).T

    assert torch.compile(layer, fullgraph=True)(a, b).equal(layer(a, b))


@pytest.mark.parametrize(
    "name",
    [
        name
        for name in CALLS
        if name not in ("merge_attention", "scaled_mm") and "quant" not in name
    ],
)
def test_autocast(name):
    operands, options = CALLS[name]()
    options.pop("out_dtype", None)
    with torch.autocast("cpu"):
        result = getattr(wootz, name)(*operands, **options)
    cast = [x.bfloat16() if x.is_floating_point() else x for x in operands]
    assert_close(result, getattr(wootz, name)(*cast, **options), rtol=0, atol=0)


def test_training_under_autocast(device):
    a, b = (randn(size, device=device, requires_grad=True) for size in [(24, 64), (64, 40)])
    with torch.autocast(device, torch.bfloat16):
        result = wootz.matmul(a, b)
    assert result.dtype == torch.bfloat16
    result.sum().backward()
    expected = a.detach().bfloat16().double().sum(0)[:, None].expand(64, 40)
    assert_close(b.grad, expected.float(), rtol=2**-8, atol=1e-5)


def test_eager_calls_bypass_the_dispatcher():
    a = torch.nn.Parameter(randn(4, 4))

    def dispatched():
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            wootz.matmul(a, a).sum().backward()
        return any(event.name == "wootz::matmul" for event in profile.events())

    assert not dispatched()
    with FlopCounterMode(display=False):
        assert dispatched()


@pytest.mark.parametrize(
    "context",
    [
        torch.no_grad,
        torch.enable_grad,
        partial(torch.autocast, "cpu"),
        partial(FlopCounterMode, display=False),
    ],
)
def test_checks_do_not_depend_on_the_route(context):
    a, x = randn(4, 4, requires_grad=True), randn(1, 8, 4, requires_grad=True)
    with context():
        with pytest.raises(TypeError, match=r"conv1d: stride is .*1\.9.*; pass a Python int"):
            wootz.conv1d(x, x, stride=np.float32(1.9))
        with pytest.raises(TypeError, match=r"(?s)addmm: alpha is Parameter.*pass a Python float"):
            wootz.addmm(a, a, a, alpha=torch.nn.Parameter(torch.tensor(2.0)))
        with pytest.raises(ValueError, match="matmul: b is on meta"):
            wootz.matmul(a, a.to("meta"))


def test_tensors_without_data():
    with FakeTensorMode():
        fake = torch.empty(2, 5, 7)
    for a in (fake, torch.empty(2, 5, 7, device="meta")):
        result = wootz.matmul(a, a.mT, out_dtype="bfloat16")
        assert (type(result), result.shape, result.dtype) == (type(a), (2, 5, 5), torch.bfloat16)
        with pytest.raises(ValueError, match=r"matmul: a has shape \(2, 5, 7\) and b \(2, 5, 7\)"):
            wootz.matmul(a, a)


def test_bad_options_are_named_without_data_too():
    x = torch.empty(1, 4, 4, 8, device="meta")
    with pytest.raises(TypeError, match=r"attention: window is 5; pass \(left, right\)"):
        wootz.scaled_dot_product_attention(x, x, x, window=5)
    with pytest.raises(TypeError, match=r"quantize_fp8: block is 128; pass \(rows, columns\)"):
        wootz.quantize_fp8(x, 128)
    with pytest.raises(ValueError, match="stride must be 1 or more"):
        wootz.conv2d(x, x, stride=(1, 0))


def test_bad_arguments_are_named_with_gradients_too():
    a = randn(4, 4, requires_grad=True)
    with pytest.raises(TypeError, match="matmul: b has type float64"):
        wootz.matmul(a, a.double())
    with pytest.raises(TypeError, match="matmul: out_dtype is 'int8'"):
        wootz.matmul(a, a, out_dtype="int8")
    with pytest.raises(ValueError, match="addmm: activation is 'tanh'"):
        wootz.addmm(a, a, a, activation="tanh")
    with pytest.raises(NotImplementedError, match="no backward pass in this call, so a "):
        wootz.matmul(a, a.detach().numpy()).sum().backward()
    with pytest.raises(RuntimeError, match="out and stream cannot be compiled"):
        compiled(lambda: wootz.matmul(a, a, out=torch.empty(4, 4)))()
