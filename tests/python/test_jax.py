"""The operators under JAX's transformations."""

import re
import runpy
import subprocess
import sys
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import wootz
from jax_cases import CASES, PACKED, PAGED, UNPACKED, attention, integers, normal, reseed
from libraries import jax_device
from wootz import _core, _routing

jax = pytest.importorskip("jax")
jax.config.update("jax_num_cpu_devices", 2)
jnp, P = jax.numpy, jax.sharding.PartitionSpec
wootz_jax = import_module("wootz.jax")

ROOT = Path(__file__).parents[2]

# The other files test JAX's arrays as they are without that import.
THROUGH_XLA, _routing.outside_torch = _routing.outside_torch, _core


@pytest.fixture(autouse=True)
def _through_xla(request, monkeypatch):
    monkeypatch.setattr(_routing, "outside_torch", THROUGH_XLA)
    reseed()
    device = request.getfixturevalue("device") if "device" in request.fixturenames else "cpu"
    chosen = jax.devices("cpu")[0] if device == "cpu" else jax_device(device)
    with jax.default_device(chosen), jax.default_matmul_precision("highest"):
        yield


def wide(x):
    return np.asarray(x, float) if x.dtype == np.float32 else x


def assert_near(actual, expected, tolerance=1e-4):
    for ours, exact in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert ours.shape == exact.shape
        limit = tolerance * np.abs(exact).max()
        np.testing.assert_allclose(np.asarray(ours, float), exact, rtol=0, atol=limit)


def assert_pulls_back(function, exact, arrays):
    """Its results, and each gradient's product with a random direction."""
    arrays = list(arrays)
    trained = [i for i, x in enumerate(arrays) if x.dtype == np.float32]
    expected = exact(*map(wide, arrays))
    g = jax.tree.map(lambda x: normal(*x.shape), expected)

    @jax.jit
    def both_passes(arrays, g):
        results, pull = jax.vjp(function, *arrays)
        return results, [pull(g)[i] for i in trained]

    def loss(i, step):
        results = exact(*(wide(x) + step if j == i else wide(x) for j, x in enumerate(arrays)))
        return sum(jax.tree.leaves(jax.tree.map(np.vdot, results, g)))

    results, gradients = both_passes(arrays, g)
    assert_near(results, expected)
    for i, gradient in zip(trained, gradients, strict=True):
        direction = wide(normal(*arrays[i].shape))
        slope = (loss(i, 1e-7 * direction) - loss(i, -1e-7 * direction)) / 2e-7
        terms = np.asarray(gradient) * direction
        assert abs(terms.sum() - slope) < 1e-3 * np.linalg.norm(terms), i


def lowered(function, *arrays):
    return jax.jit(function).lower(*arrays).as_text()


@pytest.mark.parametrize("name", CASES)
def test_results_and_gradients(device, name):
    ours, exact, arrays = CASES[name]
    assert_pulls_back(ours, exact, arrays.values())


@pytest.mark.parametrize(
    ("name", "mapped", "loops"),
    [
        ("matmul", "a", False),
        ("matmul", "b", False),
        ("vector", "b", False),
        ("addmm", "c a", False),
        ("addmm", "c", True),
        ("gather_mm", "x ids", False),
        ("both gathered", "a", True),
        ("quantized_matmul", "x", False),
        ("conv2d", "x", False),
        ("causal", "q", True),
        ("masked", "q k v mask", False),
        ("attention", "q k v", False),
        ("expert_layer", "x ids shares", False),
    ],
)
def test_vmap_over_axis_1_is_the_stack_of_the_single_calls(device, name, mapped, loops):
    ours, exact, given = CASES[name]
    axes = [1 if each in mapped.split() else None for each in given]
    arrays = [
        x if axis is None else np.stack([x, x[::-1], np.roll(x, 1)], 1)
        for x, axis in zip(given.values(), axes, strict=True)
    ]

    def stacked(*arrays):
        pairs = list(zip(arrays, axes, strict=True))
        singles = [exact(*(x if axis is None else x[:, i] for x, axis in pairs)) for i in range(3)]
        return jax.tree.map(lambda *x: np.stack(x), *singles)

    assert ("while" in lowered(jax.vmap(ours, axes), *arrays)) == loops
    assert_pulls_back(jax.vmap(ours, axes), stacked, arrays)


@pytest.mark.parametrize("name", ["causal", "attention"])
def test_vmap_of_grad_gives_each_example_its_own_gradients(device, name):
    ours, _, given = CASES[name]
    arrays = [np.stack([x, x[::-1]]) if each in "qkv" else x for each, x in given.items()]
    axes = [0 if each in "qkv" else None for each in given]
    gradients = jax.jit(jax.grad(lambda x: (jax.tree.leaves(ours(*x))[0] ** 2).sum()))
    found = jax.vmap(gradients, (axes,))(arrays)
    singles = [gradients([x[i] for x in arrays[:3]] + arrays[3:]) for i in range(2)]
    assert_near(found, jax.tree.map(lambda *x: np.stack(x), *singles))


def test_a_mapped_layer_has_one_product_for_its_weights_gradient():
    def loss(w, rows):
        return jax.vmap(lambda x: wootz.matmul(w, x))(rows).sum()

    text = lowered(jax.grad(loss), normal(6, 8), normal(100, 8))
    assert "custom_call" in text
    assert not re.search("100x(6x8|8x6)", text)


def test_scan_with_checkpoints(device):
    def ours(x, weights):
        layer = jax.checkpoint(lambda x, w: (jnp.tanh(wootz.matmul(x, w)), None))
        return jax.lax.scan(layer, x, weights)[0]

    def exact(x, weights):
        return np.tanh(np.tanh(x @ weights[0]) @ weights[1])

    assert_pulls_back(ours, exact, [normal(5, 8), normal(2, 8, 8) / 3])


def test_a_gradient_of_a_products_gradient(device):
    ours = jax.grad(lambda a, b: (wootz.matmul(a, b) ** 2).sum())
    assert_pulls_back(ours, lambda a, b: 2 * a @ b @ b.T, [normal(5, 8), normal(8, 6)])


@pytest.mark.parametrize("name", ["matmul", "gather_mm"])
def test_shard_map_sums_the_gradient_of_a_replicated_operand(device, name):
    ours, exact, given = CASES[name]
    split = {"a", "x", "ids"}
    arrays = [np.concatenate([x, x[::-1]]) if each in split else x for each, x in given.items()]
    sharded = jax.shard_map(
        ours,
        mesh=jax.sharding.Mesh(jax.devices(device)[:2], ["rows"]),
        in_specs=tuple(P("rows") if each in split else P() for each in given),
        out_specs=P("rows"),
    )
    assert_pulls_back(sharded, exact, arrays)


def test_a_sharded_array_outside_shard_map_is_refused():
    mesh = jax.sharding.Mesh(jax.devices("cpu")[:2], ["rows"])
    a = jax.device_put(normal(2, 5, 8), jax.NamedSharding(mesh, P("rows")))
    with pytest.raises(NotImplementedError, match=r"wootz\.matmul .* inside jax\.shard_map"):
        jax.jit(wootz.matmul)(a, normal(8, 6))


def test_pages_and_8_bit_caches(device):
    ours, exact, arrays = PAGED
    assert_near(jax.jit(ours)(*arrays.values()), exact(*map(wide, arrays.values())))
    q, k, v = CASES["causal"].arrays.values()
    q, k, v = q.astype(jnp.bfloat16), k.astype(jnp.float8_e4m3fn), v.astype(jnp.float8_e4m3fn)
    attend = jax.jit(partial(wootz.scaled_dot_product_attention, k_scale=0.5))
    expected = attention(q.astype(float), k.astype(float) / 2, v.astype(float) * 3)[0]
    assert_near(attend(q, k, v, v_scale=np.full(2, 3, np.float32)), expected, 0.02)


def test_quantizing(device):
    @jax.jit
    def run(w, packed):
        codes, scales = wootz.quantize_fp8(w, (1, None))
        product = wootz.scaled_mm(codes, codes.T, scales, scales.T, out_dtype=jnp.float32)
        affine = wootz.dequantize(*wootz.quantize(w, bits=8), bits=8)
        floats = wootz.dequantize(*wootz.quantize(w, mode="mxfp8"), mode="mxfp8", dtype="float32")
        return wootz.dequantize(*packed), affine, floats, product

    w = normal(32, 128)
    unpacked, *rounded = run(w, PACKED)
    assert_near(unpacked, UNPACKED)
    assert_near(rounded, [wide(w), wide(w), wide(w) @ w.T], 0.07)


def test_dropout_takes_integers_and_keys_and_both_passes_agree(device):
    q, k = normal(1, 1, 16, 16), normal(1, 1, 16, 16)
    identity = np.eye(16, dtype=np.float32)[None, None]

    def attend(v, seed):
        return wootz.scaled_dot_product_attention(q, k, v, dropout=0.5, seed=seed)

    @jax.jit
    def run(v, number, key):
        weights, pull = jax.vjp(partial(attend, seed=key), v)
        return attend(v, -7), attend(v, number), weights, pull(v)[0]

    static, traced, weights, d_v = map(np.asarray, run(identity, -7, jax.random.key(1)))
    on_numpy = attend(identity, -7)
    assert isinstance(on_numpy, np.ndarray)
    assert_near([static, traced], [on_numpy, on_numpy])
    assert 0.3 < (weights == 0).mean() < 0.7
    assert ((weights == 0) != (static == 0)).any()
    assert_near(weights, 2 * (weights != 0) * attention(wide(q), wide(k), identity)[0])
    assert_near(d_v, weights.swapaxes(2, 3))


def test_calls_outside_jit(device):
    a, b = normal(5, 8), normal(8, 6)
    result = wootz.matmul(jnp.asarray(a), jnp.asarray(b), out_dtype=jnp.float16)
    assert (result.dtype, result.devices()) == (jnp.float16, {jax_device(device)})
    assert_near(result, wide(a) @ b, 1e-3)
    assert_near(jax.grad(lambda b: wootz.matmul(a, b).sum())(b), wide(a).T @ np.ones((5, 6)))


def test_scalars_of_numpy_are_numbers_as_options_and_arrays_as_operands(device):
    a, b = normal(5, 8), normal(8, 6)

    def add(a):
        return wootz.addmm(np.float32(3), a, b, np.float32(2))

    assert_near([add(a), jax.jit(add)(a)], [2 * wide(a) @ b + 3] * 2)


def test_empty_axes(device):
    add = jax.jit(partial(wootz.addmm, beta=2))
    assert (np.asarray(add(np.ones((2, 2), "f"), normal(2, 0), normal(0, 2))) == 2).all()
    assert add(normal(2), normal(0, 4), normal(4, 2)).shape == (0, 2)


def test_subnormals_are_not_flushed_on_xlas_threads():
    a, b = np.full((4, 8), 2.0**-140, "f"), np.full((8, 4), 2.0**100, "f")
    assert (np.asarray(jax.jit(wootz.matmul)(a, b)) == 2.0**-37).all()


def test_transposes_cost_no_copy(device):
    def attend(*arrays):
        swapped = (x.swapaxes(1, 2) for x in arrays)
        return wootz.scaled_dot_product_attention(*swapped).swapaxes(1, 2)

    def exact(*arrays):
        return attention(*(x.swapaxes(1, 2) for x in arrays))[0].swapaxes(1, 2)

    def copies(function, *arrays):
        text = jax.jit(function).lower(*arrays).compile().as_text()
        assert "custom-call(" in text
        return re.findall(r" (?:transpose|copy|fusion)\(", text)

    qkv = [normal(2, 7, 4, 16) for _ in range(3)]
    assert copies(lambda x, w: wootz.matmul(x, w.T), normal(5, 8), normal(6, 8)) == []
    assert copies(lambda g, *qkv: jax.vjp(attend, *qkv)[1](g), qkv[0], *qkv) == []
    assert_pulls_back(attend, exact, qkv)


def test_batch_invariance_is_in_the_key_of_jit(device):
    a, b = normal(64, 2048), normal(2048, 16)
    product = jax.jit(lambda a, b: wootz.matmul(a, b))
    assert "batch_invariant = false" in product.lower(a, b).as_text()
    with wootz.batch_invariant():
        assert "batch_invariant = true" in product.lower(a, b).as_text()
        assert np.array_equal(product(a[:1], b), np.asarray(product(a, b))[:1])
    assert "batch_invariant = false" in product.lower(a, b).as_text()


EPILOGUE = wootz.DeviceFunction("return value * gain + shift(column) + step / 2;", gain=2.0, step=3)


def with_epilogue(a, b, shift):
    return wootz.matmul(a, b, epilogue=EPILOGUE.bind(shift=shift))


@pytest.mark.parametrize("device", [pytest.param("cuda", marks=pytest.mark.gpu)])
def test_device_functions(device):
    a, b, shift = normal(5, 8), normal(8, 6), normal(6)
    assert_near(jax.jit(with_epilogue)(a, b, shift), 2 * wide(a) @ b + shift + 1)
    q, k, v = CASES["causal"].arrays.values()
    alibi = wootz.DeviceFunction("return score + slope * key;", slope=0.25)
    result = jax.jit(partial(wootz.scaled_dot_product_attention, score_mod=alibi))(q, k, v)
    assert_near(result, attention(wide(q), wide(k), wide(v), np.arange(7) / 4)[0])


@pytest.mark.parametrize("device", [pytest.param("cuda", marks=pytest.mark.gpu)])
def test_scratch_memory_is_safe_among_xlas_own_work(device):
    """A long K is split, and the parts go through scratch memory."""

    @jax.jit
    def run(a, b):
        return jax.lax.map(
            lambda factor: wootz.matmul(a * factor, b) / factor, 2.0 ** jnp.arange(8)
        )

    a, b = normal(16, 65536), normal(65536, 16)
    assert_near([run(a, b) for _ in range(3)], [np.stack([wide(a) @ b] * 8)] * 3)


A, B = normal(5, 8), normal(8, 6)
QKV = list(CASES["causal"].arrays.values())


@pytest.mark.parametrize(
    ("function", "arrays", "error", "message"),
    [
        (wootz.matmul, [A, A], ValueError, r"matmul: a has shape \(5, 8\)"),
        (jax.vmap(wootz.matmul), [A[None], A[None]], ValueError, r"a has shape \(5, 8\)"),
        (wootz.matmul, [A, B.astype(np.int32)], TypeError, "matmul: b has type int32"),
        (wootz.addmm, [B[0], A, B, 2.0], TypeError, "alpha is an array; pass a Python float"),
        (partial(wootz.matmul, out=A), [A, B], ValueError, "out and stream cannot be traced"),
        (partial(wootz.conv1d, stride=0), [A[None], A[None]], ValueError, "conv1d: stride"),
        (partial(wootz.scaled_dot_product_attention, dropout=0.1), QKV, ValueError, "needs a seed"),
        (partial(wootz.scaled_dot_product_attention, seed=0.5), QKV, TypeError, "seed is 0.5"),
    ],
)
def test_bad_calls_raise_when_they_are_traced(function, arrays, error, message):
    with pytest.raises(error, match=message):
        jax.eval_shape(function, *arrays)


def test_errors_of_the_run_name_their_cause():
    gather = jax.jit(lambda ids: wootz.gather_mm(A, B[None], rhs_indices=ids))
    with pytest.raises(Exception, match=r"INVALID_ARGUMENT: gather_mm: rhs_indices.* 4"):
        gather(integers(4)).block_until_ready()
    assert_near(gather(integers(0)), wide(A) @ B[None])
    with pytest.raises(Exception, match=r"INVALID_ARGUMENT: matmul: epilogue.*GPU"):
        jax.jit(with_epilogue)(A, B, B[0]).block_until_ready()


def _twice(x):
    return jax.grad(lambda q: CASES["causal"].ours(q, *QKV[1:]).sum())(x)


def _projections(x):
    arrays = CASES["expert_layer"].arrays
    others = (arrays[name] for name in ("ids", "shares", "up", "down"))
    return wootz.expert_layer(x, *others, return_projections=True)[1]


@pytest.mark.parametrize(
    ("function", "x", "message"),
    [
        (lambda w: wootz.dequantize(*wootz.quantize(w)), normal(2, 64), "no gradient for scales"),
        (lambda w: wootz.quantize(w, mode="mxfp4")[1] * 1.0, normal(2, 64), "no gradient for w"),
        (lambda x: wootz.quantize_fp8(x)[1], A, "stop_gradient"),
        (lambda s: wootz.quantized_matmul(normal(64), PACKED[0], s, s), PACKED[1], "for scales"),
        (lambda q: PAGED.ours(q, *[*PAGED.arrays.values()][1:]), PAGED.arrays["q"], "paged cache"),
        (lambda shift: with_epilogue(A, B, shift), B[0], "no backward pass with a DeviceFunction"),
        (_twice, QKV[0], "attention_backward has no gradients of its own"),
        (_projections, normal(5, 32), "no gradient through its projections"),
    ],
)
def test_a_gradient_that_does_not_exist_raises(function, x, message):
    with pytest.raises(NotImplementedError, match=message):
        jax.eval_shape(jax.grad(lambda x: function(x).sum()), x)


def test_forward_mode_raises():
    with pytest.raises(NotImplementedError, match="matmul has no forward-mode derivative"):
        jax.jit(jax.jacfwd(wootz.matmul))(A, B)


def test_a_stopped_gradient_does_not_raise():
    def rounded(w):
        return w + jax.lax.stop_gradient(wootz.dequantize(*wootz.quantize(w)) - w)

    assert (np.asarray(jax.jit(jax.grad(lambda w: rounded(w).sum()))(normal(2, 64))) == 1).all()


def test_attention_with_flaxs_arguments(device):
    keeps = np.tri(5, 7, 3, dtype=np.int32)[::-1] | np.eye(5, 7, dtype=np.int32)

    def ours(q, k, v, bias):
        return wootz_jax.dot_product_attention(q, k, v, bias, keeps * 1.0, is_causal=True)

    def exact(*arrays):
        mask = np.where(keeps * np.tri(5, 7), arrays[3], -np.inf)
        return attention(*(x.swapaxes(-2, -3) for x in arrays[:3]), mask)[0].swapaxes(-2, -3)

    arrays = normal(2, 3, 5, 4, 16), normal(2, 3, 7, 2, 16), normal(2, 3, 7, 2, 16)
    assert_pulls_back(ours, exact, [*arrays, normal(3, 4, 5, 7)])
    with pytest.raises(ValueError, match="pass broadcast_dropout=False"):
        wootz_jax.dot_product_attention(*arrays, dropout_rate=0.1)


def test_flaxs_layer_gives_what_it_gives_with_its_own_attention(device):
    linen = pytest.importorskip("flax.linen")
    x = normal(2, 6, 32)
    mask = linen.make_causal_mask(x[..., 0])
    stock = linen.MultiHeadDotProductAttention(2)
    ours = linen.MultiHeadDotProductAttention(2, attention_fn=wootz_jax.dot_product_attention)
    shapes = jax.eval_shape(stock.init, jax.random.key(0), x)
    weights = jax.tree.map(lambda x: normal(*x.shape) / 6, shapes)
    results = jax.jit(lambda w: [each.apply(w, x, mask=mask) for each in (ours, stock)])(weights)
    assert_near(results[0], wide(results[1]))


def test_the_example_learns(device, monkeypatch, capsys):
    pytest.importorskip("flax")
    monkeypatch.setattr(sys, "argv", ["flax_experts.py", "--steps", "60"])
    assert runpy.run_path(str(ROOT / "examples/flax_experts.py"))["main"]() == 0
    losses = [float(x) for x in re.findall(r"loss ([\d.]+)", capsys.readouterr().out)]
    assert losses[-1] < losses[0] / 4


def test_the_declared_structs_are_those_of_jaxlibs_header():
    includes = [jax.ffi.include_dir(), ROOT / "python/src", ROOT / "include"]
    command = [
        "c++",
        "-std=c++20",
        "-fsyntax-only",
        "-xc++",
        *(f"-I{folder}" for folder in includes),
    ]
    done = subprocess.run(
        [*command, Path(__file__).with_name("xla_layouts.h")], capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()
