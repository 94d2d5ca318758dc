"""Wootz in PyTorch programs: `wootz.torch.enable()` is the one line.

Importing this module registers the operators as `torch.ops.wootz`. If Hugging Face transformers is
installed, it then accepts `attn_implementation="wootz"` and `experts_implementation="wootz"`.
"""

import os as _os
import warnings as _warnings
from collections.abc import Sequence as _Sequence
from contextlib import AbstractContextManager as _ContextManager
from importlib.util import find_spec as _find_spec
from typing import Any as _Any
from typing import Literal as _Literal
from typing import TypeVar as _TypeVar

import torch as _torch
from torch import nn as _nn

from wootz._declaration import QuantizationMode as _Mode
from wootz._torch import aten as _aten
from wootz._torch import operators as _operators  # noqa: F401
from wootz._torch import report as _report
from wootz._torch.quantized import conversion as _conversion
from wootz._torch.quantized import layers as _layers

__all__ = ["accelerate", "disable", "enable", "from_pretrained", "quantize", "report"]

_Model = _TypeVar("_Model", bound=_nn.Module)


def enable() -> _ContextManager[None]:
    """Runs PyTorch's products, convolutions and attention on Wootz, in every thread.

    A call that Wootz cannot take, or does more slowly, stays with PyTorch. It lasts until
    `disable()`, or to the end of the block in `with wootz.torch.enable():`.
    """
    return _aten.Enabled()


def disable() -> None:
    """Gives every call back to PyTorch."""
    _aten.switch(False)


def report(*, clear: bool = False) -> _report.Report:
    """Which calls ran on Wootz under `enable()`, which stayed with PyTorch, and why.

    The result prints as a table. Its `rows` have `operator`, `device`, `reason` and `calls`, and
    `reason` is None for those that ran on Wootz. With `clear`, the counts start again from zero.
    """
    return _report.collect(clear)


def accelerate(model: _Model) -> _Model:
    """Calls `enable()`, and returns `model` with every parameter at an address that Wootz can read.

    A parameter that is mapped from a file, as GPT-2's are, may start at any byte. It is copied.
    """
    if not isinstance(model, _nn.Module):
        raise TypeError(f"accelerate: model is a {type(model).__name__}; pass a torch.nn.Module")
    try:
        enable()
    except RuntimeError as error:
        _warnings.warn(f"accelerate leaves the model on PyTorch: {error}", stacklevel=2)
    for parameter in model.parameters():
        is_plain = type(parameter) is _nn.Parameter and parameter.layout == _torch.strided
        if is_plain and parameter.is_cpu and parameter.data_ptr() % parameter.element_size():
            parameter.data = parameter.data.clone()
    return model


def from_pretrained(
    name_or_folder: str | _os.PathLike[str],
    *,
    quantize_activations: bool | None = None,
    **transformers_options: _Any,
) -> _Any:
    """Loads a quantized Hugging Face model, whose weights stay quantized.

    It reads the formats of MLX, compressed-tensors, GPTQ, AWQ, gpt-oss and `fp8`. The options are
    those of transformers' `from_pretrained`, such as `device_map` and `dtype`. A checkpoint that is
    damaged or of another format raises a ValueError, which names the tensor or the setting.

    Args:
        quantize_activations: As in `quantize`, for the layers of 8-bit floats. None also follows
            a checkpoint that quantizes only weights.
    """
    from wootz._torch.quantized import loading

    _check_activations("from_pretrained", quantize_activations)
    loaded = loading.from_pretrained(_os.fspath(name_or_folder), transformers_options)
    model = loaded[0] if isinstance(loaded, tuple) else loaded
    _layers.choose_activations(model, quantize_activations)
    return loaded


def quantize(
    model: _Model,
    bits: int | None = None,
    group_size: int | None = None,
    mode: _Mode | _Literal["fp8"] = "affine",
    *,
    skip: _Sequence[str] = (),
    quantize_activations: bool | None = None,
) -> _Model:
    """Quantizes the linear layers, embeddings and experts of `model` in place, and returns it.

    The `save_pretrained` of a model of transformers then writes MLX's format, or `fp8`.

    Args:
        bits: As in `wootz.quantize`, like the next two. The default is 4 bits in groups of 64.
        mode: Also "fp8": 8-bit floats with a scale for each 128 x 128, but not in embeddings.
        skip: Names of modules that stay as they are, such as "lm_head". `*` is a wildcard.
        quantize_activations: Whether layers in "fp8" round their inputs to 8 bits too. None is on
            a GPU with many rows. An input that needs a gradient is never rounded.
    """
    if not isinstance(model, _nn.Module):
        raise TypeError(f"quantize: model is a {type(model).__name__}; pass a torch.nn.Module")
    _check_activations("quantize", quantize_activations)
    format = _conversion.format_for(bits, group_size, mode, quantize_activations)
    _conversion.quantize(model, format, [skip] if isinstance(skip, str) else skip)
    return model


def _check_activations(function: str, value: object) -> None:
    if not isinstance(value, bool | None):
        raise TypeError(f"{function}: quantize_activations is {value!r}; pass True, False or None")


def _register_with_transformers() -> None:
    if _find_spec("transformers") is None:
        return
    try:
        from wootz._torch import transformers
    except ImportError as error:
        message = f"Wootz is not registered with transformers, and needs version 5 of it: {error}"
        _warnings.warn(message, stacklevel=1)
    else:
        transformers.register()


_register_with_transformers()
