"""A bad call names the operator, the argument, what was given and what would work."""

import numpy as np
import pytest
import torch

import wootz
from libraries import Producer, each_library, make, read


def ones(*shape, dtype="float32", device="cpu", library="torch"):
    return make(np.ones(shape), dtype, device, library)


def assert_refused(error, message, device="cpu", **changes):
    """Calls both operators with good arguments but for `changes`. Neither may write to `out`."""
    good = {name: ones(4, 4, device=device) for name in ("c", "a", "b", "out")}
    addmm_only = {"c", "alpha", "beta", "activation"}
    for operator in [wootz.addmm] if addmm_only & set(changes) else [wootz.addmm, wootz.matmul]:
        arguments = {k: v for k, v in good.items() if k != "c" or operator is wootz.addmm}
        with pytest.raises(error, match=f"^{operator.__name__}: {message}"):
            operator(**arguments | changes)
        assert (good["out"] == 1).all()
    assert (wootz.matmul(good["a"], good["b"]) == 4).all()


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"a": (4, 3)}, r"a has shape \(4, 3\) and b has shape \(4, 4\); the 3 columns"),
        ({"b": (5,)}, r".*b has shape \(5,\).*must match the 5 rows"),
        ({"a": (2, 4, 4), "b": (3, 4, 4)}, ".*batch axes must broadcast"),
        ({"a": ()}, "a is a scalar"),
        ({"c": (3,)}, r"c has shape \(3,\), which does not broadcast"),
        ({"c": (2, 4, 4)}, r"c has shape \(2, 4, 4\), which does not broadcast"),
        ({"out": (1, 4, 4)}, r"out has shape \(1, 4, 4\), but the result has shape \(4, 4\)"),
    ],
    ids=str,
)
def test_shapes(device, shapes, message):
    arrays = {name: ones(*shape, device=device) for name, shape in shapes.items()}
    assert_refused(ValueError, message, device, **arrays)


@each_library
def test_too_many_axes(device, library):
    b = ones(*[1] * 15, 4, 4, device=device, library=library)
    assert_refused(ValueError, "b has 17 axes, and the limit is 16", device, b=b)


def test_a_result_past_the_size_limit_is_not_allocated(device):
    one = ones(1, 1, device=device)
    with pytest.raises(ValueError, match="matmul: the result is too large"):
        wootz.matmul(one.expand(2**31, 1), one.expand(1, 2**31))


@each_library
@pytest.mark.parametrize("dtype", ["int32", "bool"])
def test_types_in_each_library(device, library, dtype):
    b = ones(4, 4, dtype=dtype, device=device, library=library)
    assert_refused(TypeError, f"b has type {dtype}; cast it to float32, float16 or", device, b=b)


@pytest.mark.parametrize("name", ["c", "a", "b", "out"])
@pytest.mark.parametrize(
    ("array", "dtype"),
    [
        (np.ones((4, 4)), "float64"),
        (np.ones((4, 4), np.complex64), "complex64"),
        (np.ones((4, 4), object), "object"),
        (torch.ones(4, 4, dtype=torch.float64), "float64"),
        (torch.ones(4, 4, dtype=torch.complex64).conj(), "complex64"),
        (torch.ones(4, 4).to(torch.float8_e4m3fn), "float8_e4m3fn"),
        (np.ones((4, 4), "float8_e4m3fn"), "float8_e4m3fn"),
        (Producer(torch.ones(4, 4).to(torch.float8_e4m3fn)), "float8_e4m3fn"),
        (Producer(np.ones((4, 4), np.complex64)), "complex64"),
    ],
)
def test_types_of_each_argument(name, array, dtype):
    assert_refused(TypeError, f"{name} has type {dtype}; cast it to", **{name: array})


@pytest.mark.parametrize(
    ("error", "name", "value", "advice"),
    [
        (TypeError, "a", [[1.0]], "a list; pass an array of NumPy"),
        (TypeError, "b", None, "a NoneType; pass an array"),
        (TypeError, "c", 1.0, "a float; pass an array"),
        (TypeError, "out", bytearray(64), "a bytearray; pass an array"),
        (TypeError, "a", np.ma.ones((4, 4), "f"), "a masked array"),
        (TypeError, "alpha", "2", "'2'; pass a Python float"),
        (TypeError, "alpha", 1j, "1j; pass a Python float"),
        (TypeError, "beta", torch.ones(()), "tensor.*; pass a Python float"),
        (ValueError, "activation", "tanh", "'tanh'; use None, 'relu'"),
        (ValueError, "activation", torch.relu, ".*; use None, 'relu'"),
        (ValueError, "precision", "high", "'high'; use 'float32' or 'tf32'"),
        (ValueError, "precision", None, "None; use 'float32' or 'tf32'"),
        (TypeError, "out_dtype", "float64", "'float64'; use float32, float16 or bfloat16"),
        (TypeError, "out_dtype", torch.int8, "torch.int8; use float32"),
        (TypeError, "out_dtype", np.dtype("f").newbyteorder(), ".*; use float32"),
        (TypeError, "out_dtype", [3], r"\[3\]; use float32"),
        (TypeError, "stream", "default", "'default'; pass a CUDA stream"),
        (TypeError, "stream", -1, "-1; .*non-negative"),
        (TypeError, "stream", True, "True; pass a CUDA stream"),
    ],
)
def test_values_of_the_wrong_kind(error, name, value, advice):
    assert_refused(error, f"{name} is {advice}", **{name: value})


def test_out_dtype_must_agree_with_out(device):
    message = "out has type float32 but out_dtype is float16"
    assert_refused(TypeError, message, device, out_dtype="float16")
    a, out = ones(4, 4, device=device), ones(4, 4, device=device)
    assert (wootz.matmul(a, a, out=out, out_dtype=torch.float32) == 4).all()


def test_byte_swapped_numpy():
    swapped = np.ones((4, 4), np.dtype("f").newbyteorder())
    assert_refused(TypeError, "a has the byte-swapped type .f4.*native byte order", a=swapped)


def test_misaligned_numpy():
    shifted = np.zeros(65, np.uint8)[1:].view("f").reshape(4, 4)
    packed = np.zeros((4, 4), [("value", "f"), ("tag", "u1")])["value"]
    assert_refused(ValueError, "a is not aligned to its 4-byte elements", a=shifted)
    assert_refused(ValueError, r"b has strides of \(20, 5\) bytes.*aligned copy", b=packed)


@pytest.mark.parametrize("wrap", [lambda array: array, Producer], ids=["numpy", "dlpack"])
def test_read_only_out(wrap):
    out = np.ones((4, 4), "f")
    out.flags.writeable = False
    assert_refused(ValueError, "out is read-only", out=wrap(out))
    assert (out == 1).all()


def test_a_numpy_scalar_as_out():
    with pytest.raises(ValueError, match="matmul: out is read-only"):
        wootz.matmul(ones(4), ones(4), out=np.float32(0))


class TestOverlap:
    @pytest.mark.parametrize("name", ["a", "b"])
    @pytest.mark.parametrize("rows_apart", [0, 3])
    def test_with_an_operand(self, device, name, rows_apart):
        buffer = ones(8, 4, device=device)
        views = {name: buffer[:4], "out": buffer[rows_apart:][:4]}
        assert_refused(ValueError, f"out overlaps {name} in memory", device, **views)
        assert (buffer == 1).all()

    def test_across_libraries(self):
        a = ones(4, 4)
        assert_refused(ValueError, "out overlaps a in memory", a=a, out=a.numpy()[::-1])

    def test_with_c_unless_it_is_exactly_c(self, device):
        out = ones(4, 4, device=device)
        for c in (out.T, out[0]):
            assert_refused(ValueError, "out overlaps c.*exactly c", device, c=c, out=out)

    def test_with_itself(self, device):
        out = ones(4, device=device).expand(4, 4)
        assert_refused(ValueError, "out, .* overlaps itself", device, out=out)

    def test_interleaved_views_are_apart(self, device):
        buffer = ones(4, 8, device=device)
        wootz.matmul(buffer[:, ::2], buffer[:, ::2], out=buffer[:, 1::2])
        assert (read(buffer) == [1, 4] * 4).all()


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["c", "a", "b", "out"])
def test_different_devices(name):
    message = ". is on .* but .* is on .*; move them to one device"
    assert_refused(ValueError, message, "cuda", **{name: ones(4, 4)})
    assert_refused(ValueError, message, "cpu", **{name: ones(4, 4, device="cuda")})


class TestFaultyProducers:
    def test_one_that_cannot_export(self):
        message = "a cannot be exported through DLPack: .*gradient"
        assert_refused(ValueError, message, a=Producer(ones(4, 4).requires_grad_()))

    def test_one_that_returns_no_capsule(self):
        class Faulty(Producer):
            def __dlpack__(self, **keywords):
                return self.array

        assert_refused(TypeError, "a has a __dlpack__ that did not return", a=Faulty(ones(4, 4)))

    def test_one_that_returns_a_used_capsule(self):
        capsule = ones(4, 4).__dlpack__()
        torch.from_dlpack(capsule)

        class Faulty(Producer):
            def __dlpack__(self, **keywords):
                return capsule

        assert_refused(TypeError, "a has a __dlpack__ that did not return", a=Faulty(ones(4, 4)))

    def test_one_that_exports_a_copy_cannot_be_out(self):
        class Copying(Producer):
            def __dlpack__(self, **keywords):
                return self.array.__dlpack__(copy=True, **keywords)

        assert_refused(ValueError, "out is read-only", out=Copying(np.ones((4, 4), "f")))
