"""Prints the error of float32 products beside cuBLAS's, against float64. It needs a GPU."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import torch

import wootz

Product = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


def cublas(a: torch.Tensor, b: torch.Tensor, tf32: bool = False) -> torch.Tensor:
    torch.set_float32_matmul_precision("high" if tf32 else "highest")
    return a @ b


PRODUCTS: dict[str, Product] = {
    "Wootz": wootz.matmul,
    "cuBLAS": cublas,
    "Wootz, TF32": partial(wootz.matmul, precision="tf32"),
    "cuBLAS, TF32": partial(cublas, tf32=True),
}


def spread(x: torch.Tensor) -> torch.Tensor:
    return x * torch.randint_like(x, -40, 41).exp2()


def with_specials(x: torch.Tensor) -> torch.Tensor:
    for value in (math.inf, -math.inf, math.nan, 0.0):
        x = x.masked_fill(torch.rand_like(x) < 0.1 / x.shape[1], value)
    return x


def cases() -> Iterator[tuple[str, torch.Tensor, torch.Tensor]]:
    for name, side, k, change in [
        ("Normal", 2048, 16, torch.clone),
        ("Normal", 2048, 4096, torch.clone),
        ("Normal", 2048, 65536, torch.clone),
        ("Normal", 100, 65536, torch.clone),
        ("Positive", 2048, 65536, torch.abs),
        ("Positive", 100, 65536, torch.abs),
        ("Spread over 2^±40", 2048, 4096, spread),
        ("With infinities and NaNs", 2048, 4096, with_specials),
    ]:
        a, b = (change(torch.randn(side, k, device="cuda")) for _ in range(2))
        yield f"{name} | {side} | {k}", a, b.T


def worst_error(result: torch.Tensor, a: torch.Tensor, b: torch.Tensor) -> str:
    """In units of 2^-24 of the sum of the terms' magnitudes."""
    exact, magnitude = a.double() @ b.double(), a.double().abs() @ b.double().abs()
    finite = exact.isfinite()
    error = ((result - exact).abs() / magnitude)[finite].max() * 2**24
    same = (result == exact) | (result.isnan() & exact.isnan())
    wrong = int((~finite & ~same).sum())
    return f"{error:.1f}" + (f", {wrong} wrong non-finite" if wrong else "")


def main() -> None:
    torch.manual_seed(0)
    print(f"| Data | M, N | K | {' | '.join(PRODUCTS)} |\n|{'---|' * (3 + len(PRODUCTS))}")
    for name, a, b in cases():
        errors = (worst_error(product(a, b), a, b) for product in PRODUCTS.values())
        print(f"| {name} | {' | '.join(errors)} |")


if __name__ == "__main__":
    main()
