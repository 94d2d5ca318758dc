"""A whole mixture-of-experts layer."""

from __future__ import annotations

from typing import Any

from wootz._declaration import (
    Activation,
    AnyArray,
    DType,
    GateLayout,
    Operand,
    Precision,
    QuantizationMode,
    operator,
)

TRAINED = "x", "shares", "up", "down", "up_bias", "down_bias"
CODING = tuple(f"{w}_{x}" for x in ("scales", "offsets", "global_scale") for w in ("up", "down"))


@operator(*TRAINED, *CODING)
def expert_layer(
    x: Operand,
    ids: AnyArray,
    shares: AnyArray,
    up: Operand,
    down: Operand,
    *,
    activation: Activation | None = "silu",
    gate: GateLayout | None = "halves",
    limit: float | None = None,
    sharpness: float = 1.0,
    value_offset: float = 0.0,
    up_bias: Operand = None,
    down_bias: Operand = None,
    up_scales: AnyArray = None,
    down_scales: AnyArray = None,
    up_offsets: AnyArray = None,
    down_offsets: AnyArray = None,
    up_global_scale: AnyArray = None,
    down_global_scale: AnyArray = None,
    mode: QuantizationMode = "affine",
    quantize_activations: bool = False,
    return_projections: bool = False,
    out: object = None,
    out_dtype: DType = None,
    precision: Precision = "float32",
    stream: object = None,
) -> Any:
    """For each token, the sum over its experts `e` of `share * down[e](activation(gate) * value)`.

    `up[e]` yields the gates and the values. An id of -1 adds nothing. Any other id out of range
    raises IndexError on the CPU, and makes that token's result NaN on a GPU. The arguments that are
    not listed here are those of `matmul`.

    Args:
        x: `(T, H)` tokens.
        ids: `(T, top_k)` integers, the experts of each token.
        shares: `(T, top_k)`.
        up: `(E, 2 * I, H)`, or `(E, I, H)` without values of their own. Pass weights that are
            stored the other way round as a transposed view.
        down: `(E, H, I)`.
        gate: "halves" has all gates and then all values, and "interleaved" each gate before its
            value. With "same" a gate is its own value, and with None there are no values.
        limit: Gates are clamped to at most this, and values to within plus or minus this.
        sharpness: The activation becomes `activation(sharpness * gate) / sharpness`.
        value_offset: Is added to the clamped values.
        up_bias: `(E, 2 * I)`, and `down_bias` is `(E, H)`.
        up_scales: Makes `up` the words that `quantize` gives, or the codes of `quantize_fp8`.
        up_offsets: The biases that `quantize` gives in the affine `mode`.
        up_global_scale: For nvfp4, a float32 array that broadcasts to `(E,)`.
        quantize_activations: Rounds what 8-bit weights multiply to 8 bits too.
        return_projections: Also returns what `up` yields, as `(T, top_k, 2 * I)`. It has no
            gradient.
    """
