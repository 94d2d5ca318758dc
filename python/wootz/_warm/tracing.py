"""Finds the calls that PyTorch code makes, by running it on meta tensors."""

import copy
import threading
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from wootz import _core
from wootz._device_code import DeviceFunction
from wootz._torch import dispatch
from wootz._warm.calls import Call, Fused, Slot
from wootz._warm.enabled import as_enabled
from wootz._warm.meta_values import MetaValues

_patching = threading.Lock()


def describe(function: str, arguments: dict[str, Any]) -> Call:
    """A call of `_core` on tensors."""
    sizes: list[int] = []

    def without_sizes(argument: Any) -> Any:
        if isinstance(argument, Tensor):
            sizes.extend((*argument.shape, *argument.stride(), int(argument.storage_offset())))
            return Slot(str(argument.dtype).removeprefix("torch."), argument.dim())
        if isinstance(argument, DeviceFunction):
            values = [  # Only a number's type reaches the source.
                (name, type(value)() if isinstance(value, int | float) else value)
                for name, value in argument._values.items()
            ]
            return Fused(argument._body, without_sizes(values))
        if isinstance(argument, list | tuple):
            return tuple(without_sizes(item) for item in argument)
        return argument

    return Call(function, without_sizes([*arguments.items()]), tuple(sizes))


def _empty_result(name: str, arguments: dict[str, Any], on_meta: Any = dispatch.call) -> Any:
    result, out = on_meta(name, arguments | {"out": None, "stream": None}), arguments["out"]
    if out is None:
        return result
    return (out, result[1]) if isinstance(result, tuple) else out


def calls_of(run: Callable[[int, int], object], batch: int, tokens: int) -> list[Call]:
    """The distinct calls of `run(batch, tokens)`, in their order."""
    calls: dict[Call, None] = {}
    thread = threading.get_ident()

    def noting(original: Callable[..., Any], name: str, arguments: dict[str, Any]) -> Any:
        if threading.get_ident() != thread:
            return original(name, arguments)
        calls[describe(name, arguments | {"stream": None})] = None
        return _empty_result(name, arguments)

    def noted(module: Any) -> Any:
        """A call on meta tensors goes to `dispatch` or, with users' code, to `_core`."""
        return patch.object(module, "call", partial(noting, module.call))

    try:
        with _patching, noted(dispatch), noted(_core), torch.no_grad(), MetaValues(), as_enabled():
            run(batch, tokens)
    except Exception as error:
        raise ValueError(
            f"warm: the model does not run on meta tensors, with a batch of {batch} and {tokens} "
            f"tokens: {error}"
        ) from error
    return list(calls)


def _without_memory(x: Tensor) -> Tensor:
    storage = torch.empty(x.untyped_storage().nbytes() // x.itemsize, dtype=x.dtype, device="meta")
    meta = storage.as_strided(x.shape, x.stride(), x.storage_offset())
    # Even without gradients, `requires_grad` decides how PyTorch folds a batch into a product.
    return nn.Parameter(meta, x.requires_grad) if isinstance(x, nn.Parameter) else meta


def meta_copy(model: nn.Module) -> nn.Module:
    """A copy for inference, as running a model may leave tensors in it."""
    held = [value for layer in model.modules() for value in vars(layer).values()]
    tensors = [*model.parameters(), *model.buffers(), *(x for x in held if isinstance(x, Tensor))]
    return copy.deepcopy(model, {id(x): _without_memory(x) for x in tensors}).eval()


def _meta_input(x: Tensor) -> Tensor:
    """A model may branch on its masks and lengths, whose values `MetaValues` sees in `to`."""
    return _without_memory(x) if x.is_floating_point() else x.to("meta")


def run_on_inputs(model: nn.Module, inputs: Any, batch: int, tokens: int) -> None:
    if callable(inputs):
        with torch.device("meta"):
            inputs = inputs(batch, tokens)
    if isinstance(inputs, Mapping):
        inputs = dict(inputs)
    inputs = tree_map_only(Tensor, _meta_input, inputs)
    if isinstance(inputs, dict):
        model(**inputs)
    else:
        model(*(inputs if isinstance(inputs, tuple) else (inputs,)))
