"""Convolutions whose input, weight and result have PyTorch's contiguous layout."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

import wootz
from wootz._bench import BenchError
from wootz._bench.conv import PEER_NAMES, Conv
from wootz._bench.libraries import Array, Library, Shape
from wootz._bench.workload import Call, Check, Inputs, Workload


def channels_last(x: Array) -> Array:
    return x.movedim(1, -1) if hasattr(x, "movedim") else np.moveaxis(x, 1, -1)


def new_like(x: Array, shape: Shape) -> Array:
    return x.new_empty(shape) if hasattr(x, "new_empty") else np.empty_like(x, shape=shape)


@dataclass(frozen=True, kw_only=True)
class ConvFirst(Workload):
    op: str = "conv_first"
    n: int
    size: Shape
    c: int
    o: int
    r: int
    stride: int = 1
    padding: int = 0
    groups: int = 1
    transposed: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_choice("transposed", (False, True))
        is_list = isinstance(self.size, list | tuple) and 1 <= len(self.size) <= 3
        if not is_list or any(type(x) is not int or x < 1 for x in self.size):
            raise BenchError(f"size must be a list of one to three sizes, not {self.size!r}")
        object.__setattr__(self, "size", tuple(self.size))  # Workloads are hashed.
        _ = self.layer  # It checks the other fields.

    @cached_property
    def layer(self) -> Conv:
        """The same problem with its channels last."""
        shared = "dtype", "n", "c", "o", "r", "stride", "padding", "groups"
        op = f"conv{'_transpose' * self.transposed}{len(self.size)}d"
        return Conv(op=op, hw=self.size, **{name: getattr(self, name) for name in shared})

    @property
    def flops(self) -> int:
        return self.layer.flops

    @property
    def input_bytes(self) -> int:
        return self.layer.input_bytes

    @property
    def output_bytes(self) -> int:
        return self.layer.output_bytes

    @property
    def shape(self) -> str:
        return f"{self.layer.shape} channels first"

    def scaled(self, flops: float) -> "ConvFirst":
        smaller = self.layer.scaled(flops)
        return replace(self, n=smaller.n, size=smaller.size)

    def make_inputs(self, new_array: Callable[[Shape, str], Array]) -> Inputs:
        outer, inner = (self.c, self.o) if self.transposed else (self.o, self.c)
        weight_shape = outer, inner // self.groups, *(self.r,) * len(self.size)
        image = new_array((self.n, self.c, *self.size), self.dtype)
        return image, new_array(weight_shape, self.dtype)

    def filters(self, weight: Array) -> Array:
        """As Wootz takes them. It is a view, except for some transposed layers with groups."""
        if self.transposed:
            by_group = weight.reshape(self.groups, -1, *weight.shape[1:])
            weight = by_group.swapaxes(1, 2).reshape(self.o, -1, *weight.shape[2:])
        return channels_last(weight)

    def wootz_call(self) -> Call:
        options = {"stride": self.stride, "padding": self.padding, "groups": self.groups}
        convolve = partial(getattr(wootz, self.layer.op), **options)
        shape = self.n, self.o, *self.layer.out_size

        def call(image: Array, weight: Array) -> Array:
            result = new_like(image, shape)
            convolve(channels_last(image), self.filters(weight), out=channels_last(result))
            return result

        return call

    def peers(self, library: Library) -> dict[str, Call]:
        if library.name != "torch":
            return {}
        convolve = getattr(library.module.nn.functional, self.layer.op)
        call = partial(convolve, stride=self.stride, padding=self.padding, groups=self.groups)
        return {PEER_NAMES[library.device]: call}

    def checker(self, inputs: Inputs, library: Library) -> Check:
        is_right = self.layer.checker((channels_last(inputs[0]), self.filters(inputs[1])), library)
        return lambda result, owner: is_right(channels_last(result), owner)
