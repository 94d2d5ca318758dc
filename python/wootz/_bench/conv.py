"""Convolutions: their inputs, peers and reference."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

import wootz
from wootz._bench import BenchError
from wootz._bench.libraries import Array, Library, Shape
from wootz._bench.matmul import is_close, spread
from wootz._bench.workload import Call, Check, Inputs, Workload

CONV_OPS = [f"{kind}{axes}d" for kind in ("conv", "conv_transpose") for axes in (1, 2, 3)]


@dataclass(frozen=True, kw_only=True)
class Conv(Workload):
    op: str = "conv2d"
    n: int
    hw: int | Shape
    c: int
    o: int
    r: int
    stride: int = 1
    padding: int = 0
    groups: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_choice("op", CONV_OPS)
        self.require_sizes("n", "c", "o", "r", "stride", "groups")
        if isinstance(self.hw, list):
            object.__setattr__(self, "hw", tuple(self.hw))  # Workloads are hashed.
        if len(self.size) != self.axes or any(type(x) is not int or x < 1 for x in self.size):
            raise BenchError(f"hw must be one size or a list of {self.axes}, not {self.hw!r}")
        if type(self.padding) is not int or self.padding < 0:
            raise BenchError(f"padding must be an integer of 0 or more, not {self.padding!r}")
        if self.c % self.groups or self.o % self.groups:
            raise BenchError(f"c and o must be multiples of groups, {self.groups}")
        if min(self.out_size) < 1:
            raise BenchError(f"hw, r, stride and padding leave no output in {self.shape}")

    @property
    def axes(self) -> int:
        return int(self.op[-2])

    @property
    def is_transposed(self) -> bool:
        return "transpose" in self.op

    @property
    def size(self) -> Shape:
        return self.hw if isinstance(self.hw, tuple) else (self.hw,) * self.axes

    @property
    def out_size(self) -> Shape:
        lost = self.r - 2 * self.padding
        if self.is_transposed:
            return tuple((x - 1) * self.stride + lost for x in self.size)
        return tuple((x - lost) // self.stride + 1 for x in self.size)

    @property
    def weight_shape(self) -> Shape:
        return self.o, *(self.r,) * self.axes, self.c // self.groups

    @property
    def flops(self) -> int:
        pixels = math.prod(self.size if self.is_transposed else self.out_size)
        return 2 * self.n * pixels * math.prod(self.weight_shape)

    @property
    def input_bytes(self) -> int:
        elements = self.n * math.prod(self.size) * self.c + math.prod(self.weight_shape)
        return elements * self.element_bytes

    @property
    def output_bytes(self) -> int:
        return self.n * math.prod(self.out_size) * self.o * self.element_bytes

    @property
    def shape(self) -> str:
        image = "x".join(map(str, (self.n, *self.size, self.c)))
        text = f"{image} to {self.o}, {'x'.join([str(self.r)] * self.axes)}"
        if self.stride > 1:
            text += f" stride {self.stride}"
        if self.groups > 1:
            text += f" groups {self.groups}"
        return text + " transposed" * self.is_transposed

    def scaled(self, flops: float) -> "Conv":
        """Drops images, then shrinks the spatial axes by one factor. Moving a byte counts as 16."""

        def excess(each: Conv) -> float:
            return max(each.flops, 16 * each.bytes_moved) / flops

        smaller = narrow = replace(self, n=min(self.n, max(1, int(self.n / excess(self)))))
        least, factor = self.r + 2 * self.padding, 1.0
        while smaller.n == 1 and excess(smaller) > 1 and max(smaller.size) > least:
            factor *= 0.99
            size = tuple(min(x, max(least, int(x * factor))) for x in self.size)
            smaller = replace(narrow, hw=size)
        return smaller

    def make_inputs(self, new_array: Callable[[Shape, str], Array]) -> Inputs:
        image = new_array((self.n, *self.size, self.c), self.dtype)
        return image, new_array(self.weight_shape, self.dtype)

    def all_inputs(self, library: Library, new_array: Callable[[Shape, str], Array]) -> Inputs:
        """The third is PyTorch's weight, with its channels last."""
        image, weight = self.make_inputs(new_array)
        if not self.is_transposed:
            return image, weight, weight
        by_group = weight.reshape(self.groups, self.o // self.groups, -1, self.c // self.groups)
        swapped = library.empty(tuple(by_group.swapaxes(1, 3).shape), self.dtype)
        swapped[...] = by_group.swapaxes(1, 3)
        return image, weight, swapped.reshape(self.c, *self.weight_shape[1:-1], -1)

    def wootz_call(self) -> Call:
        convolve = getattr(wootz, self.op)
        return lambda image, weight, _peer_weight: convolve(
            image, weight, self.stride, self.padding, groups=self.groups
        )

    def peers(self, library: Library) -> dict[str, Call]:
        if library.name != "torch":
            return {}
        name = "cudnn" if library.device == "gpu" else "torch"
        return {name: partial(self.in_torch, library.module.nn.functional)}

    def in_torch(self, functional: Any, image: Array, _weight: Array, weight: Array) -> Array:
        op, stride, padding = self.op, [self.stride] * self.axes, [self.padding] * self.axes
        if self.axes == 1:  # PyTorch keeps channels last only with two or three axes.
            image, weight = image.unsqueeze(1), weight.unsqueeze(1)
            op, stride, padding = op.replace("1d", "2d"), [1, *stride], [0, *padding]
        result = getattr(functional, op)(
            image.movedim(-1, 1), weight.movedim(-1, 1), None, stride, padding, groups=self.groups
        ).movedim(1, -1)
        return result.squeeze(1) if self.axes == 1 else result

    def windows(self, pixels: list[int]) -> tuple[Array, Array]:
        """For each of those outputs and each tap, the input pixel and whether there is one."""
        source, *places = np.unravel_index(np.array(pixels)[:, None], (self.n, *self.out_size))
        taps = np.indices((self.r,) * self.axes).reshape(self.axes, -1)
        exists = np.ones((len(pixels), taps.shape[1]), bool)
        for place, tap, extent in zip(places, taps, self.size, strict=True):
            if self.is_transposed:
                position, remainder = np.divmod(place + self.padding - tap, self.stride)
                exists &= remainder == 0
            else:
                position = place * self.stride - self.padding + tap
            exists &= (position >= 0) & (position < extent)
            source = source * extent + position
        return source * exists, exists

    def checker(self, inputs: Inputs, library: Library) -> Check:
        pixels = spread(self.n * math.prod(self.out_size))
        sources, exists = self.windows(pixels)
        rows = library.to_float64(inputs[0].reshape(-1, self.c)[sources.ravel().tolist(), :])
        depth = self.c // self.groups
        windows = (rows * exists.reshape(-1, 1)).reshape(*exists.shape, self.groups, depth)
        weight = library.to_float64(inputs[1]).reshape(self.groups, -1, exists.shape[1], depth)
        expected = np.einsum("ptgc,gftc->pgf", windows, weight).reshape(-1, self.o)
        terms = exists.shape[1] * depth

        def is_right(result: Array, owner: Library) -> bool:
            sample = owner.to_float64(result.reshape(-1, self.o)[pixels, :])
            return is_close(sample, expected, terms, self.dtype)

        return is_right
