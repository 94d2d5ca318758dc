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
from wootz._bench.sampling import is_close, spread
from wootz._bench.training import CONV_PASSES, gradients_of
from wootz._bench.workload import Call, Check, Inputs, Workload

CONV_OPS = [f"{kind}{axes}d" for kind in ("conv", "conv_transpose") for axes in (1, 2, 3)]
PEER_NAMES = {"gpu": "cudnn", "cpu": "torch"}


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
    backward: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_choice("op", CONV_OPS)
        self.require_sizes("n", "c", "o", "r", "stride", "groups")
        self.require_choice("backward", (False, True))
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
        passes = CONV_PASSES if self.backward else 1
        return passes * 2 * self.n * pixels * math.prod(self.weight_shape)

    @property
    def input_bytes(self) -> int:
        return self.bytes_of(operands=True, result=self.backward)

    @property
    def output_bytes(self) -> int:
        return self.bytes_of(operands=self.backward, result=True)

    def bytes_of(self, operands: bool, result: bool) -> int:
        read = self.n * math.prod(self.size) * self.c + math.prod(self.weight_shape)
        written = self.n * math.prod(self.out_size) * self.o
        return (operands * read + result * written) * self.element_bytes

    @property
    def shape(self) -> str:
        image = "x".join(map(str, (self.n, *self.size, self.c)))
        text = f"{image} to {self.o}, {'x'.join([str(self.r)] * self.axes)}"
        if self.stride > 1:
            text += f" stride {self.stride}"
        if self.groups > 1:
            text += f" groups {self.groups}"
        return text + " transposed" * self.is_transposed + " backward" * self.backward

    def scaled(self, flops: float) -> "Conv":
        """Drops images, then shrinks the spatial axes by one factor. Moving a byte counts as 16."""

        def excess(each: Conv) -> float:
            return max(each.flops, 16 * each.bytes_moved) / flops

        smaller = narrow = replace(self, n=min(self.n, max(1, int(self.n / excess(self)))))
        # A transposed layer's filter need not fit its input.
        least, factor = 2 * self.padding + (1 if self.is_transposed else self.r), 1.0
        while smaller.n == 1 and excess(smaller) > 1 and max(smaller.size) > least:
            factor *= 0.99
            size = tuple(min(x, max(least, int(x * factor))) for x in self.size)
            smaller = replace(narrow, hw=size)
        return smaller

    def make_inputs(self, new_array: Callable[[Shape, str], Array]) -> Inputs:
        image = new_array((self.n, *self.size, self.c), self.dtype)
        return image, new_array(self.weight_shape, self.dtype)

    def all_inputs(self, library: Library, new_array: Callable[[Shape, str], Array]) -> Inputs:
        """The third is PyTorch's weight, with its channels last, and any fourth the gradient."""
        image, weight = self.make_inputs(new_array)
        g = [new_array((self.n, *self.out_size, self.o), self.dtype)] if self.backward else []
        if not self.is_transposed:
            return image, weight, weight, *g
        by_group = weight.reshape(self.groups, self.o // self.groups, -1, self.c // self.groups)
        swapped = library.empty(tuple(by_group.swapaxes(1, 3).shape), self.dtype)
        swapped[...] = by_group.swapaxes(1, 3)
        return image, weight, swapped.reshape(self.c, *self.weight_shape[1:-1], -1), *g

    def wootz_call(self) -> Call:
        convolve = getattr(wootz, self.op)

        def call(image: Array, weight: Array, _peer_weight: Array) -> Array:
            return convolve(image, weight, self.stride, self.padding, groups=self.groups)

        return gradients_of(call, (0, 1)) if self.backward else call

    def peers(self, library: Library) -> dict[str, Call]:
        if library.name != "torch":
            return {}
        call = partial(self.in_torch, library.module.nn.functional)
        return {PEER_NAMES[library.device]: gradients_of(call, (0, 2)) if self.backward else call}

    def in_torch(self, functional: Any, image: Array, _weight: Array, weight: Array) -> Array:
        op, stride, padding = self.op, [self.stride] * self.axes, [self.padding] * self.axes
        if self.axes == 1:  # PyTorch keeps channels last only with two or three axes.
            image, weight = image.unsqueeze(1), weight.unsqueeze(1)
            op, stride, padding = op.replace("1d", "2d"), [1, *stride], [0, *padding]
        result = getattr(functional, op)(
            image.movedim(-1, 1), weight.movedim(-1, 1), None, stride, padding, groups=self.groups
        ).movedim(1, -1)
        return result.squeeze(1) if self.axes == 1 else result

    def windows(self, pixels: Array, of_input: bool = False) -> tuple[Array, Array]:
        """For each of those outputs and each tap, the input pixel and whether there is one. With
        `of_input`, it leads from pixels of the input to outputs."""
        own, other = (self.size, self.out_size) if of_input else (self.out_size, self.size)
        # NumPy 2.4 unravels a long column wrongly, so the axis is added afterwards.
        coordinates: Array = np.unravel_index(pixels, (self.n, *own))
        source, *places = (x[:, None] for x in coordinates)
        taps = np.indices((self.r,) * self.axes).reshape(self.axes, -1)
        exists = np.ones((len(pixels), taps.shape[1]), bool)
        for place, tap, extent in zip(places, taps, other, strict=True):
            if self.is_transposed != of_input:
                position, remainder = np.divmod(place + self.padding - tap, self.stride)
                exists &= remainder == 0
            else:
                position = place * self.stride - self.padding + tap
            exists &= (position >= 0) & (position < extent)
            source = source * extent + position
        return source * exists, exists

    def checker(self, inputs: Inputs, library: Library) -> Check:
        if not self.backward:
            return self.pixel_checker(inputs[0], inputs[1], library)
        image, weight, _, g = inputs
        input_is_right = self.pixel_checker(g, weight, library, of_input=True)
        weight_is_right = self.tap_checker(image, g, library)
        return lambda found, owner: (
            input_is_right(found[0], owner) and weight_is_right(found[1], owner)
        )

    def pixel_checker(
        self, read: Array, weight: Array, library: Library, of_input: bool = False
    ) -> Check:
        """Checks some pixels of the result, or of the input's gradient from the result's."""
        pixels = spread(self.n * math.prod(self.size if of_input else self.out_size))
        sources, exists = self.windows(pixels, of_input)
        rows = library.to_float64(read.reshape(-1, read.shape[-1])[sources.ravel().tolist(), :])
        windows = (rows * exists.reshape(-1, 1)).reshape(*exists.shape, self.groups, -1)
        filters = library.to_float64(weight).reshape(
            self.groups, self.o // self.groups, -1, self.c // self.groups
        )
        form = "ptgf,gftc->pgc" if of_input else "ptgc,gftc->pgf"
        expected = np.einsum(form, windows, filters).reshape(len(pixels), -1)
        terms = max(1, int(exists.sum(1).max())) * windows.shape[-1]

        def is_right(result: Array, owner: Library) -> bool:
            sample = owner.to_float64(result.reshape(-1, expected.shape[1])[pixels, :])
            return is_close(sample, expected, terms, self.dtype)

        return is_right

    def tap_checker(self, image: Array, g: Array, library: Library) -> Check:
        """Checks the weight's gradient between the first channel and filter, and the last ones.
        PyTorch's transposed weight has them in the same places."""
        sources, exists = self.windows(np.arange(self.n * math.prod(self.out_size)))
        ends = 0, -1
        expected = [
            library.to_float64(g[..., end]).ravel()
            @ (library.to_float64(image[..., end]).ravel()[sources] * exists)
            for end in ends
        ]

        def is_right(d_weight: Array, owner: Library) -> bool:
            sample = np.array([owner.to_float64(d_weight[end, ..., end]).ravel() for end in ends])
            return is_close(sample, np.array(expected), len(sources), self.dtype)

        return is_right
