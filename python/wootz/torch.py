"""Wootz in PyTorch models.

Importing this module registers the operators as `torch.ops.wootz`. If Hugging Face transformers is
installed, it then accepts `attn_implementation="wootz"` and `experts_implementation="wootz"`.
"""

import warnings as _warnings
from importlib.util import find_spec as _find_spec
from typing import TypeVar as _TypeVar

from torch import nn as _nn

from wootz._torch import layers as _layers
from wootz._torch import operators as _operators  # noqa: F401

__all__ = ["accelerate"]

_Model = _TypeVar("_Model", bound=_nn.Module)


def accelerate(model: _Model) -> _Model:
    """Moves the linear and convolution layers of `model` onto Wootz, in place, and returns it.

    Parameters, hooks and `state_dict` keys stay as they are. A layer is left alone if it is of a
    subclass, or if its weight is not an ordinary float32, float16 or bfloat16 tensor. Linear layers
    can still be trained, but a backward pass through a convolution raises.
    """
    if not isinstance(model, _nn.Module):
        raise TypeError(f"accelerate: model is a {type(model).__name__}; pass a torch.nn.Module")
    for layer in model.modules():
        replacement = _layers.REPLACEMENTS.get(type(layer))
        if replacement is not None and _layers.has_plain_weight(layer):
            layer.__class__ = replacement
    return model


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
