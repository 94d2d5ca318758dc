"""Checks a result against float64 on a sample of its elements."""

import math

from wootz._bench.libraries import Array

# Relative to a typical result. It lets peers round partial sums, and it catches TF32.
TOLERANCE = {"bf16": 2**-5, "f16": 2**-8, "f32": 2**-13}


def spread(size: int) -> list[int]:
    """Up to 24 indices along an axis, with both its ends."""
    return sorted({step * (size - 1) // 23 for step in range(24)})


def is_close(sample: Array, expected: Array, k: int, dtype: str) -> bool:
    """For sums of `k` products of normal values."""
    return bool((abs(sample - expected) <= TOLERANCE[dtype] * (abs(expected) + math.sqrt(k))).all())
