"""`block_masked_mm` from Python. The C++ tests cover sizes and layouts."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import reference
import wootz
from harness import Guarded, Spec, small_integers
from libraries import device_of, dtype_of, each_library, library_of, make, read

DTYPE, BLOCK = "float16", 32
A, B = small_integers(40, 72), small_integers(72, 104)
MASKS = {
    "mask_out": np.array([[1, 0, 1, 1], [0, 1, 1, 0]]),
    "mask_lhs": np.array([[1, 1, 0], [0, 1, 1]]),
    "mask_rhs": np.array([[1, 0, 1, 0], [0, 1, 1, 0], [1, 1, 0, 1]]),
}
RHS = MASKS["mask_rhs"]


def spread(mask, shape, block=BLOCK):
    """A mask's value for each element of a matrix."""
    mask = np.broadcast_to(mask, (*np.shape(mask)[:-2], *(-(-size // block) for size in shape)))
    return mask.repeat(block, -2).repeat(block, -1)[..., : shape[0], : shape[1]]


def masked(a, b, mask_out=1, mask_lhs=1, mask_rhs=1, block=BLOCK):
    a, b = (x * spread(mask, x.shape[-2:], block) for x, mask in ((a, mask_lhs), (b, mask_rhs)))
    product = a @ b
    return product * spread(mask_out, product.shape[-2:], block)


def with_nan(x, mask, block=BLOCK):
    return np.where(spread(mask, x.shape, block), x, np.nan)


@pytest.fixture
def layer(device):
    return {
        "a": make(A, DTYPE, device),
        "b": make(with_nan(B, RHS), DTYPE, device),
        "block_size": BLOCK,
        "mask_rhs": make(RHS, "bool", device),
    }


@each_library
def test_each_library_gets_its_own_arrays_back(device, library):
    a, b = with_nan(A, MASKS["mask_lhs"]), with_nan(B, RHS)
    operands = (make(x, DTYPE, device, library) for x in (a, b))
    masks = (make(x, "bool", device, library) for x in MASKS.values())
    result = wootz.block_masked_mm(*operands, BLOCK, *masks)
    assert library_of(result) == ("wootz" if library in ("dlpack", "legacy") else library)
    assert (device_of(result), dtype_of(result)) == (device, DTYPE)
    assert_array_equal(read(result), masked(A, B, **MASKS))


@each_library
def test_a_mask_may_come_from_another_library(device, library, layer):
    result = wootz.block_masked_mm(**layer | {"mask_rhs": make(RHS, "bool", device, library)})
    assert library_of(result) == "torch"
    assert_array_equal(read(result), masked(A, B, mask_rhs=RHS))


@pytest.mark.parametrize("dtype", [*reference.DTYPES, "float64", "int8", "uint16", "int64"])
def test_a_mask_of_another_type_multiplies_and_promotes_nothing(device, layer, dtype):
    factors = RHS * [2, 1, 3, 1] * (-0.5 if "float" in dtype else 1)
    result = wootz.block_masked_mm(**layer | {"mask_rhs": make(factors, dtype, device)})
    assert dtype_of(result) == DTYPE
    assert_array_equal(read(result), masked(A, B, mask_rhs=factors))


@pytest.mark.parametrize("factor", [2**-20, np.inf, np.nan])
def test_unusual_float16_factors_keep_their_value(factor):
    ones = np.ones((2, 2), np.float32)
    result = wootz.block_masked_mm(ones, ones, mask_rhs=np.array(-factor, np.float16))
    assert_array_equal(result, -2 * factor * ones)


@pytest.mark.parametrize("dtype", reference.DTYPES)
@pytest.mark.parametrize("rows", [1, 150])
def test_normal_values_match_float64_inside_guard_bands(device, dtype, rows):
    rng = np.random.default_rng(0)
    a = Guarded(device, Spec((rows, 328), dtype), rng)
    b = Guarded(device, Spec((328, 200), dtype, transposed=True), rng)
    out = Guarded(device, Spec((rows, 200), dtype, padding=8))
    mask = rng.random((4, 6)) < 0.5
    mask_rhs = make(mask, "bool", device).T
    assert wootz.block_masked_mm(a.array, b.array, mask_rhs=mask_rhs, out=out.array) is out.array
    out.assert_guards_intact()
    expected = reference.addmm(None, a.values, b.values * spread(mask.T, (328, 200), 64))
    reference.assert_close(out.read(), expected, dtype)


def test_masks_broadcast_to_the_batch(device, layer):
    a, masks = np.stack([A, -A, 2 * A]), np.stack([RHS, RHS * [0, 1, 1, 1], 0 * RHS])
    layer["a"] = make(a, DTYPE, device)
    assert_array_equal(read(wootz.block_masked_mm(**layer)), masked(a, B, mask_rhs=RHS))
    layer["mask_rhs"] = make(masks, "bool", device)
    assert_array_equal(read(wootz.block_masked_mm(**layer)), masked(a, B, mask_rhs=masks))


def test_a_vector_omits_an_axis_of_its_mask_and_of_the_results(device, layer):
    out, lhs = MASKS["mask_out"][0], MASKS["mask_lhs"][0]
    layer |= {"a": layer["a"][0], "mask_out": make(out, "bool", device)}
    result = wootz.block_masked_mm(**layer, mask_lhs=make(lhs, "bool", device))
    assert_array_equal(read(result), masked(A[:1], B, out, lhs, RHS)[0])


def test_without_masks_it_is_matmul(device):
    a, b = make(A, DTYPE, device), make(B, DTYPE, device)
    result = wootz.block_masked_mm(a, b, np.int64(128), out_dtype="float32")
    assert dtype_of(result) == "float32"
    assert_array_equal(read(result), A @ B)


@pytest.mark.parametrize(
    ("name", "spoil", "error", "message"),
    [
        ("mask_rhs", lambda x: x.T, ValueError, r"mask_rhs has shape \(4, 3\); .* to \(3, 4\)"),
        ("mask_lhs", lambda x: x, ValueError, r"mask_lhs has shape \(3, 4\); .* to \(2, 3\)"),
        ("mask_out", lambda x: x[None, :2], ValueError, r"mask_out .* broadcast to \(2, 4\)"),
        ("mask_rhs", lambda x: x.tolist(), TypeError, "mask_rhs "),
        ("mask_lhs", lambda x: x.to(torch.float8_e4m3fn), TypeError, "mask_lhs has type float8"),
        ("mask_rhs", lambda x: x.cfloat(), TypeError, "mask_rhs has type complex64; cast"),
        ("block_size", lambda _: 16, ValueError, "block_size is 16; use 32, 64 or 128"),
        ("block_size", lambda _: 2**32 + 32, ValueError, "block_size is 4294967328"),
        ("block_size", lambda _: 32.0, TypeError, "block_size is 32.0; pass a Python int"),
        ("precision", lambda _: "fast", ValueError, "precision is 'fast'"),
    ],
)
def test_a_bad_argument_is_named_and_nothing_is_written(device, layer, name, spoil, error, message):
    out = make(np.ones((40, 104)), DTYPE, device)
    with pytest.raises(error, match=f"^block_masked_mm: {message}"):
        wootz.block_masked_mm(**layer | {name: spoil(layer["mask_rhs"])}, out=out)
    assert (out == 1).all()


def test_out_must_not_overlap_a_mask(device, layer):
    out = make(np.ones((40, 104)), DTYPE, device)
    with pytest.raises(ValueError, match=r"^block_masked_mm: out overlaps mask_out"):
        wootz.block_masked_mm(**layer, mask_out=out[:2, :4], out=out)


@pytest.mark.gpu
@pytest.mark.parametrize("rows", [1, 40])
def test_a_graph_replays_with_new_masks(rows):
    arrays = make(A[:rows], DTYPE, "cuda"), make(B, DTYPE, "cuda")
    mask = make(RHS, "bool", "cuda")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = wootz.block_masked_mm(*arrays, BLOCK, mask_rhs=mask)
    for values in (1 - RHS, 0 * RHS, RHS, 1 + 0 * RHS):
        mask.copy_(torch.from_numpy(values))
        graph.replay()
        assert_array_equal(read(result), masked(A[:rows], B, mask_rhs=values))


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"])
def test_a_mask_on_another_device_is_refused(layer):
    with pytest.raises(ValueError, match="a is on cuda:0 but mask_rhs is on cpu"):
        wootz.block_masked_mm(**layer | {"mask_rhs": layer["mask_rhs"].cpu()})
