"""From the primitive to XLA's custom call, whose attributes hold all that the handler needs."""

from collections.abc import Sequence
from typing import Any

import jax
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import mlir

from wootz._jax.calls import Blank, Call, Operand

TARGET = "wootz"

Axes = tuple[int, ...] | None  # An array is the transpose of its buffer by these.

_READ_IN_EITHER_ORDER = "a", "b", "up", "down"


def lower(ctx: Any, *operands: Any, call: Call) -> list[Any]:
    _check_one_device(call.name, ctx.module_context.axis_context)
    buffers, operand_axes = zip(*map(_buffer, call.operand_names, operands), strict=True)
    result_axes = _result_axes(call, operand_axes, len(ctx.avals_out))
    stored = [
        x if axes is None else x.update(shape=[x.shape[axes.index(i)] for i in range(x.ndim)])
        for x, axes in zip(ctx.avals_out, result_axes, strict=True)
    ]
    attributes = {
        "operator": call.name,
        "arguments": call.options,
        "batch_invariant": call.batch_invariant,
        "operand_axes": operand_axes,
        "result_axes": result_axes,
    }
    row_major = [range(ir.RankedTensorType(x.type).rank)[::-1] for x in buffers]
    results: Any = jax.ffi.ffi_lowering(TARGET, operand_layouts=row_major)(
        ctx.replace(avals_out=stored), *buffers, **_entries(attributes)
    )
    return [
        x if axes is None else stablehlo.transpose(x, axes)
        for x, axes in zip(results, result_axes, strict=True)
    ]


def _check_one_device(name: str, context: Any) -> None:
    """XLA cannot split a custom call, and would gather its operands onto each device in silence."""
    if isinstance(context, mlir.SPMDAxisContext):
        manual = context.manual_axes | set(context.mesh.manual_axes)
        is_split = any(size > 1 for axis, size in context.mesh.shape.items() if axis not in manual)
    else:
        is_split = context.num_devices > 1
    if is_split:
        raise NotImplementedError(
            f"wootz.{name} is in a program for several devices, and XLA cannot split it; call it "
            "inside jax.shard_map, over all axes of the mesh"
        )


def _buffer(name: str, value: Any) -> tuple[Any, Axes]:
    """Looks through the transposes that made a value, where kernels are as fast without them."""
    if name == "seed":
        seed_type = ir.RankedTensorType.get([], ir.IntegerType.get_signless(64))
        return stablehlo.bitcast_convert(seed_type, value), None
    found: tuple[Any, Axes] = value, None
    axes = tuple(range(ir.RankedTensorType(value.type).rank))
    while axes and getattr(value.owner, "name", None) == "stablehlo.transpose":
        step = list(ir.DenseI64ArrayAttr(value.owner.attributes["permutation"]))
        value, axes = value.owner.operands[0], tuple(step[axis] for axis in axes)
        if len(axes) - 1 in axes[-2 if name in _READ_IN_EITHER_ORDER else -1 :]:
            found = value, axes
    return found


def _result_axes(call: Call, operand_axes: Sequence[Axes], count: int) -> tuple[Axes, ...]:
    """A gradient lies as its operand does, and attention's result as `q`.

    The caller's transpose back then cancels the one that follows the custom call.
    """
    of = dict(zip(call.operand_names, operand_axes, strict=True))
    written = [name for name, x in call.options.items() if isinstance(x, Blank)]
    if written:
        return tuple(of.get(name.removeprefix("d_")) for name in written)
    return of.get("q"), *[None] * (count - 1)


def _entries(values: dict[str, Any]) -> dict[str, Any]:
    return {name: _attribute(x) for name, x in values.items() if x is not None}


def _attribute(x: Any) -> Any:
    """The reverse of python/src/xla/attribute.h."""
    if isinstance(x, Operand):
        x = {"operand": x.index}
    elif isinstance(x, tuple):
        x = {"length": len(x)} | {str(position): item for position, item in enumerate(x)}
    if isinstance(x, dict):
        return ir.DictAttr.get(_entries(x))
    if isinstance(x, str):
        return ir.StringAttr.get(x)
    if isinstance(x, bool | Blank):  # A binding asks of a gradient only whether it is wanted.
        return ir.BoolAttr.get(bool(x))
    if isinstance(x, int) and -(2**63) <= x < 2**63:
        return ir.IntegerAttr.get(ir.IntegerType.get_signless(64), x)
    return ir.FloatAttr.get(ir.F64Type.get(), float(x))
