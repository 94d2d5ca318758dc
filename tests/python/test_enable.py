"""`wootz.torch.enable()` and `report()`, with the rest of PyTorch above them."""

import copy
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import wootz.torch
from beneath import assert_near, on_wootz
from harness import in_new_process

ATTENTION = "scaled_dot_product_attention"
EVERYTHING = "addmm", "convolution", ATTENTION


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches, self.qkv = nn.Conv2d(8, 64, 2, stride=2), nn.Linear(64, 192)

    def forward(self, x):
        tokens = self.patches(x).flatten(2).mT.contiguous()
        q, k, v = self.qkv(tokens).unflatten(2, (3, 2, 32)).permute(2, 0, 3, 1, 4)
        return nn.functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)


@pytest.fixture
def block(device, monkeypatch):
    """A model, its input, and the float64 twin of each."""
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    torch.manual_seed(0)
    model, x = Block().to(device), torch.randn(2, 8, 8, 8, device=device)
    return model, x, copy.deepcopy(model).double(), x.double()


def is_enabled():
    wootz.torch.report(clear=True)
    torch.ones(2, 2) @ torch.ones(2, 2)
    return bool(wootz.torch.report().rows)


def test_switching():
    assert not is_enabled()
    with wootz.torch.enable():
        with wootz.torch.enable():
            assert is_enabled()
        assert is_enabled()
    assert not is_enabled()
    wootz.torch.enable()
    wootz.torch.enable()
    assert is_enabled()
    wootz.torch.disable()
    wootz.torch.disable()
    assert not is_enabled()


def test_an_error_leaves_the_block():
    with pytest.raises(RuntimeError, match="cannot be multiplied"), wootz.torch.enable():
        torch.ones(2, 3) @ torch.ones(2, 3)
    assert not is_enabled()


def test_a_slower_call_stays_with_pytorch():
    a = torch.randn(64, 4, 4)
    stock = a @ a
    wootz.torch.report(clear=True)
    with wootz.torch.enable():
        assert (a @ a).equal(stock)
    (row,) = wootz.torch.report().rows
    assert row.reason.startswith(("slower: a batch of small matrices", "not yet timed"))


def product_without_a_compiler():
    a = torch.randn(65, 65, device="cuda")
    with warnings.catch_warnings(record=True) as caught, on_wootz():
        warnings.simplefilter("always")
        assert_near(a @ a @ a, (a.cpu().double() @ a.cpu().double() @ a.cpu().double()).cuda())
    return [str(each.message) for each in caught], str(wootz.torch.report())


@pytest.mark.gpu
def test_a_gpu_that_wootz_cannot_use_stays_with_pytorch():
    messages, report = in_new_process(product_without_a_compiler, WOOTZ_CUDA_VERSION="11")
    assert messages == [
        "Wootz leaves GPU calls to PyTorch: WOOTZ_CUDA_VERSION is '11': use 12 or 13"
    ]
    assert "2  PyTorch: Wootz cannot use this GPU" in report


def test_the_report_counts_calls_and_gives_reasons():
    a = torch.randn(8, 8)
    with on_wootz():
        a @ a @ a
        a.double() @ a.double()
    report = wootz.torch.report(clear=True)
    assert str(report).splitlines() == [
        "operator  device  calls  ran on",
        "mm        cpu         2  Wootz",
        "mm        cpu         1  PyTorch: a type other than float32, float16 and bfloat16",
    ]
    assert report.rows[0]._asdict() == {
        "operator": "mm",
        "device": "cpu",
        "reason": None,
        "calls": 2,
    }
    assert str(wootz.torch.report()).startswith("No product, convolution or attention has run")


@pytest.mark.parametrize(
    "wrap", [lambda f: f, lambda f: lambda x: checkpoint(f, x, use_reentrant=False)]
)
def test_training(block, wrap):
    model, x, exact, exact_x = block
    exact(exact_x).square().sum().backward()
    with on_wootz(*EVERYTHING, "mm"):
        wrap(model)(x).square().sum().backward()
    for ours, wanted in zip(model.parameters(), exact.parameters(), strict=True):
        assert_near(ours.grad, wanted.grad, slack=3)


def test_inference_mode_and_determinism(block):
    model, x, exact, exact_x = block
    torch.use_deterministic_algorithms(True)
    try:
        with on_wootz(*EVERYTHING), torch.inference_mode():
            result = model(x)
            assert result.is_inference()
            assert result.equal(model(x))
    finally:
        torch.use_deterministic_algorithms(False)
    assert_near(result, exact(exact_x))


def test_autocast(block, device):
    model, x, exact, exact_x = block
    with on_wootz(*EVERYTHING), torch.autocast(device, torch.bfloat16):
        result = model(x)
    assert result.dtype == torch.bfloat16
    assert_near(result, exact(exact_x))


@pytest.mark.parametrize(("backend", "dynamic"), [("inductor", False), ("aot_eager", True)])
def test_compiled(block, backend, dynamic):
    model, x, exact, exact_x = block
    torch.compiler.reset()
    compiled = torch.compile(model, backend=backend, dynamic=dynamic, fullgraph=True)
    with on_wootz():
        compiled(x).sum().backward()
    with on_wootz("convolution", ATTENTION, "mm"):
        result = compiled(x)
        (gradient,) = torch.autograd.grad(result.square().sum(), model.qkv.weight)
    assert_near(result, exact(exact_x))
    (expected,) = torch.autograd.grad(exact(exact_x).square().sum(), exact.qkv.weight)
    assert_near(gradient, expected, slack=3)


def test_an_exported_graph_holds_only_pytorchs_operators(block):
    model, x, exact, exact_x = block
    with on_wootz():
        program = torch.export.export(model, (x,))
    assert "wootz" not in program.graph_module.code
    assert_near(program.module()(x), exact(exact_x))


@pytest.mark.gpu
def test_a_cuda_graph_on_a_side_stream():
    model, x = Block().cuda().bfloat16(), torch.randn(2, 8, 8, 8, device="cuda").bfloat16()
    graph = torch.cuda.CUDAGraph()
    with on_wootz(*EVERYTHING), torch.no_grad(), torch.cuda.graph(graph):
        result = model(x)
    x.normal_()
    graph.replay()
    assert_near(result, model.double()(x.double()))


@pytest.mark.filterwarnings("ignore:.*(performance drop|deprecated)")
def test_the_transforms_of_torch_func(device):
    def results(a, b):
        def f(row):
            return (row[None] @ b).tanh().sum()

        product = torch.func.functionalize(lambda x: torch.mm(x, b).add_(1))
        tangent = torch.func.jvp(lambda x: x @ b, (a,), (a,))[1]
        return torch.vmap(torch.func.grad(f))(a), torch.func.hessian(f)(a[0]), product(a), tangent

    a, b = torch.randn(2, 16, 16, device=device) / 4
    with on_wootz("mm"):
        found = results(a, b)
    for ours, exact in zip(found, results(a.double(), b.double()), strict=True):
        assert_near(ours, exact)


def test_subclasses_and_modes_see_pytorchs_operators(device):
    a, b = (torch.randn(16, 16, device=device) for _ in range(2))
    with on_wootz("mm"), FlopCounterMode(display=False) as counter:
        pair = TwoTensor(a, b) @ a
    assert counter.get_total_flops() == 2 * 16**3
    assert_near(pair.b, b.double() @ a.double())
    with on_wootz("mm"), torch.device("meta"):
        assert (a @ b).device == a.device


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_other_threads_run_during_a_call(dtype):
    a, ticks = torch.randn(1500, 1500, dtype=dtype), 0
    with on_wootz():
        worker = threading.Thread(target=torch.mm, args=(a, a))
        worker.start()
        while worker.is_alive():
            time.sleep(0)
            ticks += 1
    assert ticks > 20


def test_threads_share_the_kernels(device):
    a = torch.randn(8, 64, 64, device=device)
    with on_wootz("mm"), ThreadPoolExecutor(4) as pool:
        squares = torch.stack(list(pool.map(lambda x: x @ x, a)))
    assert_near(squares, a.double() @ a.double())
    assert wootz.torch.report().rows[0].calls == 8


def threads_after_a_limit():
    torch.set_num_threads(1)
    with on_wootz("mm"):
        torch.ones(256, 256) @ torch.ones(256, 256)
    return wootz._core.cpu_info()["threads"]


def test_pytorchs_thread_count_applies():
    assert in_new_process(threads_after_a_limit) == 1


def test_a_vision_transformer_of_timm(device):
    model = pytest.importorskip("timm").create_model("vit_tiny_patch16_224", depth=2).to(device)
    x = torch.randn(2, 3, 224, 224, device=device)
    wootz.torch.report(clear=True)
    with wootz.torch.enable(), torch.no_grad():
        result = model.eval()(x)
    assert (ATTENTION, device, None, 2) in wootz.torch.report().rows
    assert_near(result, model.double()(x.double()), torch.float16)


def test_a_unet_of_diffusers(device):
    model = pytest.importorskip("diffusers").UNet2DConditionModel(
        block_out_channels=(64, 64),
        layers_per_block=1,
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        cross_attention_dim=32,
        attention_head_dim=2,
    )
    x, text = torch.randn(2, 4, 16, 16, device=device), torch.randn(2, 77, 32, device=device)
    wootz.torch.report(clear=True)
    with wootz.torch.enable(), torch.no_grad():
        result = model.to(device).eval()(x, 5, text).sample
    assert (ATTENTION, device, None) in [row[:3] for row in wootz.torch.report().rows]
    assert_near(result, model.double()(x.double(), 5, text.double()).sample, torch.float16)
