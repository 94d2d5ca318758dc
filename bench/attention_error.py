"""Prints attention's error beside that of PyTorch's flash kernel, against float64.

It runs on the GPU if there is one, and otherwise on the CPU with shorter sequences.
"""

from collections.abc import Iterator
from itertools import product

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

import wootz

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
LENGTH = 4096 if DEVICE == "cuda" else 512
HEADS = 8
OUTLIER_SHARE = 0.001


def draw(rows: int, head_size: int, outlier_size: float, dtype: torch.dtype) -> torch.Tensor:
    """Standard normal values, of which a few get another normal term of that deviation."""
    x = torch.randn(1, HEADS, rows, head_size, device=DEVICE)
    is_outlier = torch.rand_like(x) < OUTLIER_SHARE
    return (x + is_outlier * outlier_size * torch.randn_like(x)).to(dtype)


def cases() -> Iterator[tuple[str, list[torch.Tensor], bool]]:
    shapes = [(LENGTH, LENGTH, size, causal) for size in (64, 128, 256) for causal in (False, True)]
    shapes.append((1, 8 * LENGTH, 128, False))
    for dtype, outlier_size, shape in product((torch.bfloat16, torch.half), (0, 10, 100), shapes):
        queries, keys, head_size, causal = shape
        operands = [draw(rows, head_size, outlier_size, dtype) for rows in (queries, keys, keys)]
        name = f"{queries} x {keys} x {head_size}" + ", causal" * causal
        type_name = str(dtype).removeprefix("torch.")
        yield f"{type_name} | {outlier_size or 'none'} | {name}", operands, causal


def torch_attention(
    backend: SDPBackend, operands: list[torch.Tensor], causal: bool
) -> torch.Tensor:
    q, k, v = operands
    with sdpa_kernel(backend):
        return scaled_dot_product_attention(q, k, v, is_causal=causal)


def errors(result: torch.Tensor, exact: torch.Tensor) -> tuple[float, float]:
    """The root mean square and the largest."""
    difference = result.double() - exact
    return float(difference.square().mean().sqrt()), float(difference.abs().max())


def main() -> None:
    torch.manual_seed(0)
    titles = "Wootz RMS | Flash RMS | Ratio | Wootz worst | Flash worst | Ratio"
    print(f"| Type | Outliers | Shape | {titles} |\n|{'---|' * 9}")
    for name, operands, causal in cases():
        exact = torch_attention(SDPBackend.MATH, [x.double() for x in operands], causal)
        ours = wootz.scaled_dot_product_attention(*operands, mask="causal" if causal else None)
        flash = torch_attention(SDPBackend.FLASH_ATTENTION, operands, causal)
        cells = (
            f"{mine:.2e} | {theirs:.2e} | {mine / max(theirs, 1e-300):.2f}"
            for mine, theirs in zip(errors(ours, exact), errors(flash, exact), strict=True)
        )
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
