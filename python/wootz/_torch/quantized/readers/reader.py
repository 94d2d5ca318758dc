"""What the readers share: checked access to settings and to tensors."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, TypeVar

import torch
from torch import Tensor

from wootz._torch.quantized.packed import Packed

Shape = tuple[int, ...]
_Scheme = TypeVar("_Scheme")


class Settings:
    """An object of config.json. `path` names it in messages."""

    def __init__(self, values: Any, path: str) -> None:
        if not isinstance(values, dict):
            raise ValueError(f"{path} is {values!r}, and must be an object")
        self.values: dict[str, Any] = values
        self.path = path

    def choice(self, name: str, supported: Iterable[Any], default: Any = None) -> Any:
        value, supported = self.values.get(name, default), list(supported)
        if not any(type(value) is type(each) and value == each for each in supported):
            listed = ", ".join(map(repr, supported))
            raise ValueError(f"{self.path}.{name} is {value!r}, and Wootz reads only {listed}")
        return value

    def group_size(self, default: int | None = None) -> int:
        """Of a format with zero points. -1 is the whole row."""
        size = self.values.get("group_size", default)
        if type(size) is not int or not (size == -1 or (size > 0 and size % 32 == 0)):
            raise ValueError(
                f"{self.path}.group_size is {size!r}, and Wootz reads only -1 and multiples of 32"
            )
        return size

    def part(self, name: str) -> "Settings":
        return Settings(self.values.get(name) or {}, f"{self.path}.{name}")

    def parts(self) -> Iterator["Settings"]:
        return (self.part(name) for name, x in self.values.items() if isinstance(x, dict))


class Layer:
    """The tensors whose names start with `prefix`. Those that are read leave the checkpoint."""

    def __init__(self, tensors: dict[str, Tensor], prefix: str) -> None:
        self._tensors, self.prefix = tensors, prefix

    def has(self, suffix: str) -> bool:
        return self.prefix + suffix in self._tensors

    def discard(self, *suffixes: str) -> None:
        for suffix in suffixes:
            self._tensors.pop(self.prefix + suffix, None)

    def take(self, suffix: str, shape: Shape, *dtypes: torch.dtype) -> Tensor:
        name = self.prefix + suffix
        if name not in self._tensors:
            raise ValueError(f"the tensor {name} is missing")
        tensor = self._tensors.pop(name)
        require_shape(name, tensor.shape, shape)
        if tensor.dtype not in dtypes:
            wanted = " or ".join(map(str, dtypes))
            raise ValueError(f"{name} has type {tensor.dtype}, and must have {wanted}")
        return tensor

    def take_words(self, suffix: str, shape: Shape) -> Tensor:
        return self.take(suffix, shape, torch.int32, torch.uint32).view(torch.int32)

    def take_bytes_as_words(self, suffix: str, shape: Shape) -> Tensor:
        data = self.take(suffix, shape, torch.uint8)
        return (data.clone() if data.data_ptr() % 4 else data).view(torch.int32)

    def best_fit(
        self, schemes: Collection[_Scheme], shapes: Callable[[_Scheme], dict[str, Shape | None]]
    ) -> _Scheme:
        """The config's scheme that this layer follows. A shape of None is an absent tensor.

        The shapes tell which it is, so the makers' several ways of naming layers need no reading.
        """

        def misfits(scheme: _Scheme) -> int:
            return sum(
                getattr(self._tensors.get(self.prefix + suffix), "shape", None) != shape
                for suffix, shape in shapes(scheme).items()
            )

        return min(schemes, key=misfits)


class Reader(ABC):
    suffixes: tuple[str, ...]  # A tensor with any of these shows that its layer is quantized.
    unused: tuple[str, ...] = ()  # Of tensors that only serve to quantize activations.

    @abstractmethod
    def read(self, layer: Layer, shape: Shape) -> Packed:
        """`shape` is the `(..., N, K)` that the model needs."""


def words_for(codes: int, bits: int) -> int:
    return -(-codes * bits // 32)


def require_shape(name: str, shape: Shape, wanted: Shape) -> None:
    if shape != wanted:
        raise ValueError(
            f"{name} has shape {tuple(shape)}, but config.json calls for {tuple(wanted)}"
        )


def require_whole_groups(layer: Layer, inputs: int, group_size: int) -> None:
    if inputs % group_size:
        raise ValueError(
            f"{layer.prefix} has {inputs} inputs, and Wootz needs a multiple of {group_size}"
        )
