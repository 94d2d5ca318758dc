"""What matmul and addmm compute."""

import itertools

import numpy as np
import pytest

import reference
import wootz
from harness import Spec, check_product
from libraries import dtype_of, make, read
from reference import ACTIVATIONS, DTYPES

SHAPES = [
    ((5,), (5,)),
    ((24,), (24, 40)),
    ((40, 24), (24,)),
    ((1, 1), (1, 1)),
    ((7, 1), (1, 9)),
    ((33, 65), (65, 17)),
    ((264, 200), (200, 328)),
    ((16, 4096), (4096, 24)),
    ((3, 16, 24), (24,)),
    ((24,), (3, 24, 16)),
    ((3, 16, 24), (24, 32)),
    ((16, 24), (3, 24, 32)),
    ((2, 1, 16, 24), (3, 24, 32)),
    ((2, 1) * 7 + (3, 4), (1, 2) * 2 + (4, 5)),
]
EMPTY_SHAPES = [
    ((0, 8), (8, 8)),
    ((8, 8), (8, 0)),
    ((8, 0), (0, 8)),
    ((0,), (0,)),
    ((0, 8, 8), (1, 8, 8)),
    ((2, 8, 0), (2, 0, 8)),
]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("a", "b"), SHAPES + EMPTY_SHAPES, ids=str)
def test_shapes(device, a, b, dtype):
    check_product(device, Spec(a, dtype), Spec(b, dtype))
    check_product(device, Spec(a, dtype), Spec(b, dtype), out="new")


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("transposed", list(itertools.product([False, True], repeat=3)), ids=str)
def test_transposed_operands_and_result(device, transposed, dtype):
    shapes = [(136, 72), (72, 200), (136, 200)]
    a, b, out = (Spec(s, dtype, t, padding=8) for s, t in zip(shapes, transposed, strict=True))
    check_product(device, a, b, out=out)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("operand", ["a", "b", "c", "out"])
@pytest.mark.parametrize(
    "layout",
    [
        {"offset": 1},
        {"padding": 1},
        {"strides": (48, 2)},
        {"strides": (-24, 1)},
        {"strides": (24, -1)},
        {"strides": (-2, -50)},
    ],
    ids=str,
)
def test_awkward_layout_of_one_operand(device, layout, operand, dtype):
    specs = dict.fromkeys(["a", "b", "c", "out"], Spec((24, 24), dtype))
    check_product(device, **specs | {operand: Spec((24, 24), dtype, **layout)})


@pytest.mark.parametrize("strides", [(0, 1), (1, 0), (0, 0), (1, 1), (8, 1)], ids=str)
def test_inputs_may_repeat_elements(device, strides):
    repeating = Spec((16, 16), "bfloat16", strides=strides)
    check_product(device, repeating, repeating, repeating)


def test_axes_of_one_element_may_have_any_stride(device):
    a = Spec((1, 1, 16), "bfloat16", strides=(2**40 + 1, 3, 1))
    out = Spec((1, 1, 8), "bfloat16", strides=(0, 2**45, 1))
    check_product(device, a, Spec((16, 8), "bfloat16"), out=out)


@pytest.mark.parametrize(("a", "b"), list(itertools.permutations(DTYPES, 2)))
def test_mixed_operands_multiply_in_float32(device, a, b):
    check_product(device, Spec((24, 40), a), Spec((40, 16), b), out="new")


@pytest.mark.parametrize(("c", "operands"), list(itertools.permutations(DTYPES, 2)))
def test_c_promotes_the_result(device, c, operands):
    a, b = Spec((24, 40), operands), Spec((40, 16), operands)
    check_product(device, a, b, Spec((16,), c), out="new")


@pytest.mark.parametrize(("operands", "result"), list(itertools.permutations(DTYPES, 2)))
def test_sums_are_rounded_once_to_the_type_of_out(device, operands, result):
    a, b = Spec((24, 200), operands), Spec((200, 16), operands)
    check_product(device, a, b, out=Spec((24, 16), result))


@pytest.mark.parametrize(("dtype", "first_inexact"), [("float16", 2048), ("bfloat16", 256)])
def test_ties_round_to_even(device, dtype, first_inexact):
    a = np.zeros((8, 8))
    a[:, 0], a[:, 1] = first_inexact, [1, 3] * 4
    result = wootz.matmul(make(a, dtype, device), make(np.ones((8, 8)), dtype, device))
    assert ([first_inexact, first_inexact + 4] * 4 == read(result).T).all()


def test_float16_sums_may_pass_its_largest_value(device):
    a = make([[60000] * 32 + [-60000] * 31 + [0]] * 8, "float16", device)
    assert (read(wootz.matmul(a, make(np.ones((64, 8)), "float16", device))) == 60000).all()


@pytest.mark.parametrize("dtype", DTYPES)
def test_infinities_and_nans_stay_in_their_rows_and_columns(device, dtype):
    a, b = np.ones((16, 24)), np.ones((24, 16))
    a[1, 2], a[3, 4], a[5, 6], a[5, 7], b[2, 8] = np.inf, np.nan, np.inf, -np.inf, 0
    b[23, 15] = -np.inf
    with np.errstate(invalid="ignore"):
        expected = (a[:, :, None] * b).sum(1)
    result = wootz.matmul(make(a, dtype, device), make(b, dtype, device))
    np.testing.assert_array_equal(read(result), expected)


@pytest.mark.parametrize("scale", [2.0**-55, 1.0, 2.0**55])
@pytest.mark.parametrize("lowest", [-1, 0.5], ids=["signed", "positive"])
def test_float32_is_as_exact_as_a_plain_loop(device, lowest, scale):
    rng = np.random.default_rng(0)
    a, b = (
        reference.rounded(scale * rng.uniform(lowest, 1, shape), "float32")
        for shape in [(32, 1024), (1024, 32)]
    )
    loop = np.zeros((32, 32))
    for k in range(1024):
        loop = reference.rounded(loop + np.outer(a[:, k], b[k]), "float32")

    def worst_error(result):
        return (abs(result - a @ b) / (abs(a) @ abs(b))).max()

    result = read(wootz.matmul(make(a, device=device), make(b, device=device)))
    assert worst_error(result) <= max(2.0**-21, 2 * worst_error(loop))


def test_tf32_is_accepted(device):
    check_product(device, Spec((72, 64)), Spec((64, 40)), precision="tf32")
    check_product(device, Spec((72, 64)), Spec((64, 40)), Spec((40,)), precision="tf32")


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_bias_and_activation(device, activation, dtype):
    a, b, bias = Spec((72, 40), dtype), Spec((40, 136), dtype, transposed=True), Spec((136,), dtype)
    check_product(device, a, b, bias, alpha=0.3, activation=activation)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations_over_the_whole_range(device, activation):
    large = 10.0 ** np.arange(2, 38)
    c = reference.rounded([[*np.linspace(-12, 12, 479), *large, *-large, 1e-20]], "float32")
    a, b = np.zeros((1, 8)), np.zeros((8, c.size))
    result = wootz.addmm(*(make(x, device=device) for x in (c, a, b)), activation=activation)
    expected = reference.addmm(c, a, b, activation=activation)
    reference.assert_close(read(result), expected, "float32")


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations_keep_nan(device, activation):
    c, a = make(np.full((8, 8), np.nan), device=device), make(np.ones((8, 8)), device=device)
    assert np.isnan(read(wootz.addmm(c, a, a, activation=activation))).all()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    "c", [(), (1,), (32,), (24, 1), (24, 32), (3, 1, 32), (3, 24, 32)], ids=str
)
def test_c_broadcasts(device, c, dtype):
    a, b = Spec((3, 24, 16), dtype), Spec((3, 16, 32), dtype)
    check_product(device, a, b, Spec(c, dtype), alpha=0.5, beta=-2)


@pytest.mark.parametrize(
    ("a", "b", "c"), [((8,), (8,), ()), ((8,), (8, 5), (5,)), ((5, 8), (8,), (5,))], ids=str
)
def test_c_has_the_shape_of_a_vector_product(device, a, b, c):
    check_product(device, Spec(a), Spec(b), Spec(c))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("k", [0, 40, 4096])
def test_out_may_be_c(device, k, dtype):
    a, b, c = Spec((72, k), dtype), Spec((k, 40), dtype), Spec((72, 40), dtype, padding=8)
    check_product(device, a, b, c, out="c", alpha=0.1, beta=3)


def test_alpha_and_beta_are_positional_and_take_any_real_number(device):
    one = make([[1]], device=device)
    assert read(wootz.addmm(one, one, one, np.float32(0.5), 3)) == 3.5


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(264, 200, 328), (16, 16384, 24), (1, 4096, 512)], ids=str)
def test_the_same_call_gives_the_same_bits(device, shape, dtype):
    m, k, n = shape
    rng = np.random.default_rng(0)
    a, b = (make(rng.standard_normal(s), dtype, device) for s in [(m, k), (k, n)])
    first, *others = (wootz.matmul(a, b, out_dtype="float32") for _ in range(5))
    assert dtype_of(first) == "float32"
    assert all(first.equal(other) for other in others)
