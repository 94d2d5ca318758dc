"""Decides whether a call goes straight to the extension, or through autograd or the dispatcher."""

import sys
from functools import cache
from importlib import import_module
from typing import Any

from wootz import _core


def implementation(first: Any, *others: Any) -> Any:
    """`_core`, or a module of `_torch` with the same functions.

    The arguments are the arrays that could need a gradient. Every call pays for this function, and
    `torch.compile` traces it.
    """
    torch = sys.modules.get("torch")
    # While another thread imports PyTorch, the module lacks its classes.
    if torch is None or not hasattr(torch, "Tensor") or not isinstance(first, torch.Tensor):
        return _core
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


@cache
def _eager() -> Any:
    return import_module("wootz._torch.eager")
