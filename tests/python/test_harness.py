"""The checks that the other tests rely on must be able to fail."""

import numpy as np
import pytest
import torch

import reference
from harness import Guarded, Spec


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_only_the_nearest_value_is_close(dtype):
    rng = np.random.default_rng(0)
    a, b = (reference.rounded(rng.standard_normal((32, 32)), dtype) for _ in range(2))
    expected = reference.addmm(None, a, b)
    nearest = expected.values.astype(dtype)
    reference.assert_close(nearest.astype(float), expected, dtype)

    nearest.view(np.int16)[np.unravel_index(abs(expected.values).argmax(), (32, 32))] += 1
    with pytest.raises(AssertionError, match="1 of 1024 elements"):
        reference.assert_close(nearest.astype(float), expected, dtype)


def test_poison_is_not_close():
    expected = reference.addmm(None, np.ones((2, 2)), np.ones((2, 2)))
    with pytest.raises(AssertionError, match="4 are NaN"):
        reference.assert_close(Guarded("cpu", Spec((2, 2))).read(), expected, "float32")


def test_a_write_between_rows_is_noticed():
    out = Guarded("cpu", Spec((2, 3), padding=1))
    out.array.fill_(1)
    out.assert_guards_intact()
    out.array.as_strided((4,), (1,)).fill_(1)
    with pytest.raises(AssertionError, match=r"offsets \[3\]"):
        out.assert_guards_intact()


@pytest.mark.parametrize(
    ("activation", "peer"),
    [
        ("relu", torch.relu),
        ("gelu", torch.nn.GELU()),
        ("gelu_tanh", torch.nn.GELU("tanh")),
        ("silu", torch.nn.SiLU()),
    ],
)
def test_reference_activations_agree_with_pytorch(activation, peer):
    x = np.linspace(-30, 30, 601)
    expected = peer(torch.tensor(x)).numpy()
    np.testing.assert_allclose(reference.ACTIVATIONS[activation](x), expected, atol=1e-13)
