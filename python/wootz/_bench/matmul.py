"""Matrix products: their inputs, peers and reference."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np

import wootz
from wootz._bench.libraries import Array, Library, Shape
from wootz._bench.sampling import is_close, spread
from wootz._bench.shrinking import shrunk
from wootz._bench.workload import Call, Check, Inputs, Workload

LAYOUTS = ("NN", "NT", "TN", "TT")
ALPHA, BETA = 0.5, 2.0  # Of the axpby epilogue.


@dataclass(frozen=True, kw_only=True)
class Matmul(Workload):
    op: str = "matmul"
    m: int
    n: int
    k: int
    layout: str = "NT"
    batch: int = 1
    epilogue: str | None = None
    precision: Literal["float32", "tf32"] = "float32"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_sizes("m", "n", "k", "batch")
        self.require_choice("layout", LAYOUTS)
        self.require_choice("epilogue", (None, "axpby", "bias_gelu"))
        self.require_choice(
            "precision", ("float32", "tf32") if self.op == "matmul" else ["float32"]
        )

    @property
    def is_tf32(self) -> bool:
        return self.precision == "tf32" and self.dtype == "f32"

    @property
    def input_bytes(self) -> int:
        c_bytes = self.output_bytes if self.epilogue == "axpby" else 0
        return self.batch * (self.m + self.n) * self.k * self.element_bytes + c_bytes

    @property
    def output_bytes(self) -> int:
        return self.batch * self.m * self.n * self.element_bytes

    @property
    def flops(self) -> int:
        return 2 * self.batch * self.m * self.n * self.k

    @property
    def shape(self) -> str:
        batch = f"{self.batch} of " if self.batch > 1 else ""
        options = filter(None, (self.layout, self.epilogue, "tf32" * self.is_tf32))
        return f"{batch}{self.m}x{self.n}x{self.k} {' '.join(options)}"

    def scaled(self, flops: float) -> "Matmul":
        """Drops batch entries first, then shrinks the large sizes by one common factor."""
        batch = min(self.batch, max(2, int(self.batch * flops / self.flops)))
        return shrunk(replace(self, batch=batch), ("m", "n", "k"), lambda x: x.flops > flops)

    def make_inputs(self, new_array: Callable[[Shape, str], Array]) -> Inputs:
        a = self.new_matrix(new_array, self.m, self.k, self.layout[0])
        b = self.new_matrix(new_array, self.k, self.n, self.layout[1])
        if self.epilogue == "axpby":
            return self.new_matrix(new_array, self.m, self.n, "N"), a, b
        if self.epilogue == "bias_gelu":
            return new_array((self.n,), self.dtype), a, b
        return a, b

    def new_matrix(
        self, new_array: Callable[[Shape, str], Array], rows: int, columns: int, order: str
    ) -> Array:
        batch = (self.batch,) if self.batch > 1 else ()
        if order == "T":
            return new_array((*batch, columns, rows), self.dtype).swapaxes(-1, -2)
        return new_array((*batch, rows, columns), self.dtype)

    def wootz_call(self) -> Call:
        if self.epilogue == "axpby":
            return partial(wootz.addmm, alpha=ALPHA, beta=BETA, precision=self.precision)
        if self.epilogue == "bias_gelu":
            return partial(wootz.addmm, activation="gelu_tanh", precision=self.precision)
        return partial(wootz.matmul, precision=self.precision)

    def peers(self, library: Library) -> dict[str, Call]:
        xp, is_half = library.module, self.dtype != "f32"
        if library.name == "numpy" and is_half:
            # OpenBLAS has no 16-bit product, and converting is much faster than NumPy's own loop.
            return {"numpy-via-f32": partial(self.in_float32, xp)}
        if library.name == "numpy":
            return {"numpy": partial(self.formula, xp)}
        if library.device == "cpu":
            return {"torch": self.torch_call(xp)}

        if library.name == "torch":
            peers = {"cublas": self.torch_call(xp)}
            if self.epilogue == "bias_gelu" and self.batch == 1:
                peers["cublaslt-fused"] = partial(xp._addmm_activation, use_gelu=True)
            if self.is_tf32:
                peers = {name: partial(in_tf32, xp, call) for name, call in peers.items()}
        elif self.is_tf32:
            return {}  # CuPy has only a setting for the whole process.
        elif self.batch > 1 and is_half:
            return {}  # CuPy 14 widens batches of float16, and crashes on bfloat16.
        else:
            peers = {"cublas": partial(self.formula, xp)}
        if is_half and not self.epilogue and self.padded_sizes() != (self.m, self.n, self.k):
            peers["pad+cublas"] = partial(self.pad_and_multiply, library)
        return peers

    def torch_call(self, torch: Any) -> Call:
        addmm = torch.baddbmm if self.batch > 1 else torch.addmm
        if self.epilogue == "axpby":
            return partial(addmm, alpha=ALPHA, beta=BETA)
        if self.epilogue == "bias_gelu":
            return lambda c, a, b: torch.nn.functional.gelu(addmm(c, a, b), approximate="tanh")
        product: Call = torch.bmm if self.batch > 1 else torch.mm
        return product

    def formula(self, xp: Any, *inputs: Array) -> Array:
        """The result in NumPy's notation, which CuPy shares."""
        product = inputs[-2] @ inputs[-1]
        if self.epilogue == "axpby":
            return ALPHA * product + BETA * inputs[0]
        if self.epilogue == "bias_gelu":
            wide = np.promote_types(product.dtype, np.float32)  # The cube overflows float16.
            x = product.astype(wide, copy=False) + inputs[0].astype(wide)
            gelu = 0.5 * x * (1 + xp.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
            return gelu.astype(product.dtype, copy=False)
        return product

    def in_float32(self, xp: Any, *inputs: Array) -> Array:
        return self.formula(xp, *(x.astype(np.float32) for x in inputs)).astype(inputs[0].dtype)

    def padded_sizes(self) -> Shape:
        """Only the axes that are contiguous in some array decide cuBLAS's alignment."""
        m = pad(self.m) if self.layout[0] == "T" else self.m
        k = pad(self.k) if self.layout != "TN" else self.k
        return m, pad(self.n), k

    def pad_and_multiply(self, library: Library, a: Array, b: Array) -> Array:
        def padded(x: Array, rows: int, columns: int, order: str) -> Array:
            if tuple(x.shape[-2:]) == (rows, columns):
                return x
            larger = self.new_matrix(library.zeros, rows, columns, order)
            larger[..., : x.shape[-2], : x.shape[-1]] = x
            return larger

        m, n, k = self.padded_sizes()
        product = padded(a, m, k, self.layout[0]) @ padded(b, k, n, self.layout[1])
        if product.shape[-1] == self.n:
            return product[..., : self.m, :]
        result = product[..., : self.m, : self.n]  # Its rows have gaps, unlike Wootz's.
        return result.contiguous() if library.name == "torch" else result.copy()

    def checker(self, inputs: Inputs, library: Library) -> Check:
        rows, columns = spread(self.m), spread(self.n)

        def last(x: Array) -> Array:
            return x[-1] if self.batch > 1 else x

        def sample(x: Array, owner: Library) -> Array:
            return owner.to_float64(last(x)[rows, :][:, columns])

        a = library.to_float64(last(inputs[-2])[rows, :])
        b = library.to_float64(last(inputs[-1])[:, columns])
        if self.epilogue == "axpby":
            expected = self.formula(np, sample(inputs[0], library), a, b)
        elif self.epilogue == "bias_gelu":
            expected = self.formula(np, library.to_float64(inputs[0])[columns], a, b)
        else:
            expected = a @ b
        dtype = "f16" if self.is_tf32 else self.dtype  # They have as many digits.
        return lambda result, owner: is_close(sample(result, owner), expected, self.k, dtype)


def in_tf32(torch: Any, call: Call, *inputs: Array) -> Array:
    torch.set_float32_matmul_precision("high")
    try:
        return call(*inputs)
    finally:
        torch.set_float32_matmul_precision("highest")


def pad(size: int) -> int:
    """Tensor cores need rows of 16 bytes, and large products do better with 128."""
    multiple = 64 if size >= 1024 else 8
    return size if size % 8 == 0 else -(-size // multiple) * multiple
