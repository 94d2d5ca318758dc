"""The experts of transformers' models, beside their own eager code."""

from importlib import import_module

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import wootz.torch
from beneath import assert_near

SIZES = {
    "hidden_size": 32,
    **dict.fromkeys(("intermediate_size", "moe_intermediate_size"), 24),
    **dict.fromkeys(("num_experts", "num_local_experts", "n_routed_experts"), 4),
    "swiglu_limit": 1.5,
}
MODELS = {
    "mixtral": ("MixtralExperts", "MixtralConfig"),
    "qwen3_moe": ("Qwen3MoeExperts", "Qwen3MoeConfig"),
    "deepseek_v3": ("DeepseekV3Experts", "DeepseekV3Config"),
    "gpt_oss": ("GptOssExperts", "GptOssConfig"),
    "nemotron_h": ("NemotronHExperts", "NemotronHConfig"),
    "openai_privacy_filter": ("OpenAIPrivacyFilterExperts", "OpenAIPrivacyFilterConfig"),
    "minimax_m3_vl": ("MiniMaxM3VLExperts", "MiniMaxM3VLTextConfig"),
    "deepseek_v4": ("DeepseekV4Experts", "DeepseekV4Config"),
    "hy_v4": ("HYV4Experts", "HYV4Config"),
    "glm5_next": ("Glm5NextTextExperts", "Glm5NextTextConfig"),
}


class Operators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.names.add(func.name())
        return func(*args, **kwargs or {})


def experts_of(name, device):
    models = pytest.importorskip(f"transformers.models.{name}.modeling_{name}")
    if not hasattr(models, MODELS[name][0]):
        pytest.skip("this version of transformers names these experts otherwise")
    config = getattr(
        import_module(f"transformers.models.{name}.configuration_{name}"), MODELS[name][1]
    )()
    for key, value in SIZES.items():
        setattr(config, key, value)
    module = getattr(models, MODELS[name][0])(config).to(device)
    for parameter in module.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    return module


def compare_with_eager(module, device):
    """Returns the operators that the forward pass ran."""
    x, shares = (torch.randn(9, n, device=device, requires_grad=True) for n in (32, 2))
    ids, g = torch.rand(9, 4, device=device).topk(2).indices, torch.randn_like(x)
    found = []
    for implementation in "eager", "wootz":
        module.config._experts_implementation = implementation
        with Operators() as seen:
            result = module(x, ids, shares)
        found.append([result, *torch.autograd.grad(result, [x, shares, *module.parameters()], g)])
    for expected, actual in zip(*found, strict=True):
        assert_near(actual, expected, slack=10)
    return seen.names


@pytest.mark.parametrize("name", MODELS)
def test_a_known_gate_is_one_call(device, name):
    ran = compare_with_eager(experts_of(name, device), device)
    assert [each for each in ran if each.startswith("wootz")] == ["wootz::expert_layer"]


@pytest.mark.parametrize(
    "change",
    [
        {"act_fn": torch.nn.Tanh()},
        {"_apply_gate": lambda z: z[..., 24:] * torch.nn.functional.silu(z[..., :24])},
    ],
)
def test_another_gate_runs_between_two_products(device, change):
    module = experts_of("mixtral", device)
    for key, value in change.items():
        setattr(module, key, value)
    assert "wootz::gather_mm" in compare_with_eager(module, device)


def test_offloaded_quantized_experts_are_fetched():
    model = torch.nn.ModuleList([experts_of("gpt_oss", "cpu")])
    wootz.torch.quantize(model, mode="fp8")
    given = torch.randn(9, 32), torch.randint(4, (9, 2)), torch.rand(9, 2)
    expected = model[0](*given)
    pytest.importorskip("accelerate").cpu_offload(
        model[0], torch.device("cpu"), offload_buffers=True
    )
    assert model[0].down_proj.weight.is_meta
    assert_near(model[0](*given), expected, slack=10)
