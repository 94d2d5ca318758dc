"""Subclasses of PyTorch's layers that differ only in how they compute their result."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

import wootz
from wootz._routing import implementation


def affine(x: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
    """`x @ weight + bias`. Decoding is bound by host time, so it skips the public functions."""
    if bias is None:
        return implementation(x, weight).matmul(x, weight, None, None, "float32", None)
    return implementation(x, weight, bias).addmm(
        bias, x, weight, 1.0, 1.0, None, None, None, "float32", None
    )


class WootzLinear(nn.Linear):
    def forward(self, input: Tensor) -> Any:
        return affine(input, self.weight.t(), self.bias)


def _is_channels_last(x: Tensor) -> bool:
    return x.dim() > 3 and not x.is_contiguous() and x.stride(1) == 1


def _convolve(layer: Any, input: Tensor, convolve: Callable[[Tensor], Tensor]) -> Tensor:
    """Runs a channels-last `convolve`, and gives the memory format that PyTorch's layer would."""
    weight = layer.weight
    if input.dim() not in (weight.dim() - 1, weight.dim()):
        raise ValueError(
            f"{type(layer).__name__}: input has shape {tuple(input.shape)}; pass "
            f"{weight.dim()} axes, or {weight.dim() - 1} without a batch"
        )
    if input.dim() < weight.dim():
        return _convolve(layer, input[None], convolve)[0]
    result = convolve(input.movedim(1, -1)).movedim(-1, 1)
    return result if _is_channels_last(input) or _is_channels_last(weight) else result.contiguous()


class _Conv(nn.modules.conv._ConvNd):
    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        amounts = self._reversed_padding_repeated_twice  # It also spells out padding="same".
        if self.padding_mode != "zeros":
            input = nn.functional.pad(input, amounts, mode=self.padding_mode)
            amounts = [0] * len(amounts)
        padding = amounts[-2::-2], amounts[::-2]
        geometry = self.stride, padding, self.dilation, 1, self.groups
        return _convolve(
            self,
            input,
            lambda x: wootz.conv_general(x, weight.movedim(1, -1), *geometry, bias=bias),
        )


class _ConvTranspose(nn.modules.conv._ConvTransposeNd):
    def forward(self: Any, input: Tensor, output_size: list[int] | None = None) -> Tensor:
        axes = len(self.kernel_size)
        output_padding = self._output_padding(
            input, output_size, self.stride, self.padding, self.kernel_size, axes, self.dilation
        )
        weight = self.weight.unflatten(0, (self.groups, -1)).movedim(1, -1).flatten(0, 1)
        geometry = self.stride, self.padding, self.dilation, output_padding, self.groups
        op = (wootz.conv_transpose1d, wootz.conv_transpose2d, wootz.conv_transpose3d)[axes - 1]
        return _convolve(self, input, lambda x: op(x, weight, *geometry, bias=self.bias))


class WootzConv1d(_Conv, nn.Conv1d):
    pass


class WootzConv2d(_Conv, nn.Conv2d):
    pass


class WootzConv3d(_Conv, nn.Conv3d):
    pass


class WootzConvTranspose1d(_ConvTranspose, nn.ConvTranspose1d):
    pass


class WootzConvTranspose2d(_ConvTranspose, nn.ConvTranspose2d):
    pass


class WootzConvTranspose3d(_ConvTranspose, nn.ConvTranspose3d):
    pass


REPLACEMENTS: dict[type[nn.Module], type[nn.Module]] = {
    nn.Linear: WootzLinear,
    nn.Conv1d: WootzConv1d,
    nn.Conv2d: WootzConv2d,
    nn.Conv3d: WootzConv3d,
    nn.ConvTranspose1d: WootzConvTranspose1d,
    nn.ConvTranspose2d: WootzConvTranspose2d,
    nn.ConvTranspose3d: WootzConvTranspose3d,
}


def has_plain_weight(layer: nn.Module) -> bool:
    """Whether Wootz can read it, unlike a weight of float64, or a quantised or sharded one."""
    weight = layer.weight
    return (
        type(weight) in (nn.Parameter, Tensor, torch._subclasses.FakeTensor)
        and weight.dtype in (torch.float32, torch.float16, torch.bfloat16)
        and weight.layout == torch.strided
    )
