"""Each array library, on each device. PyTorch's own features are in test_torch.py."""

import gc
import itertools
import subprocess
import sys
import weakref

import ml_dtypes
import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import wootz
from harness import eventually, small_integers
from libraries import (
    LIBRARIES,
    Producer,
    device_of,
    dtype_of,
    each_library,
    jax_device,
    library_of,
    make,
    on_each_device,
    read,
)
from reference import DTYPES

A, B, C = small_integers(8, 16), small_integers(16, 24), small_integers(8, 24)


def result_library(library):
    return "wootz" if library in ("dlpack", "legacy") else library


def test_importing_loads_no_framework_and_exposes_few_names():
    script = """
import sys, wootz
assert not {"torch", "jax", "cupy", "numpy", "nvidia"} & set(sys.modules)
names = [name for name in dir(wootz) if name[0] != "_"]
assert names == [name for name in wootz.__all__ if name != "__version__"]
assert wootz.__version__[0].isdigit()
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@each_library
@pytest.mark.parametrize("dtype", DTYPES)
def test_result_belongs_to_the_library_and_device(device, library, dtype):
    result = wootz.matmul(make(A, dtype, device, library), make(B, dtype, device, library))
    assert library_of(result) == result_library(library)
    assert (device_of(result), dtype_of(result), result.shape) == (device, dtype, (8, 24))
    assert_array_equal(read(result), A @ B)


@each_library
@pytest.mark.parametrize(("a", "b"), [((8,), (8,)), ((0, 8), (8, 8)), ((8, 0), (0, 8))], ids=str)
def test_results_without_axes_or_elements(device, library, a, b):
    a, b = small_integers(*a), small_integers(*b)
    result = wootz.matmul(*(make(x, "float32", device, library) for x in (a, b)))
    assert_array_equal(read(result), np.asarray(a @ b), strict=True)


@pytest.mark.parametrize(
    ("device", "first", "other"),
    on_each_device(lambda device: itertools.permutations(LIBRARIES[device][:4], 2)),
)
def test_the_first_operand_decides_among_libraries(device, first, other):
    a, b = (make(x, "bfloat16", device, other) for x in (A, B))
    product = wootz.matmul(make(A, "bfloat16", device, first), b)
    total = wootz.addmm(make(C, "bfloat16", device, first), a, b)
    assert library_of(product) == library_of(total) == result_library(first)
    assert_array_equal(read(product), A @ B)
    assert_array_equal(read(total), A @ B + C)


@each_library
def test_out_may_be_of_any_library_but_jax(device, library):
    a, b = make(A, "bfloat16", device), make(B, "bfloat16", device)
    out = make(C, "bfloat16", device, library)
    if library == "jax":
        with pytest.raises(TypeError, match="matmul: out is a JAX array, which is immutable"):
            wootz.matmul(a, b, out=out)
        assert_array_equal(read(out), C)
    else:
        assert wootz.matmul(a, b, out=out) is out
        assert_array_equal(read(out), A @ B)


@each_library
def test_calls_keep_no_reference_to_their_arrays(device, library):
    a, b = (make(x, "bfloat16", device, library) for x in (A, B))
    references = [weakref.ref(x) for x in (a, b, wootz.matmul(a, b))]
    del a, b
    assert eventually(lambda: not any(reference() is not None for reference in references))


@pytest.mark.parametrize(
    "dtype",
    [
        "bfloat16",
        torch.bfloat16,
        ml_dtypes.bfloat16,
        np.dtype(ml_dtypes.bfloat16),
        np.float16,
        torch.float32,
    ],
    ids=repr,
)
@pytest.mark.parametrize("library", LIBRARIES["cpu"][:4])
def test_out_dtype_of_any_library(library, dtype):
    result = wootz.matmul(make(A, library=library), make(B), out_dtype=dtype)
    assert dtype_of(result) in repr(dtype)
    assert ("bfloat16" in repr(dtype)) == (dtype_of(result) == "bfloat16")
    assert_array_equal(read(result), A @ B)


def test_out_dtype_of_jax():
    jnp = pytest.importorskip("jax.numpy")
    assert wootz.matmul(make(A), make(B), out_dtype=jnp.bfloat16).dtype == torch.bfloat16


class TestNumPy:
    def test_read_only_and_broadcast_inputs(self):
        a = np.broadcast_to(make(A, "bfloat16", library="numpy"), (3, 8, 16))
        b = np.frombuffer(B.astype("f").tobytes(), "f").reshape(B.shape)
        assert_array_equal(wootz.matmul(a, b), [A @ B] * 3)

    def test_a_scalar_is_an_array_without_axes(self):
        result = wootz.addmm(np.float32(3), A.astype("f"), B.astype("f"))
        assert_array_equal(result, A @ B + 3)

    def test_a_memory_mapped_file(self, tmp_path):
        np.save(tmp_path / "b.npy", B.astype("f"))
        b = np.load(tmp_path / "b.npy", mmap_mode="r")
        assert_array_equal(wootz.matmul(b.T, A.T.astype("f")), B.T @ A.T)

    def test_an_odd_byte_stride_on_an_axis_of_one_element(self):
        row = np.lib.stride_tricks.as_strided(A[0].astype("f"), (1, 16), (3, 4))
        assert_array_equal(wootz.matmul(row, B.astype("f")), A[:1] @ B)


@pytest.mark.gpu
class TestCuPy:
    @pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
    def test_reversed_views(self, dtype):
        a, b, out = (make(x, dtype, "cuda", "cupy") for x in (A, B, C))
        wootz.matmul(a[::-1], b[:, ::-1], out=out[::-1, ::-1])
        assert_array_equal(read(out), A @ B)

    def test_managed_memory(self):
        cupy = pytest.importorskip("cupy")
        with cupy.cuda.using_allocator(cupy.cuda.malloc_managed):
            a, b = (make(x, "float16", "cuda", "cupy") for x in (A, B))
            result = wootz.matmul(a, Producer(b))
        assert isinstance(result.data.mem, cupy.cuda.ManagedMemory)
        assert_array_equal(read(result), A @ B)


class TestJax:
    def test_results_feed_jax_and_wootz(self, device):
        a, b = (make(x, "float32", device, "jax") for x in (A, B))
        result = wootz.matmul(wootz.matmul(a + 1, b), b.T) * 2
        assert isinstance(result, pytest.importorskip("jax").Array)
        assert result.devices() == {jax_device(device)}
        assert_array_equal(read(result), (A + 1) @ B @ B.T * 2)

    @pytest.mark.parametrize("transform", ["jit", "grad", "vmap"])
    def test_tracers_are_refused(self, transform):
        a = make(A, library="jax")
        function = getattr(pytest.importorskip("jax"), transform)(lambda x: wootz.matmul(a, x))
        with pytest.raises(TypeError, match=r"matmul: b is a JAX tracer.*outside jax\.jit"):
            function(a.T)


class TestPlainArray:
    def product(self, device, dtype="float32"):
        return wootz.matmul(make(A, dtype, device, "dlpack"), make(B, dtype, device))

    def test_describes_itself(self, device):
        name = "cpu" if device == "cpu" else "cuda:0"
        expected = f"wootz.Array(shape=(8, 24), dtype=bfloat16, device={name})"
        assert repr(self.product(device, "bfloat16")) == expected

    @pytest.mark.parametrize(
        ("device", "consumer"), on_each_device(lambda device: zip(LIBRARIES[device][:3]))
    )
    def test_consumers_outlive_it(self, device, consumer):
        if consumer == "jax":
            jax_device(device)
        module = pytest.importorskip("jax.numpy" if consumer == "jax" else consumer)
        imported = module.from_dlpack(self.product(device))
        gc.collect()
        wootz.matmul(make(A + 1, "float32", device, "dlpack"), make(B, device=device))
        assert_array_equal(read(imported), A @ B)

    def test_is_an_operand_and_an_output(self, device):
        result = self.product(device)
        shared = torch.from_dlpack(result)
        wootz.addmm(result, make(A, device=device), make(B, device=device), out=result)
        assert_array_equal(read(result), 2 * A @ B)
        assert_array_equal(read(shared), 2 * A @ B)

    def test_exports_both_kinds_of_capsule(self):
        result = self.product("cpu")
        assert '"dltensor"' in repr(result.__dlpack__())
        assert '"dltensor_versioned"' in repr(result.__dlpack__(max_version=(1, 0)))
