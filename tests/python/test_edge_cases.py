"""Inputs of the kinds that have broken other kernel libraries."""

import numpy as np
import pytest
import torch

import wootz
from harness import Spec, check_product
from libraries import make, read
from reference import ACTIVATIONS, DTYPES


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("alpha", [1, float("inf")])
def test_an_empty_sum_keeps_the_epilogue(device, alpha, dtype):
    c, a, b = (make(np.ones(shape), dtype, device) for shape in [(2, 2), (2, 0), (0, 2)])
    assert (read(wootz.addmm(c, a, b, alpha, beta=2)) == 2).all()


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_an_empty_sum_keeps_the_activation(device, activation):
    check_product(device, Spec((8, 0)), Spec((0, 8)), Spec((8,)), beta=2, activation=activation)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("size", "k"), [(1, 1), (64, 64), (8, 0)])
def test_c_is_not_read_when_beta_is_zero(device, size, k, dtype):
    c = make(np.full((size, size), np.nan), dtype, device)
    a, b = (make(np.ones(shape), dtype, device) for shape in [(size, k), (k, size)])
    assert (read(wootz.addmm(c, a, b, beta=0)) == k).all()
    assert (read(wootz.addmm(c, a, b, beta=0, out=c)) == k).all()


def test_lazy_negation_of_each_operand(device):
    minus_two = torch.tensor([1 + 2j], device=device).conj().imag
    one = torch.ones(1, device=device)
    assert minus_two.is_neg()
    assert wootz.matmul(minus_two, one).item() == -2
    assert wootz.matmul(one, minus_two).item() == -2
    assert wootz.addmm(minus_two[0], one, one).item() == -1


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("m", "k", "n"), [(2, 4, 1), (8, 8, 8)])
def test_more_batches_than_a_grid_axis_holds(device, m, k, n, dtype):
    a, b = (make(np.ones(shape), dtype, device) for shape in [(65536, m, k), (65536, k, n)])
    b[-1] = 2
    result = wootz.matmul(a, b)
    assert result.shape == (65536, m, n)
    assert (result[:-1] == k).all()
    assert (result[-1] == 2 * k).all()


@pytest.fixture
def huge_zeros(device):
    def allocate(*shape):
        if device == "cpu":  # Pages that are only read take no memory.
            return torch.from_numpy(np.zeros(shape, np.int16)).view(torch.bfloat16)
        try:
            return torch.zeros(shape, dtype=torch.bfloat16, device=device)
        except torch.cuda.OutOfMemoryError:
            pytest.skip("not enough free GPU memory")

    yield allocate
    torch.cuda.empty_cache()  # Other workers share the GPU.


def test_an_operand_past_2_to_the_31_elements(huge_zeros):
    a = huge_zeros(12347, 174000)
    a[-1] = 1
    result = wootz.matmul(a, a.new_ones(174000), out_dtype="float32")
    assert result[-1] == 174000
    assert not result[:-1].any()


@pytest.mark.parametrize("operand", ["c", "a", "b", "out"])
@pytest.mark.parametrize("strides", [(2**31, 16, 1), (256, 2**31 // 15 // 8 * 8 + 8, 1)], ids=str)
def test_offsets_past_2_to_the_31_in_each_operand(device, huge_zeros, strides, operand):
    generator = torch.Generator().manual_seed(0)
    c, a, b = torch.randint(-2, 3, (3, 2, 16, 16), generator=generator).to(device, torch.bfloat16)
    arrays = {"c": c, "a": a, "b": b, "out": torch.full_like(c, torch.nan)}
    spread = huge_zeros(2**31 + 1024).as_strided(c.shape, strides)
    arrays[operand] = spread.copy_(arrays[operand])
    np.testing.assert_array_equal(read(wootz.addmm(**arrays)), read(c) + read(a) @ read(b))


@pytest.mark.parametrize("dtype", DTYPES)
def test_input_dilation_keeps_the_groups(device, dtype):
    image = make(np.reshape([1, 10, 2, 20], (1, 1, 2, 2)), dtype, device)
    weight = make(np.reshape([2, 3], (2, 1, 1, 1)), dtype, device)
    result = wootz.conv_general(image, weight, input_dilation=2, groups=2)
    assert read(result).ravel().tolist() == [2, 30, 0, 0, 4, 60]


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_transposed_convolution_crops_after_it_dilates(device, dtype):
    signal = make(np.reshape([1, 2, 3, 4], (1, 4, 1)), dtype, device)
    result = wootz.conv_transpose1d(signal, signal[:, :1], stride=2, padding=1)
    assert read(result).ravel().tolist() == [0, 2, 0, 3, 0]


@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stride": 2}, "the filter spans 3 but the padded input only 2"),
        ({"padding": 1, "groups": 0}, "groups is 0"),
        ({"padding": 1, "stride": 0}, "stride is 0"),
    ],
)
def test_a_convolution_never_divides_its_way_to_a_shape(device, options, message, requires_grad):
    weight = torch.ones(1, 3, 1, device=device, requires_grad=requires_grad)
    with pytest.raises(ValueError, match=f"^conv1d: .*{message}"):
        wootz.conv1d(torch.ones(1, 2, 1, device=device), weight, **options)
