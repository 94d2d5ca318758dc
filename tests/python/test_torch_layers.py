"""`wootz.torch.accelerate` on PyTorch's own layers."""

import copy
import pickle

import pytest
import torch
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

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
    assert type(accelerate(layer)).__name__.startswith("Wootz")
    for mode in (torch.no_grad, torch.enable_grad):
        with mode():
            assert_close(layer(x), expected, check_stride=True)


def test_channels_last_is_kept():
    layer, x = nn.Conv2d(4, 6, 3), torch.randn(2, 4, 7, 8).to(memory_format=torch.channels_last)
    assert_close(layer(x), accelerate(layer)(x), check_stride=True)


def test_a_transposed_convolution_takes_its_output_size():
    layer, x = nn.ConvTranspose2d(4, 6, 3, stride=2), torch.randn(2, 4, 5, 5)
    assert_close(layer(x, output_size=(12, 11)), accelerate(layer)(x, output_size=(12, 11)))


def test_a_network_keeps_its_parameters_and_answers(device):
    model, x = small_network(), torch.randn(4, 3, 8, 8)
    expected = model(x)
    before = model.to(device).state_dict(keep_vars=True)
    assert accelerate(model) is model
    after = model.state_dict(keep_vars=True)
    assert list(after) == list(before)
    assert all(after[name] is before[name] for name in before)
    with torch.no_grad():
        assert_close(pickle.loads(pickle.dumps(model))(x.to(device)).cpu(), expected)


def test_no_product_is_left_to_pytorch():
    model, x = small_network(), torch.randn(4, 3, 8, 8)

    def pytorch_flops():
        with FlopCounterMode(display=False) as counter:
            model(x)
        return counter.get_total_flops()

    assert pytorch_flops() > 0
    accelerate(model)
    assert pytorch_flops() == 0


def test_linear_layers_train():
    model, x = nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 3)), torch.randn(2, 5, 6)
    exact = copy.deepcopy(model).double()
    exact(x.double()).square().sum().backward()
    accelerate(model)(x).square().sum().backward()
    assert_close([p.grad for p in model.parameters()], [p.grad.float() for p in exact.parameters()])


def test_compiled_under_autocast():
    model, x = accelerate(small_network()), torch.randn(4, 3, 8, 8)
    with torch.autocast("cpu"):
        result = torch.compile(model, fullgraph=True, backend="aot_eager")(x)
        assert result.dtype == torch.bfloat16
        assert result.equal(model(x))


@pytest.mark.parametrize("context", [lambda: torch.device("meta"), FakeTensorMode])
def test_without_data(context):
    with context(), torch.no_grad():
        model = accelerate(small_network())
        assert model(torch.empty(4, 3, 8, 8)).shape == (4, 16)
    assert type(model[0]) is not nn.Conv2d


def test_layers_that_wootz_cannot_compute_are_left_alone():
    class Doubled(nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    model = accelerate(nn.Sequential(Doubled(2, 2), nn.Linear(2, 2).double()))
    assert [type(layer) for layer in model] == [Doubled, nn.Linear]


def test_a_misaligned_weight_is_copied():
    layer, x = nn.Linear(3, 2), torch.randn(4, 3)
    expected = layer(x)
    stored = bytearray(1) + layer.weight.detach().numpy().tobytes()
    layer.weight.data = torch.frombuffer(stored, dtype=torch.float32, offset=1).view(2, 3)
    assert_close(accelerate(layer)(x), expected)


def test_bad_input():
    with pytest.raises(TypeError, match="accelerate: model is a str; pass a torch"):
        accelerate("gpt2")
    with pytest.raises(ValueError, match=r"Conv2d: input has shape \(8, 8\); pass 4 axes, or 3"):
        accelerate(nn.Conv2d(3, 8, 3))(torch.randn(8, 8))
