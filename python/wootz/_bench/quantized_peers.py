"""Other libraries' quantized products. Each function repacks the weights, and returns the call."""

from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from typing import Any

from wootz._bench.libraries import Array


def int4pack(x: Array, w: Array, scales: Array, biases: Array) -> Callable[[], Array]:
    """PyTorch's kernels, whose values are `(code - 8) * scale + zero`."""
    torch = import_module("torch")
    pairs, group = w.view(torch.uint8), x.shape[-1] // scales.shape[-1]
    zeros = (biases.float() + 8 * scales.float()).to(x.dtype)
    table = torch.stack([scales.T, zeros.T], -1).contiguous()
    if x.is_cuda:
        inner_tiles = next(count for count in (8, 4, 2) if x.shape[-1] % (16 * count) == 0)
        packed = torch._convert_weight_to_int4pack(pairs << 4 | pairs >> 4, inner_tiles)
        return partial(torch._weight_int4pack_mm, x, packed, group, table)
    codes = torch.stack([pairs & 15, pairs >> 4], -1).flatten(1).int()
    packed = torch._convert_weight_to_int4pack_for_cpu(codes, 1)
    return partial(torch._weight_int4pack_mm_for_cpu, x, packed, group, table)


def humming(
    x: Array, weights: Sequence[Array], bits: int, group: int, ids: Array = None
) -> Callable[[], Array]:
    torch = import_module("torch")
    w, scales, *biases = weights
    tensors = {"weight": w.view(torch.int32), "weight_scale": scales}
    if biases:
        format = {"dtype": f"uint{bits}", "has_zero_point": True, "is_fp_zero_point": True}
        tensors["zero_point"] = (-biases[0].float() / scales.float()).to(x.dtype)
    else:
        format = {"dtype": "float4e2m1", "scale_dtype": "float8e8m0"}
        tensors["weight_scale"] = scales.view(torch.float8_e8m0fnu)
    layer = humming_layer(tensors, x.shape[-1], x.dtype, format | {"group_size": group})
    return humming_call(layer, x, ids)


def humming_call(layer: Any, x: Array, ids: Array = None) -> Callable[..., Array]:
    """With `ids`, which are the experts of each token, it also sorts the routes into blocks."""
    rows = x.reshape(-1, x.shape[-1])
    routes, kind = (len(rows), "dense") if ids is None else (ids.numel(), "indexed")
    # Left to itself it picks the same kernel, but first compiles those of every row count.
    choices = import_module("humming.tune").get_heuristics_config(
        layer.humming_config, gemm_type=kind
    )
    tuning = next(choice for low, high, choice in choices if low < routes <= high)
    if tuning["block_shape"][1] > 256:  # Its box of zero points would be past the limit of TMA.
        tuning = tuning | {"use_tma_bzp": False}
    options = {"compute_config": {"gemm_type": kind}, "tuning_config": tuning}
    if ids is None:
        return partial(layer, rows, **options)
    *_, sorted_ids, expert_ids, padded = import_module("humming.testing.data").generate_moe_tensors(
        ids, layer.num_experts, kind, tuning["block_shape"][0]
    )
    routing = {"sorted_ids": sorted_ids, "expert_ids": expert_ids, "num_tokens_padded": padded}
    return partial(layer, rows, top_k=routes // len(rows), **routing, **options)


def humming_layer(
    tensors: dict[str, Array], k: int, dtype: Any, weight_format: Any, input_format: Any = None
) -> Any:
    w = tensors["weight"]
    with import_module("torch").device(w.device):
        layer = import_module("humming.layer").HummingLayer(
            shape_n=w.shape[-2],
            shape_k=k,
            weight_config=weight_format,
            input_config=input_format,
            pad_n_to_multiple=256,
            pad_k_to_multiple=128,
            num_experts=len(w) if w.dim() == 3 else 0,
            torch_dtype=dtype,
        )
    layer.load_from_tensors(tensors)
    layer.transform()
    return layer
