"""`quantize_fp8` and `scaled_mm`, against float64 on the decoded operands."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import wootz
from fp8_reference import assert_within_its_terms, coded, coded_weights, decoded
from libraries import dtype_of, each_library, library_of, make, read

E4M3 = torch.float8_e4m3fn
SCALINGS = {
    "blocks": ((1, 128), (128, 128)),
    "rows": ((1, None), (1, None)),
    "tensors": ((None, None), (None, None)),
    "mixed": ((128, 128), (1, 128)),
}
each_scaling = pytest.mark.parametrize(("a_block", "b_block"), SCALINGS.values(), ids=SCALINGS)


def ones(*shape, device="cpu"):
    return torch.ones(shape, device=device).to(E4M3)


@pytest.mark.parametrize(
    ("block", "counts"),
    [((1, 128), (130, 3)), ((128, 128), (2, 3)), ((1, None), (130, 1)), ((None, None), (1, 1))],
)
def test_a_block_is_rounded_to_nearest_with_its_largest_at_448(device, block, counts):
    x = (torch.randn(2, 130, 300) * torch.randn(130, 1).mul(3).exp()).bfloat16().to(device)
    codes, scales = wootz.quantize_fp8(x, block)
    assert (codes.dtype, scales.dtype, scales.shape) == (E4M3, torch.float32, (2, *counts))
    sizes = [size or extent for size, extent in zip(block, x.shape[1:], strict=True)]
    largest = torch.nn.functional.max_pool2d(x.float().abs(), sizes, ceil_mode=True)
    assert_close(scales, largest / 448)
    exact = x / decoded(torch.ones_like(x), scales)
    nearest = exact.float().to(E4M3).double()
    assert ((codes.double() - exact).abs() <= (nearest - exact).abs() + 1e-6 * exact.abs()).all()


def test_a_block_of_zeros_and_a_nan(device):
    x = torch.tensor([0.0, 448], device=device).repeat_interleave(128)[:, None].repeat(1, 128)
    codes, scales = wootz.quantize_fp8(x, (128, 128))
    assert scales.isfinite().all()
    assert decoded(codes, scales).equal(x.double())
    x[200, 3] = torch.nan
    assert decoded(*wootz.quantize_fp8(x, (128, 128)))[200, 3].isnan()


def test_quantizing_into_strided_arrays(device):
    x = torch.randn(12, 256, device=device)[::2]
    out = ones(6, 256, device=device), torch.empty(2, 6, device=device).T
    codes, scales = wootz.quantize_fp8(x, out=out)
    assert codes is out[0]
    assert scales is out[1]
    assert decoded(*out).equal(decoded(*wootz.quantize_fp8(x.contiguous())))


@each_scaling
@pytest.mark.parametrize(("m", "n", "k"), [(3, 130, 16400), (131, 200, 300)])
def test_products(device, a_block, b_block, m, n, k):
    (a, a_scales), b = coded((m, k), a_block, device), coded_weights((n, k), b_block, device)
    x, w = decoded(a, a_scales), decoded(*b)
    result = wootz.scaled_mm(a, b[0], a_scales, b[1], out_dtype=torch.float32)
    assert_within_its_terms(result, x @ w, x.abs() @ w.abs())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_only_the_weights_have_8_bits(device, dtype):
    a = torch.randn(5, 300, device=device).to(dtype)
    b, scales = coded_weights((130, 300), (128, 128), device)
    result, x, w = wootz.scaled_mm(a, b, None, scales), a.double(), decoded(b, scales)
    assert result.dtype == dtype
    assert_within_its_terms(result, x @ w, x.abs() @ w.abs(), torch.finfo(dtype).eps)


def test_indices_pick_scales_with_their_matrices(device):
    a, a_scales = coded((4, 2, 256), (1, 128), device)
    b, b_scales = coded_weights((3, 136, 256), (128, 128), device)
    left, right = torch.tensor([[3, 0, 1, 3, 2], [2, 0, -1, 1, 2]], device=device)
    c = torch.randn(3, 1, 136, device=device)
    indices = {"lhs_indices": left, "rhs_indices": right, "c_indices": right}
    result = wootz.scaled_mm(a, b, a_scales, b_scales, c=c, activation="relu", **indices)
    x, w = decoded(a, a_scales)[left], decoded(b, b_scales)[right]
    exact = (x @ w + c[right]).relu() * (right >= 0)[:, None, None]
    assert result.dtype == torch.float32
    assert_within_its_terms(result, exact, x.abs() @ w.abs())


@each_library
def test_every_library(device, library):
    if library == "cupy":
        pytest.skip("CuPy has no 8-bit floats")
    values = np.random.default_rng(0).standard_normal((16, 128))
    x, w = (make(each, "bfloat16", device, library) for each in (values, values.T))
    a, a_scales = wootz.quantize_fp8(x)
    b, b_scales = wootz.quantize_fp8(w, (128, 128))
    result = wootz.scaled_mm(a, b, a_scales, b_scales)
    assert (dtype_of(a), dtype_of(result)) == ("float8_e4m3fn", "bfloat16")
    assert library_of(result) == ("wootz" if library in ("dlpack", "legacy") else library)
    exact = (read(a) * read(a_scales)) @ (read(b) * read(b_scales))
    np.testing.assert_allclose(read(result), exact, rtol=2**-7, atol=0.1)
    np.testing.assert_allclose(exact, values @ values.T, rtol=0.05, atol=2)


def test_scales_are_not_rounded_to_powers_of_two(device):
    a, b = ones(2, 256, device=device), ones(16, 256, device=device).T
    scales, one = torch.tensor([[0.75, 1.25]], device=device), torch.ones((), device=device)
    assert (wootz.scaled_mm(a, b, scales, one) == 256).all()
    assert (wootz.scaled_mm(a, b, one, scales.T) == 256).all()


def test_empty_axes(device):
    a, b = (wootz.quantize_fp8(torch.ones(rows, 0, device=device)) for rows in (2, 3))
    assert a[1].shape == (2, 0)
    assert wootz.scaled_mm(a[0], b[0].T, a[1], b[1].T).tolist() == [[0] * 3] * 2


ONE = torch.ones(())


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"b_scales": torch.ones(3, 5)}, ValueError, r"b_scales .*\(2, 2\) or \(2, 130\)"),
        ({"a_scales": None}, TypeError, "a_scales is missing"),
        ({"a": torch.ones(4, 256)}, TypeError, "a has type float32; pass float8_e4m3fn"),
        ({"b": ones(256, 130).to(torch.float8_e5m2)}, TypeError, "b has type float8_e5m2"),
        ({"b_scales": 1.0}, TypeError, "b_scales .*float"),
        ({"out_dtype": E4M3}, TypeError, "out_dtype is"),
    ],
)
def test_a_bad_product_is_refused(changes, error, message):
    good = {"a": ones(4, 256), "b": ones(256, 130), "a_scales": ONE, "b_scales": ONE}
    with pytest.raises(error, match=f"^scaled_mm: .*{message}"):
        wootz.scaled_mm(**good | changes)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"block": (1, 64)}, ValueError, "block has an extent of 64"),
        ({"block": 128}, TypeError, r"block is 128; pass \(rows, columns\)"),
        ({"out_dtype": torch.float16}, TypeError, "out_dtype is the type of the scales"),
        ({"out": (ones(2, 128),)}, ValueError, "out has length 1"),
    ],
)
def test_a_bad_option_of_quantizing_is_refused(options, error, message):
    with pytest.raises(error, match=f"^quantize_fp8: {message}"):
        wootz.quantize_fp8(torch.ones(2, 128), **options)


def test_autocast_converts_ordinary_operands_and_leaves_codes():
    x, (b, scales) = torch.randn(3, 128), coded_weights((8, 128), (1, None))
    a, a_scales = wootz.quantize_fp8(x)
    with torch.autocast("cpu"):
        results = wootz.scaled_mm(x, b, None, scales), wootz.scaled_mm(a, b, a_scales, scales)
    assert results[0].equal(wootz.scaled_mm(x.bfloat16(), b, None, scales))
    assert results[1].equal(wootz.scaled_mm(a, b, a_scales, scales))


def quantized_product(x, w, scales):
    a, a_scales = wootz.quantize_fp8(x)
    return wootz.scaled_mm(a, w.T, a_scales, scales.T)


def test_inductor_with_sizes_that_vary(device):
    weights = coded((128, 256), (128, 128), device)
    torch.compiler.reset()
    compiled = torch.compile(quantized_product, fullgraph=True, dynamic=True)
    for rows in 3, 20:
        x = torch.randn(rows, 256, device=device)
        assert compiled(x, *weights).equal(quantized_product(x, *weights))


@pytest.mark.gpu
def test_a_graph_sees_new_values():
    x, weights = torch.randn(20, 256, device="cuda"), coded((128, 256), (128, 128), "cuda")
    quantized_product(x, *weights)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = quantized_product(x, *weights)
    x.normal_(std=5)
    graph.replay()
    assert result.equal(quantized_product(x, *weights))
