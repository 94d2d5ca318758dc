"""Other libraries' block-sparse products."""

import pickle
import subprocess
import sys
import warnings
import weakref
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from wootz._bench.libraries import Array, Library
from wootz._bench.matmul import Matmul


def has_bsr(library: Library, product: Matmul, block: int, side: str) -> bool:
    """The kernel has no ragged blocks, and cuts the dense side into powers of two from 16 up."""
    if (library.name, library.device) != ("torch", "gpu") or product.dtype == "f32":
        return False
    sparse, dense = (product.n, product.m) if side == "rhs" else (product.m, product.n)
    fits = sparse % block == product.k % block == 0 and (
        dense % block == 0 or dense in (16, 32, 64)
    )
    return fits and find_spec("triton") is not None


class BsrProduct:
    """PyTorch's Triton kernel, with its stock parameters. An operand with zeros in its dropped
    blocks is converted when it is first seen, so the conversion is not timed."""

    def __init__(self, block: int, side: str) -> None:
        self.block, self.side = block, side
        self.converted: dict[Array, Array] = {}  # Tensors hash by identity.

    def __call__(self, a: Array, b: Array) -> Array:
        if self.side == "lhs":
            return self.multiply(a, a, b)
        return self.multiply(b, b.T, a.T).T  # The sparse operand must be the left one.

    def multiply(self, operand: Array, sparse: Array, dense: Array) -> Array:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # That the format is in beta, and the kernel untuned.
            if operand not in self.converted:
                self.converted[operand] = sparse.contiguous().to_sparse_bsr((self.block,) * 2)
            kernels = import_module("torch.sparse._triton_ops")
            return kernels.bsr_dense_mm(self.converted[operand], dense)


def has_mlx(library: Library, product: Matmul) -> bool:
    return library.name == "numpy" and product.dtype == "f32" and find_spec("mlx") is not None


class MlxProduct:
    """MLX's `block_masked_mm` in a child process, since it can crash. Every call multiplies the
    first call's inputs, and returns this object, which fetches the result when it is indexed."""

    def __init__(self, block: int) -> None:
        self.block = block
        self.child: Any = None

    def __call__(self, *inputs: Array) -> "MlxProduct":
        if self.child is None:
            command = [sys.executable, "-m", __name__]
            self.child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            weakref.finalize(self, end_child, self.child)
            self.ask((self.block, inputs))
        self.ask("multiply")
        return self

    def __getitem__(self, index: Any) -> Array:
        return self.ask("fetch")[index]

    def ask(self, request: object) -> Any:
        try:
            pickle.dump(request, self.child.stdin)
            self.child.stdin.flush()
            return pickle.load(self.child.stdout)
        except (BrokenPipeError, EOFError):
            raise RuntimeError(f"MLX's process ended with status {self.child.wait()}") from None


def end_child(child: "subprocess.Popen[bytes]") -> None:
    child.kill()
    child.communicate()


def serve_mlx() -> None:
    mx = import_module("mlx.core")
    mx.set_default_device(mx.cpu)

    def adopt(x: Array) -> Array:
        if x is None:
            return None
        return mx.array(x) if x.flags.c_contiguous else mx.array(x.T).T

    def answer(reply: object) -> None:
        pickle.dump(reply, sys.stdout.buffer)
        sys.stdout.buffer.flush()

    block, inputs = pickle.load(sys.stdin.buffer)
    a, b, *masks = map(adopt, inputs)
    answer(None)
    result = None
    with suppress(EOFError):
        while request := pickle.load(sys.stdin.buffer):
            if request == "multiply":
                result = mx.block_masked_mm(a, b, block, *masks)
                mx.eval(result)
            answer(np.array(result) if request == "fetch" else None)


if __name__ == "__main__":
    serve_mlx()
