"""Runs the tutorial's matrix product beside cuBLAS, on Hopper."""

import sys
from pathlib import Path
from typing import Any

import torch
from compare import compare, normal, require_gpu

import wootz

SOURCE = Path(__file__).with_name("gemm.cuh")
KERNEL = wootz.Kernel("gemm", SOURCE, threads=384)


def grid(like: torch.Tensor) -> dict[str, Any]:
    blocks = torch.cuda.get_device_properties(like.device).multi_processor_count
    return {"blocks": blocks, "shared_bytes": 225 << 10}


def gemm(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    (m, k), n = a.shape, len(b)
    out = a.new_empty(m, n)
    operands = wootz.Boxes(a, (128, 64)), wootz.Boxes(b, (256, 64))
    KERNEL.launch(*operands, m, n, k, outputs=[wootz.Boxes(out, (16, 64))], **grid(a))
    return out


def main() -> int:
    require_gpu(hopper=True)
    a, b = normal(4096, 4096), normal(4096, 4096)
    return compare({"gemm.cuh": lambda: gemm(a, b), "cuBLAS": lambda: a @ b.T})


if __name__ == "__main__":
    sys.exit(main())
