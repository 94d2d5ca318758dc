"""Lets a model on meta tensors branch on values that need no weights, such as a mask's."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.weak import WeakTensorKeyDictionary


class MetaValues(TorchDispatchMode):
    """Remembers how each meta tensor was made, and repeats that on the CPU if `item()` asks."""

    def __init__(self) -> None:
        super().__init__()
        self._recipes = WeakTensorKeyDictionary()

    def __torch_dispatch__(
        self, op: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if op is torch.ops.aten._local_scalar_dense.default and args[0].is_meta:
            if args[0] not in self._recipes:
                raise ValueError("it reads a value that depends on its weights or its activations")
            return self._recipes[args[0]]().item()
        result = op(*args, **kwargs)
        if isinstance(result, Tensor) and result.is_meta:
            if op._schema.is_mutable and result._base is not None:
                self._recipes.pop(result._base, None)
            if "empty" not in op.name() and all(map(self._is_known, tree_leaves((args, kwargs)))):
                self._recipes[result] = _recipe(op, tree_map(self._maker, (args, kwargs)))
            else:
                self._recipes.pop(result, None)  # It may have been changed in place.
        return result

    def _is_known(self, argument: Any) -> bool:
        return not (isinstance(argument, Tensor) and argument.is_meta) or argument in self._recipes

    def _maker(self, argument: Any) -> Any:
        if isinstance(argument, Tensor):
            return self._recipes[argument] if argument.is_meta else lambda: argument.cpu().clone()
        return lambda: torch.device("cpu") if isinstance(argument, torch.device) else argument


def _recipe(op: Any, makers: Any) -> Callable[[], Any]:
    def make() -> Any:
        args, kwargs = tree_map(lambda maker: maker(), makers)
        return op(*args, **kwargs)

    return make
