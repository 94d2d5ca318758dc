"""A SwiGLU projection of Llama 3 8B's size in one kernel, beside two products and their gating."""

import sys
from pathlib import Path

import torch
from compare import compare, normal, require_gpu
from gemm import SOURCE, grid
from torch.nn import functional

import wootz

KERNEL = wootz.Kernel("swiglu", SOURCE, Path(__file__).with_name("swiglu.cuh"), threads=384)

# The same in two of Wootz's own products, on any GPU. The second reads the first's result as `c`.
GATED = wootz.DeviceFunction("return product * __fdividef(c, 1.0F + __expf(-c));")


def swiglu(x: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    """`weights` is `(2, N, K)`: the gate's, and then the up projection's."""
    (m, k), n = x.shape, weights.shape[1]
    out = x.new_empty(m, n)
    operands = wootz.Boxes(x, (128, 64)), wootz.Boxes(weights, (2, 128, 64))
    KERNEL.launch(*operands, m, n, k, outputs=[wootz.Boxes(out, (16, 64))], **grid(x))
    return out


def main() -> int:
    require_gpu(hopper=True)
    x, weights = normal(4096, 4096), normal(2, 14336, 4096, scale=1 / 64)
    gate, up = weights.mT
    return compare(
        {
            "swiglu.cuh": lambda: swiglu(x, weights),
            "Wootz with an epilogue": lambda: wootz.addmm(
                wootz.matmul(x, gate), x, up, epilogue=GATED
            ),
            "cuBLAS twice, SiLU, multiplication": lambda: functional.silu(x @ gate) * (x @ up),
        }
    )


if __name__ == "__main__":
    sys.exit(main())
