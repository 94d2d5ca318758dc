"""`gather_mm` and `segmented_mm` from Python. The C++ tests cover sizes and layouts."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import reference
import wootz
from harness import Guarded, Spec, small_integers
from libraries import device_of, dtype_of, each_library, library_of, make, read

DTYPE = "bfloat16"
X, WEIGHTS, BIAS = small_integers(5, 1, 1, 16), small_integers(4, 16, 24), small_integers(4, 1, 24)
IDS = np.array([[3, 0], [1, 3], [0, 1], [3, 1], [1, 0]])
A, B = small_integers(8, 40), small_integers(40, 24)
SEGMENTS = np.array([[0, 13], [13, 13], [7, 40]])


def segmented(a, b, segments):
    return np.array([a[:, begin:end] @ b[begin:end] for begin, end in segments])


@pytest.fixture
def layer(device):
    return {
        "a": make(X, DTYPE, device),
        "b": make(WEIGHTS, DTYPE, device),
        "rhs_indices": make(IDS, "int64", device),
    }


@pytest.fixture
def gradient(device):
    return {
        "a": make(A, DTYPE, device),
        "b": make(B, DTYPE, device),
        "segments": make(SEGMENTS, "int32", device),
    }


@each_library
def test_each_library_gets_its_own_arrays_back(device, library):
    x, weights, a, b = (make(v, "float16", device, library) for v in (X, WEIGHTS, A, B))
    ids, segments = (make(v, "int32", device, library) for v in (IDS, SEGMENTS))
    for result, expected in [
        (wootz.gather_mm(x, weights, None, ids), X @ WEIGHTS[IDS]),
        (wootz.segmented_mm(a, b, segments), segmented(A, B, SEGMENTS)),
    ]:
        assert library_of(result) == ("wootz" if library in ("dlpack", "legacy") else library)
        assert (device_of(result), dtype_of(result)) == (device, "float16")
        assert_array_equal(read(result), expected)


@pytest.mark.parametrize("dtype", [f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)])
def test_any_integer_type(device, layer, gradient, dtype):
    layer["rhs_indices"] = make(IDS, dtype, device)
    assert_array_equal(read(wootz.gather_mm(**layer)), X @ WEIGHTS[IDS])
    gradient["segments"] = make(SEGMENTS, dtype, device)
    assert_array_equal(read(wootz.segmented_mm(**gradient)), segmented(A, B, SEGMENTS))


def test_indices_are_flat_positions_and_broadcast_together(device):
    rng = np.random.default_rng(0)
    specs = [Spec((2, 3, 9, 16), DTYPE), Spec((4, 16, 24), DTYPE, True), Spec((2, 2, 9, 1))]
    a, b, c = (Guarded(device, spec, rng) for spec in specs)
    lhs, rhs, picks = np.array([5, 0, 4]), np.array([[3], [1]]), np.array([[[2]], [[1]]])
    options = {"alpha": 0.5, "beta": -2, "activation": "gelu"}
    result = wootz.gather_mm(
        a.array,
        b.array,
        make(lhs, "int32", device),
        make(rhs, "int64", device),
        c=c.array,
        c_indices=make(picks, "int16", device),
        **options,
    )
    assert (result.shape, dtype_of(result)) == ((2, 2, 3, 9, 24), "float32")
    picked = c.values.reshape(4, 9, 1)[picks], a.values.reshape(6, 9, 16)[lhs], b.values[rhs]
    reference.assert_close(read(result), reference.addmm(*picked, **options), "float32")


def test_vectors_and_a_scalar_index(device, layer):
    x, weights, ids = layer.values()
    vector, bias = X[0, 0, 0], make(BIAS[:, 0], DTYPE, device)
    result = wootz.gather_mm(x[0, 0, 0], weights, None, ids, c=bias, c_indices=ids)
    assert_array_equal(read(result), vector @ WEIGHTS[IDS] + BIAS[IDS, 0], strict=True)
    result = wootz.gather_mm(weights.mT, x[0, 0, 0], ids[0, 0])
    assert_array_equal(read(result), vector @ WEIGHTS[IDS[0, 0]], strict=True)


def test_a_wrong_hint_does_no_harm(layer):
    assert_array_equal(read(wootz.gather_mm(**layer, sorted_indices=True)), X @ WEIGHTS[IDS])


def test_out_may_be_c(device, layer):
    out = make(BIAS[IDS], DTYPE, device)
    assert wootz.gather_mm(**layer, c=out, out=out) is out
    assert_array_equal(read(out), X @ WEIGHTS[IDS] + BIAS[IDS])


def test_empty_index_arrays(layer, gradient):
    layer["rhs_indices"] = layer["rhs_indices"][:, :0]
    assert wootz.gather_mm(**layer).shape == (5, 0, 1, 24)
    gradient["segments"] = gradient["segments"][:0]
    result = wootz.segmented_mm(**gradient, out_dtype="float32")
    assert (result.shape, dtype_of(result)) == ((0, 8, 24), "float32")


def test_minus_one_and_an_index_out_of_range(device, layer):
    x, weights = layer["a"][:3, 0], layer["b"]
    out = make(np.full((3, 1, 24), 7), DTYPE, device)
    ids = make([0, -1, 4], "int64", device)
    expected = np.array([X[0, 0] @ WEIGHTS[0], np.zeros((1, 24)), np.full((1, 24), np.nan)])
    if device == "cpu":
        with pytest.raises(IndexError, match=r"^gather_mm: rhs_indices holds 4, but b has 4 matr"):
            wootz.gather_mm(x, weights, None, ids, out=out)
        assert (out == 7).all()
        ids[2], expected[2] = -1, 0
    assert_array_equal(read(wootz.gather_mm(x, weights, None, ids, out=out)), expected)


@pytest.mark.parametrize(
    ("name", "spoil", "error", "message"),
    [
        ("rhs_indices", lambda ids: ids.float(), TypeError, "rhs_indices has type float32; cast"),
        ("rhs_indices", lambda ids: ids > 0, TypeError, "rhs_indices has type bool; cast"),
        ("rhs_indices", lambda ids: ids.tolist(), TypeError, "rhs_indices is a list"),
        ("rhs_indices", lambda ids: ids[:3], ValueError, r"a has batch shape \(5, 1\) and no lhs"),
        ("c_indices", lambda ids: ids, ValueError, "c_indices is given without c"),
        ("b", lambda ids: ids, TypeError, "b has type int64; cast it to float32"),
        ("sorted_indices", lambda _: "yes", TypeError, "sorted_indices is 'yes'; pass True or"),
        ("activation", lambda _: "tanh", ValueError, "activation is 'tanh'"),
    ],
)
def test_gather_mm_names_a_bad_argument(layer, name, spoil, error, message):
    with pytest.raises(error, match=f"^gather_mm: {message}"):
        wootz.gather_mm(**layer | {name: spoil(layer["rhs_indices"])})


@pytest.mark.parametrize(
    ("name", "spoil", "error", "message"),
    [
        ("segments", lambda x: x.float(), TypeError, "segments has type float32; cast"),
        ("segments", lambda x: x.T, ValueError, r"segments has shape \(2, 3\); it must be"),
        ("a", lambda x: x[None], ValueError, r"a has shape \(1, 8, 40\) .* must be \(M, K\)"),
        ("b", lambda x: x[1:], ValueError, ".*the 40 columns of a must match the 39 rows of b"),
    ],
)
def test_segmented_mm_names_a_bad_argument(gradient, name, spoil, error, message):
    with pytest.raises(error, match=f"^segmented_mm: {message}"):
        wootz.segmented_mm(**gradient | {name: spoil(gradient[name])})


@pytest.mark.gpu
@pytest.mark.parametrize("tokens", [3, 500])
def test_a_graph_replays_with_new_indices(tokens):
    x = small_integers(tokens, 1, 1, 16)
    arrays = make(x, DTYPE, "cuda"), make(WEIGHTS, DTYPE, "cuda")
    ids = torch.zeros((tokens, 2), dtype=torch.int64, device="cuda")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = wootz.gather_mm(*arrays, rhs_indices=ids)
    rng = np.random.default_rng(0)
    for lowest in (0, 3, -1, 0):
        routes = rng.integers(lowest, 4, ids.shape)
        ids.copy_(torch.from_numpy(routes))
        graph.replay()
        assert_array_equal(read(result), x @ WEIGHTS[routes] * (routes >= 0)[..., None, None])


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"])
def test_a_graph_replays_with_new_segments(gradient):
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = wootz.segmented_mm(**gradient)
    for segments in (SEGMENTS[::-1].tolist(), [[5, 6], [0, 99], [9, 2]]):
        gradient["segments"].copy_(torch.tensor(segments))
        graph.replay()
        assert_array_equal(read(result), segmented(A, B, segments))


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"])
def test_indices_on_another_device_are_refused(layer):
    with pytest.raises(ValueError, match=r"^gather_mm: a is on cuda:0 but rhs_indices is on cpu"):
        wootz.gather_mm(**layer | {"rhs_indices": layer["rhs_indices"].cpu()})
