"""Whatever works on a stock model works after `wootz.torch.accelerate`, with the same result."""

import copy
import pickle

import pytest
import torch
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.testing import assert_close

import wootz.torch
from beneath import assert_near, on_wootz
from wootz.torch import accelerate

LAYERS = [
    (lambda: nn.Linear(6, 5), (2, 3, 6)),
    (lambda: nn.Linear(6, 5, bias=False), (6,)),
    (lambda: nn.Conv1d(4, 6, 3, stride=2, padding=1), (4, 9)),
    (lambda: nn.Conv2d(4, 6, (2, 4), padding="same", dilation=(3, 1), groups=2), (2, 4, 7, 8)),
    (lambda: nn.Conv2d(4, 6, 3, padding=(1, 2), padding_mode="reflect"), (2, 4, 7, 8)),
    (lambda: nn.Conv3d(4, 6, 2, padding=(0, 1, 2), bias=False), (1, 4, 3, 4, 5)),
    (lambda: nn.ConvTranspose1d(4, 6, 3, stride=2, output_padding=1), (4, 9)),
    (lambda: nn.ConvTranspose2d(4, 6, 3, (2, 3), padding=1, groups=2), (2, 4, 5, 6)),
    (lambda: nn.ConvTranspose3d(4, 6, 2, dilation=2), (1, 4, 3, 4, 5)),
]


def small_network():
    return nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 36, 16))


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(("make", "shape"), LAYERS)
def test_a_layer_gives_the_same_result(make, shape):
    layer, x = make(), torch.randn(shape)
    expected = copy.deepcopy(layer).double()(x.double()).float()
    with on_wootz():
        assert_close(accelerate(layer)(x), expected, check_stride=True)
    assert [row.reason for row in wootz.torch.report().rows] == [None]


def test_it_enables_wootz_and_leaves_the_model_as_it_is():
    model = small_network()
    before, printed = model.state_dict(keep_vars=True), repr(model)
    wootz.torch.report(clear=True)
    assert accelerate(model) is model
    assert repr(model) == printed
    assert all(x is before[name] for name, x in model.state_dict(keep_vars=True).items())
    model(torch.randn(4, 3, 8, 8))
    assert [row.operator for row in wootz.torch.report().rows] == ["addmm", "convolution"]


@pytest.mark.parametrize(("make", "shape"), LAYERS)
def test_a_layer_pickled_by_the_first_release_opens(make, shape):
    layer, x = make(), torch.randn(shape)
    kind, name = type(layer), type(layer).__name__
    stock_class = f"c{kind.__module__}\n{name}\n".encode()
    saved = pickle.dumps(layer, protocol=2)
    assert stock_class in saved
    saved = saved.replace(stock_class, f"cwootz._torch.layers\nWootz{name}\n".encode())
    assert_close(pickle.loads(saved)(x), layer(x))


def test_a_setting_that_changes_later():
    layer = accelerate(nn.Conv2d(2, 3, 3, padding=1))
    layer.padding = (0, 0)
    with on_wootz("convolution"):
        assert layer(torch.randn(1, 2, 8, 8)).shape == (1, 3, 6, 6)


def quantized_by_torchao(model):
    quantization = pytest.importorskip("torchao.quantization")
    quantization.quantize_(model, quantization.Int8WeightOnlyConfig())
    return model


CHANGES = {
    "double": lambda model: lambda x: model.double()(x.double()),
    "torchao": quantized_by_torchao,
    "quantize_dynamic": lambda model: torch.ao.quantization.quantize_dynamic(model, {nn.Linear}),
    "symbolic_trace": torch.fx.symbolic_trace,
    "grad": lambda model: torch.func.grad(lambda x: model(x).square().sum()),
}


@pytest.mark.filterwarnings("ignore:.*deprecated")
@pytest.mark.parametrize("change", CHANGES)
def test_a_model_that_changes_later(change):
    model, x = nn.Sequential(nn.Linear(32, 16)), torch.randn(4, 32)
    expected = CHANGES[change](copy.deepcopy(model))(x)
    with on_wootz():
        assert_close(CHANGES[change](accelerate(model))(x), expected)


def test_a_frozen_layer_does_not_save_its_input():
    layer, x = accelerate(nn.Linear(8, 8).requires_grad_(False)), torch.randn(4, 8).requires_grad_()
    with on_wootz("addmm", "mm"):
        h = x.clone()
        h += layer(h)
        h.sum().backward()
    assert_near(x.grad, (1 + layer.weight.double().sum(0)).expand(4, 8))


def test_autocast_keeps_one_cast_of_a_weight():
    layer, x, casts = accelerate(nn.Linear(8, 8)), torch.randn(4, 8, requires_grad=True), set()

    def note(saved):
        if saved.shape == (8, 8):
            casts.add(saved.data_ptr())
        return saved

    with (
        on_wootz("addmm"),
        torch.autocast("cpu"),
        torch.autograd.graph.saved_tensors_hooks(note, id),
    ):
        for _ in range(20):
            x = layer(x)
    assert len(casts) == 1


def test_an_offloaded_model_runs_on_wootz(device, tmp_path):
    dispatch_model = pytest.importorskip("accelerate").dispatch_model
    model, x = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8)), torch.randn(4, 8)
    expected = model(x)
    dispatch_model(
        model, {"0": 0 if device == "cuda" else "cpu", "1": "disk"}, offload_dir=tmp_path
    )
    with on_wootz("addmm"), torch.no_grad():
        assert_close(accelerate(model)(x.to(device)).cpu(), expected)
    assert wootz.torch.report().rows == (("addmm", device, None, 2),)


@pytest.mark.parametrize("context", [lambda: torch.device("meta"), FakeTensorMode])
def test_without_data(context):
    with context(), torch.no_grad():
        assert accelerate(small_network())(torch.empty(4, 3, 8, 8)).shape == (4, 16)


def test_a_misaligned_weight_is_copied():
    layer, x = nn.Linear(3, 2), torch.randn(4, 3)
    expected = layer(x)
    stored = bytearray(1) + layer.weight.detach().numpy().tobytes()
    layer.weight.data = torch.frombuffer(stored, dtype=torch.float32, offset=1).view(2, 3)
    with on_wootz():
        assert_close(layer(x), expected)
    assert "misaligned" in wootz.torch.report().rows[0].reason
    with on_wootz("addmm"):
        assert_close(accelerate(layer)(x), expected)


def test_a_convolution_reads_a_misaligned_weight():
    layer, x = nn.Conv2d(3, 2, 1), torch.randn(1, 3, 8, 8)
    expected = layer(x)
    for parameter in layer.parameters():
        stored = bytearray(1) + parameter.detach().numpy().tobytes()
        parameter.data = torch.frombuffer(stored, dtype=torch.float32, offset=1).view_as(parameter)
    with on_wootz("convolution"):
        assert_close(layer(x), expected)


def test_bad_input():
    with pytest.raises(TypeError, match="accelerate: model is a str; pass a torch"):
        accelerate("gpt2")
