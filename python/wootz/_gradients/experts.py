"""The backward pass of `expert_layer`."""

from typing import Any

import wootz
from wootz._expert_layer import CODING, TRAINED
from wootz._gradients.framework import Arguments, Array, Framework, Gradients, Needs


def _project(fw: Framework, rows: Array, name: str, ids: Array, given: Arguments) -> Array:
    weights, scales, bias = (given[name + part] for part in ("", "_scales", "_bias"))
    options: Arguments = {"rhs_indices": ids, "precision": given["precision"]}
    if bias is not None:
        options |= {"c": bias[:, None], "c_indices": ids}
    if scales is None:
        return wootz.gather_mm(rows, weights.mT, **options)
    if weights.dtype == fw.xp.float8_e4m3fn:
        return wootz.scaled_mm(
            rows, weights.mT, None, scales.mT if scales.ndim > 1 else scales, **options
        )
    return wootz.gather_qmm(
        rows,
        weights,
        scales,
        given[name + "_offsets"],
        group_size=rows.shape[-1] // scales.shape[-1],
        bits=32 * weights.shape[-1] // rows.shape[-1],
        mode=given["mode"],
        global_scale=given[name + "_global_scale"],
        **options,
    )


def _in_steps(
    fw: Framework, x: Array, ids: Array, shares: Array, gate: str | None, **given: Any
) -> Array:
    """The layer from operators whose gradients have gradients."""
    sharpness, limit, activation = given["sharpness"], given["limit"], given["activation"]
    gates = values = _project(fw, x[:, None, None], "up", ids, given)
    if gate == "halves":
        half = gates.shape[-1] // 2
        gates, values = gates[..., :half], gates[..., half:]
    elif gate == "interleaved":
        gates, values = gates[..., ::2], gates[..., 1::2]
    if limit is not None:
        gates, values = fw.xp.clip(gates, None, limit), fw.xp.clip(values, -limit, limit)
    gated = sharpness * gates
    gated = (gated if activation is None else fw.activations[activation](gated)) / sharpness
    gated = gated if gate is None else gated * (values + given["value_offset"])
    results = _project(fw, gated, "down", ids, given)[:, :, 0]
    return (results * fw.masked_fill(shares, ids < 0, 0)[..., None]).sum(1)


def _has_row_scales(fw: Framework, name: str, given: Arguments) -> bool:
    """Of 8-bit weights, which only `scaled_mm` can differentiate."""
    weights, scales = given[name], given[name + "_scales"]
    return bool(weights.dtype == fw.xp.float8_e4m3fn and scales.shape[-2:-1] == weights.shape[1:2])


def expert_layer(fw: Framework, needs: Needs, g: Array, *_: Array, **given: Any) -> Gradients:
    coded = [name for name in ("up", "down") if given[name + "_scales"] is not None]
    if names := " and ".join(filter(needs, (*coded, *CODING))):
        raise NotImplementedError(
            f"wootz.expert_layer has no gradient for {names}, since quantized weights cannot be "
            f"trained; pass them {fw.detached}"
        )
    if fw.is_recorded() or any(_has_row_scales(fw, name, given) for name in coded):
        wanted = {name: given[name] for name in filter(needs, TRAINED)}
        return fw.pull_back(lambda **own: _in_steps(fw, **given | own), wanted, g)
    given["d_output"] = g
    return fw.expert_backward(needs, given)
