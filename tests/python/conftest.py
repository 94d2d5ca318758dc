import os
import sys

import pytest

# Workers share one GPU, and JAX would take most of its memory at the first use.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

pytest.register_assert_rewrite("attention_formula", "beneath", "harness")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("no GPU that PyTorch can use")


@pytest.fixture(autouse=True)
def _captures_check_only_their_own_thread(request, monkeypatch):
    """A thread of JAX polls its streams, which breaks both JAX and a capture in the global mode."""
    if request.node.get_closest_marker("gpu"):
        from torch.cuda import CUDAGraph

        def begin(graph, *arguments, original=CUDAGraph.capture_begin, **options):
            original(graph, *arguments, **options | {"capture_error_mode": "thread_local"})

        monkeypatch.setattr(CUDAGraph, "capture_begin", begin)


@pytest.fixture(autouse=True)
def _a_failure_repeats():
    if "torch" in sys.modules:
        sys.modules["torch"].manual_seed(0)


@pytest.fixture(autouse=True)
def _ends_with_stock_pytorch():
    yield
    if "wootz.torch" in sys.modules:
        sys.modules["wootz.torch"].disable()


@pytest.fixture
def _hopper():
    from wootz import _core

    if _core.cuda_info()["devices"][0]["code_path"] != "hopper":
        pytest.skip("needs the Hopper path")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    """Runs a test on every back end."""
    return request.param
