"""Attention from Python. The C++ tests cover sizes and layouts."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import wootz
from harness import Guarded, Spec
from libraries import device_of, dtype_of, each_library, library_of, make, read
from wootz import scaled_dot_product_attention as attention

DTYPE = "float16"
TOLERANCE = {"float32": 2e-5, "float16": 3e-3, "bfloat16": 2.5e-2}


def eighths(*shape, seed=0):
    """Values that every type holds exactly."""
    return np.random.default_rng([seed, *shape]).integers(-12, 13, shape) / 8


Q, K, V = eighths(2, 4, 20, 64), eighths(2, 2, 48, 64), eighths(2, 2, 48, 64, seed=1)
KEEPS = eighths(20, 48) > 0
BIAS = eighths(4, 1, 48)
SINKS = np.array([0.5, 4, -2, 6])
LENGTHS = np.array([48, 13])
DISTANCE = np.arange(48) - (np.arange(20)[:, None] + 48 - 20)


def exact(q=Q, k=K, v=V, *, visible=True, bias=0, scale=None, softcap=None, sinks=None):
    """The output and the lse in float64."""
    k, v = (x.repeat(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = q @ k.swapaxes(2, 3) * (q.shape[3] ** -0.5 if scale is None else scale)
    if softcap:
        scores = softcap * np.tanh(scores / softcap)
    weights = np.where(visible, np.exp(scores + bias), 0)
    total = weights.sum(3) + (0 if sinks is None else np.exp(sinks)[:, None])
    with np.errstate(divide="ignore"):
        return weights @ v / np.where(total > 0, total, 1)[..., None], np.log(total)


def assert_matches(results, expected, dtype=DTYPE):
    for result, values in zip(results, expected, strict=True):
        assert_allclose(read(result), values, rtol=0, atol=TOLERANCE[dtype], equal_nan=False)


@pytest.fixture
def qkv(device):
    return {name: make(x, DTYPE, device) for name, x in zip("qkv", (Q, K, V), strict=True)}


@each_library
def test_each_library_gets_its_own_arrays_back(device, library):
    operands = (make(x, DTYPE, device, library) for x in (Q, K, V))
    results = attention(*operands, mask=make(KEEPS, "bool", device, library), return_lse=True)
    merged = wootz.merge_attention([results[0]], [results[1]])
    for output, lse in (results, merged):
        owner = "wootz" if library in ("dlpack", "legacy") else library
        assert (library_of(output), library_of(lse)) == (owner, owner)
        assert (device_of(output), dtype_of(output), dtype_of(lse)) == (device, DTYPE, "float32")
        assert_matches((output, lse), exact(visible=KEEPS))


@pytest.mark.parametrize(
    ("options", "meaning"),
    [
        ({}, {}),
        ({"scale": -0.25}, {"scale": -0.25}),
        ({"scale": 0}, {"scale": 0}),
        ({"mask": "causal"}, {"visible": DISTANCE <= 0}),
        ({"window": (5, 2)}, {"visible": (DISTANCE >= -5) & (DISTANCE <= 2)}),
        ({"window": [np.int64(3), None]}, {"visible": DISTANCE >= -3}),
        ({"window": (2**62, 9), "mask": "causal"}, {"visible": DISTANCE <= 0}),
        ({"window": (None, 0), "mask": KEEPS}, {"visible": KEEPS & (DISTANCE <= 0)}),
        ({"mask": BIAS, "softcap": 2}, {"bias": BIAS, "softcap": 2}),
        ({"sinks": SINKS}, {"sinks": SINKS}),
    ],
    ids=lambda value: "+".join(value),
)
def test_each_option_has_its_meaning(device, qkv, options, meaning):
    arrays = {
        name: make(x, "bool" if x.dtype == bool else "float32", device)
        for name, x in options.items()
        if isinstance(x, np.ndarray)
    }
    assert_matches(attention(**qkv, **options | arrays, return_lse=True), exact(**meaning))


@pytest.mark.parametrize(
    ("types", "promoted"),
    [
        (("bfloat16",) * 3, "bfloat16"),
        (("float32",) * 3, "float32"),
        (("float16", "float16", "bfloat16"), "float32"),
    ],
)
def test_the_result_has_the_promoted_type(device, types, promoted):
    result = attention(*(make(x, t, device) for x, t in zip((Q, K, V), types, strict=True)))
    assert dtype_of(result) == promoted
    assert_matches([result], exact()[:1], promoted)


def test_out_may_store_its_heads_inside(device, qkv):
    out = Guarded(device, Spec(Q.shape, DTYPE, strides=(5760, 72, 288, 1)))
    output, lse = attention(**qkv, out=out.array, return_lse=True)
    assert output is out.array
    out.assert_guards_intact()
    assert_matches((output, lse), exact())
    assert dtype_of(attention(**qkv, out_dtype="float32")) == "float32"


@pytest.fixture
def paged(device, qkv):
    """Pages of 16 in which every unused slot is NaN."""
    table = np.array([[4, 0, 2], [3, 99, 99]])

    def pool(cache):
        pages = np.full((5, 2, 16, 64), np.nan)
        pages[table[0]] = cache[0].reshape(2, 3, 16, 64).swapaxes(0, 1)
        pages[3, :, :13] = cache[1, :, :13]
        return make(pages, DTYPE, device)

    integers = {"kv_lengths": LENGTHS, "page_table": table}
    return (
        qkv
        | {"k": pool(K), "v": pool(V)}
        | {n: make(x, "int32", device) for n, x in integers.items()}
    )


def causal_within(lengths):
    return (48 - lengths[:, None, None, None] + DISTANCE) <= 0


def test_lengths_and_pages_move_the_causal_mask(qkv, paged):
    expected = exact(visible=causal_within(LENGTHS))
    assert np.isneginf(expected[1][1, :, :7]).all()
    for cache in (qkv | {"kv_lengths": paged["kv_lengths"]}, paged):
        assert_matches(attention(**cache, mask="causal", return_lse=True), expected)


def test_a_page_out_of_range_is_an_error_or_nan(device, paged):
    paged["page_table"][1, 0] = 5
    if device == "cpu":
        with pytest.raises(IndexError, match=r"page_table\[1, 0\] is 5, but k has 5 pages"):
            attention(**paged)
    else:
        result = read(attention(**paged))
        assert np.isnan(result[1]).all()
        assert_allclose(result[0], exact()[0][0], atol=TOLERANCE[DTYPE])


def test_merged_parts_equal_the_whole(device, qkv):
    q, k, v = qkv.values()
    sinks = make(SINKS, "float32", device)
    parts = [
        attention(q, k[:, :, keys], v[:, :, keys], sinks=logits, return_lse=True)
        for keys, logits in [(slice(0, 32), sinks), (slice(0, 0), None), (slice(32, 48), None)]
    ]
    assert_array_equal(read(parts[1][1]), -np.inf)
    parts[1][0].fill_(np.nan)
    assert_matches(wootz.merge_attention(*zip(*parts, strict=True)), exact(sinks=SINKS))


def zeros(*shape, dtype="float32"):
    return np.zeros(shape, dtype)


SMALL = {"q": zeros(2, 4, 3, 8), "k": zeros(2, 2, 5, 8), "v": zeros(2, 2, 5, 8)}
TWO = zeros(2, dtype="int32")
LONG = np.broadcast_to(np.float32(0), (2, 2, 2**30, 8))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"q": zeros(4, 3, 8)}, ValueError, r"q has shape \(4, 3, 8\); it needs 4 axes"),
        ({"q": zeros(1, 4, 3, 8)}, ValueError, "batch sizes .* must match"),
        ({"q": zeros(2, 3, 3, 8)}, ValueError, "must be a multiple of those of k"),
        ({"k": zeros(2, 0, 5, 8)}, ValueError, "must be a multiple of those of k"),
        ({"q": zeros(2, 4, 3, 9)}, ValueError, "head sizes .* must match"),
        ({"v": zeros(2, 2, 6, 8)}, ValueError, "first three axes must match"),
        ({"v": zeros(2, 2, 5, 577)}, ValueError, "v has .* must be from 1 to 576"),
        ({"v": zeros(2, 2, 5, 0)}, ValueError, "must be from 1 to 576"),
        ({"k": LONG, "v": LONG}, ValueError, r"k has .* must be below 2\^30"),
        ({"k": zeros(2, 2, 5, 8, dtype="float64")}, TypeError, "k has type float64; cast"),
        ({"mask": "casual"}, ValueError, "mask is 'casual'; use None, 'causal' or an array"),
        ({"mask": zeros(3, 5, dtype="int32")}, TypeError, "mask has type int32; cast it to bool"),
        ({"mask": zeros(5, 3)}, ValueError, r"must broadcast to .* \(2, 4, 3, 5\)"),
        ({"sinks": zeros(2)}, ValueError, r"sinks has shape \(2,\); it must have shape \(4,\)"),
        ({"window": 4}, TypeError, r"window is 4; pass \(left, right\)"),
        ({"window": (1.5, 0)}, TypeError, "each a Python int or None"),
        ({"window": (2**70, 0)}, ValueError, "must fit in 64 bits"),
        ({"scale": np.nan}, ValueError, "scale is nan; it must be finite"),
        ({"softcap": 0}, ValueError, "softcap is 0.*; it must be positive"),
        ({"kv_lengths": zeros(2)}, TypeError, "kv_lengths has type float32"),
        ({"kv_lengths": TWO[:1]}, ValueError, "a length for each sequence"),
        ({"page_table": TWO[:, None]}, ValueError, "page_table needs kv_lengths"),
        ({"page_table": TWO[None], "kv_lengths": TWO}, ValueError, "a row for each sequence"),
        (
            {"page_table": np.broadcast_to(TWO[0], (2, 2**28)), "kv_lengths": TWO},
            ValueError,
            r"capacity, max_pages \* page_size, must be below 2\^30",
        ),
        ({"return_lse": 1}, TypeError, "return_lse is 1; pass True or False"),
        ({"out": SMALL["q"]}, ValueError, "out overlaps q"),
        ({"out": zeros(2, 4, 3, 9)}, ValueError, r"the result has shape \(2, 4, 3, 8\)"),
    ],
)
def test_bad_arguments_name_their_cause(change, error, message):
    with pytest.raises(error, match="^scaled_dot_product_attention: .*" + message):
        attention(**SMALL | change)


PART, LSE = zeros(1, 2, 3, 8), zeros(1, 2, 3)


@pytest.mark.parametrize(
    ("outputs", "lses", "error", "message"),
    [
        ([], [], ValueError, "there are no parts"),
        (PART, [LSE], TypeError, "outputs has type .*ndarray; pass a list or a tuple"),
        ([PART, PART], [LSE], ValueError, "outputs has length 2 but lses has length 1"),
        ([PART, None], [LSE, LSE], TypeError, r"outputs\[1\]"),
        ([LSE], [LSE], ValueError, r"outputs\[0\] has .* it needs 4 axes"),
        ([PART, PART[..., :4]], [LSE, LSE], ValueError, r"outputs\[1\] .* that of outputs\[0\]"),
        ([PART], [PART], ValueError, r"lses\[0\] has .* must have shape \(1, 2, 3\)"),
        ([PART], [LSE.astype("float16")], TypeError, r"lses\[0\] has type float16"),
    ],
)
def test_bad_parts_name_their_cause(outputs, lses, error, message):
    with pytest.raises(error, match="^merge_attention: " + message):
        wootz.merge_attention(outputs, lses)


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"])
def test_a_replayed_graph_sees_new_lengths_and_masks(device, qkv):
    lengths, mask = make([48, 48], "int32", device), make(np.ones_like(KEEPS), "bool", device)
    options = {"kv_lengths": lengths, "mask": mask, "window": (None, 0), "return_lse": True}
    attention(**qkv, **options)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        results = attention(**qkv, **options)
    lengths.copy_(make(LENGTHS, "int32", device))
    mask.copy_(make(KEEPS, "bool", device))
    graph.replay()
    assert_matches(results, exact(visible=KEEPS & causal_within(LENGTHS)))


@pytest.mark.gpu
def test_131072_causal_tokens_need_scratch_linear_in_the_length():
    length, generator = 131072, torch.Generator("cuda").manual_seed(0)
    q, k, v = (
        torch.randn(1, heads, length, 128, generator=generator, device="cuda").bfloat16()
        for heads in (4, 2, 2)
    )
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    output = attention(q, k, v, mask="causal")
    assert torch.cuda.max_memory_allocated() - before - output.nbytes <= output.nbytes

    for head, row in [(0, 0), (1, 127), (2, 4097), (0, 65535), (1, 65536), (3, length - 1)]:
        keys, values = (x[0, head // 2, : row + 1].double() for x in (k, v))
        weights = (keys @ q[0, head, row].double() / 128**0.5).softmax(0)
        expected = weights @ values
        error = (output[0, head, row] - expected).abs()
        assert (error <= 2**-6 * (expected.abs() + weights.norm())).all()
