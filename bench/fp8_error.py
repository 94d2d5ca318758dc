"""Prints the error of 8-bit products beside cuBLAS's, against float64. It needs a Hopper GPU."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

import wootz

SIDE = 1024
BLOCKS = {
    "Tensor": ((None, None), (None, None)),
    "Rows": ((1, None), (1, None)),
    "Blocks": ((1, 128), (128, 128)),
}
Product = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]


def cublas(a: Tensor, b: Tensor, a_scales: Tensor, b_scales: Tensor, fast: bool = False) -> Tensor:
    if a_scales.shape[1] > 1:
        a_scales = a_scales.T.contiguous().T
    return torch._scaled_mm(a, b, a_scales, b_scales, out_dtype=torch.float32, use_fast_accum=fast)


PRODUCTS: dict[str, Product] = {
    "Wootz": partial(wootz.scaled_mm, out_dtype=torch.float32),
    "cuBLAS": cublas,
    "cuBLAS, fast sums": partial(cublas, fast=True),
}


def decoded(codes: Tensor, scales: Tensor) -> Tensor:
    for axis, extent in enumerate(codes.shape):
        scales = scales.repeat_interleave(extent // scales.shape[axis], axis)
    return codes.double() * scales


def cases() -> Iterator[tuple[str, tuple[Tensor, Tensor, Tensor, Tensor]]]:
    for scaling, (a_block, b_block) in BLOCKS.items():
        for name, k, change in [
            ("Normal", 512, torch.clone),
            ("Normal", 16384, torch.clone),
            ("Positive", 16384, torch.abs),
        ]:
            x, w = (change(torch.randn(SIDE, k, device="cuda")) for _ in range(2))
            a, a_scales = wootz.quantize_fp8(x, a_block)
            b, b_scales = wootz.quantize_fp8(w, b_block)
            yield f"{scaling} | {name} | {k}", (a, b.T, a_scales, b_scales.T)


def worst_error(product: Product, *operands: Tensor) -> str:
    """In units of 2^-16 of the sum of the terms' magnitudes."""
    try:
        result = product(*operands)
    except (RuntimeError, ValueError) as error:
        return f"Refused: {str(error).splitlines()[0][:60]}"
    a, b = decoded(*operands[::2]), decoded(*operands[1::2])
    return f"{((result - a @ b).abs() / (a.abs() @ b.abs())).max() * 2**16:.2f}"


def main() -> None:
    torch.manual_seed(0)
    print(f"| Scales | Data | K | {' | '.join(PRODUCTS)} |\n|{'---|' * (3 + len(PRODUCTS))}")
    for name, operands in cases():
        errors = (worst_error(product, *operands) for product in PRODUCTS.values())
        print(f"| {name} | {' | '.join(errors)} |")


if __name__ == "__main__":
    main()
