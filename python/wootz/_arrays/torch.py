"""PyTorch tensors. The extension has shortcuts for the ordinary cases of some of these methods."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NoReturn

import torch
from torch.autograd import forward_ad

from wootz._arrays.library import Description, Library
from wootz._arrays.streams import stream_handle


def _using_stream(device: torch.device, handle: int | None) -> AbstractContextManager[None]:
    if handle is None or device.type != "cuda":
        return nullcontext()
    if handle == 0:  # ExternalStream(0) would be a new stream.
        return torch.cuda.stream(torch.cuda.default_stream(device))
    return torch.cuda.stream(torch.cuda.ExternalStream(handle, device))


def draw_seed(device: torch.device, stream: Any) -> torch.Tensor:
    """On the device, so that the replay of a graph draws anew."""
    with nullcontext() if stream is None else _using_stream(device, stream_handle(stream)):
        return torch.randint(2**63 - 1, (1,), device=device)


def _no_backward_message(op: str, operands: Iterable[str]) -> str:
    code = "score_mod" if op.endswith("attention") else "epilogue"
    keywords = "out and stream" if op.startswith("conv") else f"out, stream and {code}"
    return (
        f"wootz.{op} has no backward pass in this call, so {' and '.join(operands)} cannot get a "
        f"gradient; pass only tensors, and none of {keywords}"
    )


class _NoGradient(torch.autograd.Function):
    """Puts a written result into the graph, so that a backward pass through it fails."""

    @staticmethod
    def forward(ctx: Any, result: torch.Tensor, message: str, *operands: Any) -> torch.Tensor:
        ctx.mark_dirty(result)
        ctx.message = message
        return result

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> NoReturn:
        raise NotImplementedError(ctx.message)


class PyTorch(Library):
    name = "PyTorch"
    has_streams = True

    def check_class(self, cls: Any, name: str) -> None:
        if cls.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            raise TypeError(
                f"{name} is a {cls.__name__}, which defines its values through "
                "__torch_dispatch__; pass an ordinary tensor"
            )

    def export(self, array: torch.Tensor, name: str, stream: int | None) -> Description:
        if array.is_nested:
            raise TypeError(f"{name} is a nested tensor; pass its parts, or a padded tensor")
        if array.layout != torch.strided:
            raise TypeError(f"{name} has layout {array.layout}; pass its .to_dense()")
        if torch._C._functorch.is_functorch_wrapped_tensor(array):
            raise TypeError(
                f"{name} has no memory of its own; call Wootz outside torch.func's transforms"
            )
        device = array.device
        if device.type != "cpu" and (device.type != "cuda" or torch.version.hip):
            raise ValueError(f"{name} is on {device}; move it to the CPU or to an NVIDIA GPU")
        if array.is_neg():
            with _using_stream(device, stream):
                array = array.detach().resolve_neg()
        dtype = str(array.dtype).removeprefix("torch.")
        gpu = device.index if device.type == "cuda" else None
        shape, size = tuple(array.shape), array.element_size()
        strides = [
            stride * size if n > 1 else 0 for n, stride in zip(shape, array.stride(), strict=True)
        ]
        return Description(array.data_ptr(), dtype, shape, tuple(strides), gpu, array)

    def current_stream(self, gpu: int) -> int:
        return int(torch.cuda.current_stream(gpu).cuda_stream)

    def check_per_thread_stream(self, op: str) -> None:
        raise ValueError(
            f"{op}: stream is the per-thread default stream, which PyTorch's allocator cannot "
            "tell from another thread's; pass a torch.cuda.Stream"
        )

    def empty(
        self, like: Any, shape: tuple[int, ...], dtype: str, gpu: int | None, stream: int | None
    ) -> Any:
        with _using_stream(like.device, stream):
            return like.new_empty(shape, dtype=getattr(torch, dtype))

    def check_writable(self, out: torch.Tensor, name: str) -> None:
        if out.is_neg():
            raise ValueError(f"{name} is a lazily negated view; pass its .resolve_neg()")
        if out.is_inference() and not torch.is_inference_mode_enabled():
            raise ValueError(
                f"{name} is an inference tensor, which is read-only outside "
                "torch.inference_mode(); pass its .clone()"
            )

    def mark_written(self, out: torch.Tensor, stream: int) -> None:
        torch.autograd.graph.increment_version(out)

    def needs_gradient(self, array: torch.Tensor, name: str) -> bool:
        if forward_ad.unpack_dual(array).tangent is not None:
            raise TypeError(
                f"{name} is a dual tensor, and there is no forward-mode derivative; "
                "pass its .detach()"
            )
        return array.requires_grad and torch.is_grad_enabled()

    def check_carries_gradients(self, op: str, operands: dict[str, Any], out: Any) -> None:
        if out is not None and not _may_change_in_place(out):
            raise ValueError(
                f"{op}: out is a leaf that requires grad, or a view whose changes autograd cannot "
                "record; pass another tensor, or call under torch.no_grad()"
            )

    def attach_gradients(self, op: str, operands: dict[str, Any], result: torch.Tensor) -> Any:
        return _NoGradient.apply(result, _no_backward_message(op, operands), *operands.values())


def _may_change_in_place(tensor: torch.Tensor) -> bool:
    """Autograd's own rule, which it would apply only after the tensor is written."""
    base = tensor._base
    if base is not None:
        autograd = torch._C._autograd
        if autograd._get_creation_meta(tensor) != autograd.CreationMeta.DEFAULT:
            return False
    return not any(x is not None and x.requires_grad and x.is_leaf for x in (tensor, base))


library = PyTorch()
