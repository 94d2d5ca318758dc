"""The gradients of the convolutions, beside autograd's of their definition in float64."""

import random
from functools import partial

import pytest
import torch
from torch.nn import functional

import wootz
from beneath import DTYPES, assert_near, in_float64, layout, poison, scattered

OPERANDS = "input", "weight", "bias"
NAMES = [f"{kind}{axes}d" for kind in ("conv", "conv_transpose") for axes in (1, 2, 3)]
ACTIVATIONS = {
    None: lambda x: x,
    "relu": torch.relu,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "silu": functional.silu,
}


def general_formula(x, weight, *, padding, kernel_dilation, input_dilation, flip, **options):
    """With channels first."""
    extents = [(n - 1) * gap + 1 for n, gap in zip(x.shape[2:], input_dilation, strict=True)]
    dilated = x.new_zeros(*x.shape[:2], *extents)
    dilated[(..., *(slice(None, None, gap) for gap in input_dilation))] = x
    sides = [side for pair in reversed([*zip(*padding, strict=True)]) for side in pair]
    padded = functional.pad(dilated, [max(side, 0) for side in sides])
    cropped = functional.pad(padded, [min(side, 0) for side in sides])
    weight = weight.flip(list(range(2, x.dim()))) if flip else weight
    convolve = getattr(functional, f"conv{x.dim() - 2}d")
    return convolve(cropped, weight, dilation=kernel_dilation, **options)


def formula(name, input, weight, activation=None, out_dtype=None, **options):
    x, weight = input.movedim(-1, 1), weight.movedim(-1, 1)
    if "transpose" in name:
        weight = weight.unflatten(0, (options.get("groups", 1), -1)).transpose(1, 2).flatten(0, 1)
    convolve = general_formula if name == "conv_general" else getattr(functional, name)
    return ACTIVATIONS[activation](convolve(x, weight.contiguous(), **options)).movedim(1, -1)


def check(name, arguments, wanted=OPERANDS, wrap=lambda f: f, rng=None):
    leaves = [arguments[x].requires_grad_() for x in wanted if arguments.get(x) is not None]
    result = wrap(getattr(wootz, name))(**arguments)
    g = scattered(rng or random.Random(0), result.shape, result.dtype, result.device)
    poison(leaves)
    found = torch.autograd.grad(result, leaves, g)
    exact = {
        key: x.detach().cpu().requires_grad_() if key in OPERANDS and x is not None else x
        for key, x in in_float64(arguments).items()
    }
    exact_leaves = [exact[x] for x in wanted if exact.get(x) is not None]
    expected = torch.autograd.grad(formula(name, **exact), exact_leaves, g.cpu().double())
    coarsest = max((x.dtype for x in (g, *leaves)), key=lambda dtype: torch.finfo(dtype).eps)
    for leaf, actual, right in zip(leaves, found, expected, strict=True):
        assert layout(actual) == layout(torch.empty_like(leaf))
        assert_near(actual.cpu(), right, coarsest)


def draw(rng, name, dtype, device):
    axes = rng.choice([1, 2, 3]) if name == "conv_general" else int(name[-2])

    def each(*values):
        return [rng.choice(values) for _ in range(axes)]

    def tensor(*shape):
        x = scattered(rng, shape, dtype, device)
        return rng.choice([x, x.contiguous(), x.movedim(-1, 1).contiguous().movedim(1, -1)])

    groups = rng.choice([1, 1, 2, 8])
    channels, filters = rng.choice([1, 3, 8]), rng.choice([1, 5, 8])
    taps, stride, dilation = each(1, 2, 3), each(1, 2, 3), each(1, 1, 2)
    extents = [(t - 1) * d + rng.choice([3, 4, 7]) for t, d in zip(taps, dilation, strict=True)]
    if name == "conv_general":
        geometry = {"padding": (each(-1, 0, 2), each(-1, 0, 3)), "kernel_dilation": dilation}
        geometry |= {"input_dilation": each(1, 2, 3), "flip": rng.random() < 0.5}
    else:
        geometry = {"padding": each(0, 1), "dilation": dilation}
    if "transpose" in name:
        geometry["output_padding"] = [rng.randrange(step) for step in stride]
    return geometry | {
        "input": tensor(rng.choice([1, 2]), *extents, groups * channels),
        "weight": tensor(groups * filters, *taps, channels),
        "bias": rng.choice([None, scattered(rng, [groups * filters], dtype, device)]),
        "stride": stride,
        "groups": groups,
    }


def layer(device="cpu", dtype=torch.float32, **options):
    shapes = (2, 7, 6, 8), (16, 3, 3, 8), (16,)
    tensors = (torch.randn(shape, device=device).to(dtype) / 2 for shape in shapes)
    return dict(zip(OPERANDS, tensors, strict=True)) | options


@pytest.mark.parametrize("name", [*NAMES, "conv_general"])
def test_any_geometry_layout_and_choice_of_gradients(device, name):
    rng = random.Random(name)
    for dtype in DTYPES * (1 if device == "cuda" else 20):
        arguments = draw(rng, name, dtype, device)
        wanted = OPERANDS
        if device == "cpu":
            arguments["activation"] = rng.choice([None, None, *ACTIVATIONS])
            wanted = rng.choice([OPERANDS, ["input"], ["weight"], ["weight", "bias"]])
        check(name, arguments, wanted, rng=rng)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("name", ["conv2d", "conv_transpose2d"])
def test_activations(device, name, activation):
    check(name, layer(device, torch.bfloat16, stride=2, padding=1, activation=activation))


def test_each_gradient_has_its_operands_type(device):
    arguments = layer(device, torch.bfloat16, out_dtype=torch.float32)
    check(
        "conv2d",
        arguments | {"weight": arguments["weight"].half(), "bias": arguments["bias"].float()},
    )


def test_the_gradient_of_a_sum_and_of_a_broadcast_input(device):
    image, weight = torch.ones(4, device=device), torch.ones(2, 3, 4, device=device)
    wootz.conv1d(image.requires_grad_().expand(3, 5, 4), weight.requires_grad_()).sum().backward()
    assert (image.grad == 3 * 3 * 3 * 2).all()
    assert (weight.grad == 3 * 3).all()


@pytest.mark.parametrize("empty", ["batch", "channels", "filters"])
def test_empty_sums_are_zero(device, empty):
    n, c, o = (0 if each == empty else 2 for each in ("batch", "channels", "filters"))
    x, weight, bias = (
        torch.ones(shape, device=device, requires_grad=True) for shape in [(n, 5, c), (o, 3, c), o]
    )
    poison([x, weight, bias])
    wootz.conv1d(x, weight, bias=bias).sum().backward()
    assert not x.grad.any()
    assert not weight.grad.any()
    assert (bias.grad == 3 * n).all()


def test_the_same_call_gives_the_same_bits(device):
    x, weight, g = (
        torch.randn(shape, device=device).bfloat16().requires_grad_()
        for shape in [(16, 30, 30, 8), (16, 3, 3, 8), (16, 28, 28, 16)]
    )
    first, second = (torch.autograd.grad(wootz.conv2d(x, weight), (x, weight), g) for _ in "12")
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def compiled(function, **options):
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, **{"backend": "aot_eager"} | options)


@pytest.mark.parametrize("wrap", [lambda f: f, compiled], ids=["eager", "compiled"])
@pytest.mark.parametrize(
    ("wanted", "activation", "needed"),
    [
        (["input"], None, {"weight"}),
        (["weight", "bias"], None, {"input"}),
        (["bias"], None, set()),
        (["input"], "relu", {"weight"}),
        (["bias"], "gelu", set(OPERANDS)),
    ],
)
def test_only_what_is_needed_is_saved(wrap, wanted, activation, needed):
    arguments, saved = layer(activation=activation), set()

    def note(x):
        saved.add(x.data_ptr())
        return x

    def watched(function):
        def call(**given):
            with torch.autograd.graph.saved_tensors_hooks(note, lambda x: x):
                return wrap(function)(**given)

        return call

    check("conv2d", arguments, wanted, watched)
    assert {name for name in OPERANDS if arguments[name].data_ptr() in saved} == needed


@pytest.mark.parametrize("name", ["conv2d", "conv_transpose1d", "conv_general"])
@pytest.mark.parametrize("wanted", [OPERANDS, ["input"]])
def test_compiled_with_symbolic_sizes(name, wanted):
    rng = random.Random(name)
    arguments = draw(rng, name, torch.float32, "cpu") | {"activation": "relu"}
    check(name, arguments, wanted, partial(compiled, dynamic=True))


def test_inductor(device):
    arguments = layer(device, torch.bfloat16, stride=2, padding=1, activation="relu")
    check("conv2d", arguments, wrap=partial(compiled, backend="inductor"))


def test_autocast(device):
    def with_autocast(function):
        return torch.autocast(device, torch.bfloat16)(function)

    check("conv2d", layer(device, stride=2, padding=1), wrap=with_autocast)


def test_a_changed_operand_or_relu_result_is_noticed():
    arguments = layer(activation="relu")
    arguments["weight"].requires_grad_()
    for changed in "input", "result":
        result = wootz.conv2d(**arguments)
        (arguments | {"result": result})[changed].add_(1)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            result.sum().backward()


def test_what_has_no_gradient_says_so():
    arguments = layer()
    x, weight = arguments["input"].requires_grad_(), arguments["weight"].requires_grad_()
    (d_x,) = torch.autograd.grad(wootz.conv2d(x, weight).sum(), x, create_graph=True)
    with pytest.raises(NotImplementedError, match="convolutions have no gradients of their own"):
        d_x.square().sum().backward()
    written = wootz.conv2d(x.detach(), weight, out=torch.empty(2, 5, 4, 16))
    with pytest.raises(NotImplementedError, match=r"so weight cannot .* none of out and stream"):
        written.sum().backward()


@pytest.mark.gpu
def test_both_passes_replay_in_a_graph():
    arguments = layer("cuda", torch.bfloat16, stride=2, padding=1)
    g = torch.randn(2, 4, 3, 16, device="cuda").bfloat16()

    def gradients():
        leaves = {name: arguments[name].detach().requires_grad_() for name in OPERANDS}
        return torch.autograd.grad(wootz.conv2d(**arguments | leaves), [*leaves.values()], g)

    gradients()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        found = gradients()
    g.normal_()
    graph.replay()
    torch.testing.assert_close(found, gradients(), rtol=0, atol=0)
