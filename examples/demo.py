"""A short tour: a fused layer checked against float64, then Wootz's speed beside its peers."""

import subprocess
import sys

import numpy as np

import wootz

# A square product, odd sizes, one token's decoding step and a fused layer.
WORKLOADS = ["square-4096", "odd-4k", "decode-m1", "bert-bias-gelu"]


def fused_layer_error() -> float:
    generator = np.random.default_rng(0)
    x = generator.standard_normal((8, 100, 384), np.float32)
    weight = generator.standard_normal((1536, 384), np.float32)
    bias = generator.standard_normal(1536, np.float32)

    # One pass over the result, and no copy of the transposed weight.
    y = wootz.addmm(bias, x, weight.T, activation="relu")

    expected = np.maximum(x.astype(np.float64) @ weight.T + bias, 0)
    return float(np.abs(y - expected).max() / expected.max())


def wootz_command(*arguments: str) -> int:
    print(f"\n$ wootz {' '.join(arguments)}", flush=True)
    return subprocess.run([sys.executable, "-m", "wootz", *arguments]).returncode


def main() -> int:
    error = fused_layer_error()
    print(f"relu(x @ weight.T + bias) in one call: relative error {error:.1e} against float64")
    if not error < 1e-5:
        sys.exit("That is too large for float32.")
    # The benchmark also checks every result, on the GPU when there is one.
    return wootz_command("info") or wootz_command("bench", "--name", *WORKLOADS)


if __name__ == "__main__":
    sys.exit(main())
