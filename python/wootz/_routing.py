"""Decides whether a call goes straight to the extension, or through PyTorch or JAX."""

from functools import cache
from importlib import import_module
from typing import Any

from wootz import _core

# Takes the calls that PyTorch has no part in. `import wootz.jax` replaces it.
outside_torch: Any = _core


def implementation(first: Any, *others: Any) -> Any:
    """`_core`, or a module of `_torch` or `_jax` with the same `call`.

    The arguments are the arrays that could need a gradient. Every call pays for this function, and
    `torch.compile` traces it.
    """
    # `sys.modules` would tell too, but tracing it fails when it grows meanwhile.
    if not hasattr(type(first), "__torch_dispatch__"):
        return outside_torch
    import torch

    if (
        torch.compiler.is_dynamo_compiling()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._is_tracing()
        or first.is_meta
        or (type(first) is not torch.Tensor and hasattr(first, "fake_mode"))
    ):
        from wootz._torch import dispatch

        return dispatch
    if not torch._C._is_any_autocast_enabled():
        if not torch.is_grad_enabled():
            return _core
        if not first.requires_grad:
            for array in others:
                if getattr(array, "requires_grad", False):
                    break
            else:
                return _core
    return _eager()


def items_of(arrays: Any) -> Any:
    return arrays if isinstance(arrays, (list, tuple)) and arrays else (None,)


def seed_for(first: Any, dropout: Any, stream: Any) -> Any:
    """Only PyTorch has a generator to draw from."""
    is_off = isinstance(dropout, (float, int)) and dropout == 0
    if is_off or not hasattr(type(first), "__torch_dispatch__"):
        return None
    from wootz._arrays.torch import draw_seed

    return draw_seed(first.device, stream)


@cache
def _eager() -> Any:
    return import_module("wootz._torch.eager")
