"""Registers `torch.ops.wootz`: each operator's kernel, shapes, autocast rule and backward pass."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor

from wootz import _core
from wootz._arrays.torch import no_backward_message
from wootz._torch import backward, gradients, shapes

ops = torch.ops.wootz

_library = torch.library.Library("wootz", "DEF")
_COMMON = 'ScalarType? out_dtype=None, str precision="float32"'
_AUTOCAST_KEYS = {"cpu": "AutocastCPU", "cuda": "AutocastCUDA"}


class Declaration(NamedTuple):
    names: Sequence[str]
    cast: Sequence[int]  # The places of the arguments that autocast converts.
    rule: Callable[..., gradients.Gradients] | None


DECLARATIONS: dict[str, Declaration] = {}


def _define(
    schema: str,
    kernel: Callable[..., Any],
    shape: Callable[..., Any],
    rule: Callable[..., gradients.Gradients] | None = None,
    *,
    autocast: Sequence[str] = (),
) -> None:
    """`schema` has {} where the arguments of every operator go. `autocast` names what is cast."""
    _library.define(schema.format(_COMMON), tags=[torch.Tag.pt2_compliant_tag])
    name = schema.partition("(")[0]
    op = getattr(ops, name).default
    names = [argument.name for argument in op._schema.arguments]
    defaults = [argument.default_value for argument in op._schema.arguments]
    cast = [names.index(each) for each in autocast]
    DECLARATIONS[name] = Declaration(names, cast, rule)

    def completed(function: Callable[..., Any]) -> Callable[..., Any]:
        """The dispatcher leaves out trailing arguments that have their default values."""
        return lambda *arguments: function(*arguments, *defaults[len(arguments) :])

    _library.impl(name, completed(partial(_run, kernel)), "CompositeExplicitAutograd")
    torch.library.register_fake(op, completed(shape), lib=_library)
    for device, key in _AUTOCAST_KEYS.items():
        _library.impl(name, partial(_autocast, op, device, cast), key)
    setup: Callable[..., None]
    if rule is None:
        setup, differentiate = _remember_inputs, partial(_refuse_backward, name, names)
    else:
        setup, differentiate = partial(backward.save, names), partial(backward.differentiate, rule)
    torch.library.register_autograd(op, differentiate, setup_context=setup, lib=_library)


def _run(kernel: Callable[..., Any], *arguments: Any) -> Any:
    with torch.no_grad():  # Below autograd, an operand may still say that it requires grad.
        return kernel(*arguments)


def autocast_operand(x: Any, device: str) -> Any:
    is_eligible = x is not None and x.is_floating_point() and x.dtype != torch.float64
    return x.to(torch.get_autocast_dtype(device)) if is_eligible else x


def _autocast(op: Any, device: str, cast: Sequence[int], *arguments: Any) -> Any:
    key = getattr(torch._C.DispatchKey, _AUTOCAST_KEYS[device])
    with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(key)):
        return op(
            *(autocast_operand(x, device) if i in cast else x for i, x in enumerate(arguments))
        )


def _remember_inputs(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
    def describe(x: Any) -> Any:
        if isinstance(x, Tensor):
            return x.shape, x.dtype
        return [describe(item) for item in x] if isinstance(x, list) else None

    ctx.descriptions = [describe(x) for x in inputs]


def _refuse_backward(op: str, names: Sequence[str], ctx: Any, *g: Tensor) -> tuple[Any, ...]:
    """`torch.compile` traces this even for inference, so only running the result may raise."""
    needs = ctx.needs_input_grad
    wanted = [n for n, x in zip(names, needs, strict=False) if x is True or (x and any(x))]
    message = no_backward_message(op, wanted)

    def refuse(need: Any, description: Any) -> Any:
        if isinstance(need, list | tuple):
            return [refuse(*item) for item in zip(need, description, strict=True)]
        return ops._no_backward(g, message, *description) if need else None

    return tuple(refuse(*item) for item in zip(needs, ctx.descriptions, strict=False))


def _raise_no_backward(g: Sequence[Tensor], message: str, *description: Any) -> NoReturn:
    raise NotImplementedError(message)


_library.define("_no_backward(Tensor[] g, str message, SymInt[] shape, ScalarType dtype) -> Tensor")
_library.impl("_no_backward", _raise_no_backward, "CompositeExplicitAutograd")
torch.library.register_fake(
    "wootz::_no_backward",
    lambda g, message, shape, dtype: g[0].new_empty(shape, dtype=dtype),
    lib=_library,
)


def _kernel(function: Callable[..., Any], *first: Any) -> Callable[..., Any]:
    """The extension's function without its `out` and its `stream`."""
    return lambda *arguments: function(*first, *arguments[:-2], None, *arguments[-2:], None)


def _per_axis(values: Sequence[int]) -> Any:
    return values[0] if len(values) == 1 else values


def _conv(function: Callable[..., Any], axes: int, *arguments: Any) -> Any:
    unpacked = (_per_axis(x) if isinstance(x, list) else x for x in arguments)
    return _kernel(function, axes)(*unpacked)


def _conv_general(input: Tensor, weight: Tensor, *arguments: Any) -> Any:
    stride, lows, highs, kernel_dilation, input_dilation = arguments[:5]
    padding = _per_axis(lows) if lows == highs else (lows, highs)
    geometry = _per_axis(stride), padding, _per_axis(kernel_dilation), _per_axis(input_dilation)
    return _kernel(_core.conv_general)(input, weight, *geometry, *arguments[5:])


def _attention(q: Tensor, k: Tensor, v: Tensor, *arguments: Any) -> Any:
    scale, mask, sinks, left, right, softcap, kv_lengths, page_table, return_lse = arguments[:-2]
    window = None if left is None and right is None else (left, right)
    options = scale, mask, sinks, window, softcap, kv_lengths, page_table, return_lse
    result = _kernel(_core.scaled_dot_product_attention)(q, k, v, *options, *arguments[-2:])
    return result if return_lse else (result, q.new_empty(0, dtype=torch.float32))


_define(
    "matmul(Tensor a, Tensor b, {}) -> Tensor",
    _kernel(_core.matmul),
    shapes.matmul,
    gradients.matmul,
    autocast=["a", "b"],
)
_define(
    "addmm(Tensor c, Tensor a, Tensor b, float alpha=1., float beta=1., str? activation=None, {})"
    " -> Tensor",
    _kernel(_core.addmm),
    shapes.addmm,
    gradients.addmm,
    autocast=["c", "a", "b"],
)
_define(
    "gather_mm(Tensor a, Tensor b, Tensor? lhs_indices=None, Tensor? rhs_indices=None,"
    " bool sorted_indices=False, Tensor? c=None, Tensor? c_indices=None, float alpha=1.,"
    " float beta=1., str? activation=None, {}) -> Tensor",
    _kernel(_core.gather_mm),
    shapes.gather_mm,
    gradients.gather_mm,
    autocast=["a", "b", "c"],
)
_define(
    "segmented_mm(Tensor a, Tensor b, Tensor segments, {}) -> Tensor",
    _kernel(_core.segmented_mm),
    shapes.segmented_mm,
    gradients.segmented_mm,
    autocast=["a", "b"],
)
_define(
    "block_masked_mm(Tensor a, Tensor b, int block_size=64, Tensor? mask_out=None,"
    " Tensor? mask_lhs=None, Tensor? mask_rhs=None, {}) -> Tensor",
    _kernel(_core.block_masked_mm),
    shapes.block_masked_mm,
    gradients.block_masked_mm,
    autocast=["a", "b"],
)
for _axes in (1, 2, 3):
    _define(
        f"conv{_axes}d(Tensor input, Tensor weight, SymInt[] stride=[1], SymInt[] padding=[0],"
        " SymInt[] dilation=[1], SymInt groups=1, Tensor? bias=None, str? activation=None, {})"
        " -> Tensor",
        partial(_conv, _core.conv, _axes),
        shapes.conv,
        autocast=["input", "weight"],
    )
    _define(
        f"conv_transpose{_axes}d(Tensor input, Tensor weight, SymInt[] stride=[1],"
        " SymInt[] padding=[0], SymInt[] dilation=[1], SymInt[] output_padding=[0],"
        " SymInt groups=1, Tensor? bias=None, str? activation=None, {}) -> Tensor",
        partial(_conv, _core.conv_transpose, _axes),
        shapes.conv_transpose,
        autocast=["input", "weight"],
    )
_define(
    "conv_general(Tensor input, Tensor weight, SymInt[] stride=[1], SymInt[] padding_low=[0],"
    " SymInt[] padding_high=[0], SymInt[] kernel_dilation=[1], SymInt[] input_dilation=[1],"
    " SymInt groups=1, bool flip=False, Tensor? bias=None, str? activation=None, {}) -> Tensor",
    _conv_general,
    shapes.conv_general,
    autocast=["input", "weight"],
)
_define(
    "scaled_dot_product_attention(Tensor q, Tensor k, Tensor v, float? scale=None,"
    " Tensor? mask=None, Tensor? sinks=None, SymInt? window_left=None, SymInt? window_right=None,"
    " float? softcap=None, Tensor? kv_lengths=None, Tensor? page_table=None,"
    " bool return_lse=False, {}) -> (Tensor, Tensor)",
    _attention,
    shapes.scaled_dot_product_attention,
    autocast=["q", "k", "v"],
)
_define(
    "merge_attention(Tensor[] outputs, Tensor[] lses, {}) -> (Tensor, Tensor)",
    _kernel(_core.merge_attention),
    shapes.merge_attention,
)
