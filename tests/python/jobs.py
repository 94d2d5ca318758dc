"""Calls of the operators for training and serving, each with its definition in float64.

A job takes a `Source` and a number of tokens. Its arrays are in a table, so that a test can
move, replace or repeat them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import pytest
import torch
from torch.nn import functional

import wootz
from attention_formula import formula as attention_formula
from attention_formula import packed_formula
from beneath import DTYPES, TOLERANCES, assert_near, in_float64, scattered
from fp8_reference import decoded
from quantized_reference import AFFINE, E2M1, E4M3, FLOAT_MODES, Weights, codes_of
from test_attention_gradients import kept_by
from test_conv_gradients import ACTIVATIONS
from test_conv_gradients import formula as conv_formula
from test_expert_layer import formula as experts_formula

FP8, EXPERTS = torch.float8_e4m3fn, 4


class Source:
    """Draws values. With `rng` it draws options and layouts too, and else takes the first."""

    def __init__(self, device, seed=0, rng=None):
        self.device, self.rng = device, rng
        self.seed = rng.getrandbits(32) if rng else seed
        self.generator = torch.Generator().manual_seed(self.seed)
        self.dtype = self.pick(torch.bfloat16, *DTYPES)

    def pick(self, *choices):
        return self.rng.choice(choices) if self.rng else choices[0]

    def floats(self, *shape, scale=1):
        if self.rng:
            return scattered(self.rng, shape, self.dtype, self.device).mul_(scale)
        return (scale * torch.randn(shape, generator=self.generator)).to(self.device, self.dtype)

    def integers(self, low, high, *shape):
        return torch.randint(low, high, shape, generator=self.generator).to(self.device)

    def offsets(self, tokens, sequences):
        return self.integers(0, tokens + 1, sequences + 1).sort().values

    def format(self):
        return self.pick(("affine", 4, 64), *AFFINE, *FLOAT_MODES * 3)

    def weights(self, names, shape, format):
        weights = Weights.random(shape, format, seed=self.seed + shape[-2])
        words, *terms = weights.arrays("cpu")
        arrays = words.view(torch.int32), *terms
        return {name: x.to(self.device) for name, x in zip(names, arrays, strict=False)}

    def fp8(self, names, shape, block, scale=1):
        values = scale * torch.randn(shape, generator=self.generator)
        arrays = wootz.quantize_fp8(values, block)
        return {name: x.to(self.device) for name, x in zip(names, arrays, strict=True)}


@dataclass
class Job:
    call: Callable
    formula: Callable
    arrays: dict
    trained: tuple = ()
    rows: tuple = ()  # The arrays whose first axis is the tokens', if those are independent.
    read: Callable | None = None  # Turns results that are codes into the formula's values.
    slack: float = 1

    def forward(self, arrays, **keywords):
        results = self.call(**arrays, **keywords)
        results = results if isinstance(results, tuple) else (results,)
        # PyTorch can do little with uint32.
        return [x.view(torch.int32) if x.dtype == torch.uint32 else x for x in results]

    def both_passes(self, arrays, d_out):
        """The results, and then the gradients."""
        leaves = {name: arrays[name].detach().requires_grad_() for name in self.trained}
        results = self.forward(arrays | leaves)
        gradients = torch.autograd.grad(results, [*leaves.values()], d_out) if leaves else ()
        return [x.detach() for x in (*results, *gradients)]

    def new_d_out(self):
        first = self.forward(self.arrays)[0]
        return torch.randn(first.shape).to(first) if self.trained else torch.zeros(())

    def assert_right(self, found, d_out):
        exact = Job(self.formula, None, {}, self.trained).both_passes(
            in_float64({name: x.cpu() for name, x in self.arrays.items()}), d_out.cpu().double()
        )
        found = [x.cpu() for x in found]
        if self.read:
            return torch.testing.assert_close(self.read(*found), exact[0], rtol=1e-6, atol=0)
        largest = max(x.abs().max() for x in exact).view(1)
        for actual, right in zip(found, exact, strict=True):
            assert actual.shape == right.shape
            # A few sums may all cancel, and then show nothing of the size of their terms.
            size = largest[: int(right.numel() < 8)]
            pair = (torch.cat([x.double().flatten(), size]) for x in (actual, right))
            assert_near(*pair, actual.dtype, self.slack)


def assert_all_alike(found, expected):
    """Another plan may round floats otherwise, but never codes."""
    for x, right in zip(found, expected, strict=True):
        if x.dtype in DTYPES:
            assert_near(x.cpu(), right.cpu())
        else:
            assert x.cpu().double().equal(right.cpu().double())


def options_of(format):
    return dict(zip(("mode", "bits", "group_size"), format, strict=True))


def values_of(format, w, scales, biases=None):
    terms = [
        x.double().numpy() if x.is_floating_point() else x.numpy()
        for x in (scales, biases)
        if x is not None
    ]
    return torch.tensor(Weights(format, codes_of(w.numpy(), format[1]), *terms).values)


def nearest(x, table):
    """Of the table's magnitudes, with ties to the even code."""
    table = torch.tensor(table[: len(table) // 2]).nan_to_num(torch.inf)
    middles = (table[1:] + table[:-1]) / 2
    low, high = (torch.bucketize(x.abs().double(), middles, right=side) for side in (False, True))
    return table[torch.where(low % 2 == 0, low, high)].copysign(x)


def rounded_weights(format, dtype, w):
    """The steps are in float32, as the formats define them."""
    mode, bits, size = format
    groups = w.float().unflatten(-1, (-1, size)).contiguous()
    if mode == "affine":
        low, high = groups.aminmax(dim=-1, keepdim=True)
        scale = ((high - low) / (2**bits - 1)).clamp(min=1e-7)
        scale, edge = (
            torch.where(low.abs() > high.abs(), *x) for x in [(scale, -scale), (low, high)]
        )
        steps = (edge / scale).round()
        scale, bias = torch.where(steps != 0, edge / steps, scale), edge * (steps != 0)
        codes = ((groups - bias) / scale).round().clamp(0, 2**bits - 1)
        return (codes * scale.to(dtype).double() + bias.to(dtype).double()).flatten(-2)
    wanted = groups.abs().amax(-1, keepdim=True) / (448 if bits == 8 else 6)
    scale = nearest(wanted, E4M3) if mode == "nvfp4" else wanted.double().log2().ceil().exp2()
    return (nearest(groups / scale.float(), E4M3 if bits == 8 else E2M1) * scale).flatten(-2)


def quantize(new, tokens):
    format = new.format()
    return Job(
        partial(wootz.quantize, **options_of(format)),
        partial(rounded_weights, format, new.dtype),
        {"w": new.floats(tokens, format[2] * new.pick(4, 1, 3, 9))},
        read=partial(values_of, format),
    )


def dequantize(new, tokens):
    format = new.format()
    arrays = new.weights(("w", "scales", "biases"), (tokens, format[2] * new.pick(4, 1, 9)), format)
    call = partial(wootz.dequantize, **options_of(format), dtype=new.dtype)
    return Job(call, partial(values_of, format), arrays)


def quantize_fp8(new, tokens):
    block = new.pick(1, 128, None), new.pick(128, 1, None)

    def formula(x):
        tile = [size or extent for size, extent in zip(block, x.shape, strict=True)]
        largest = functional.max_pool2d(x.abs().float()[None], tile, ceil_mode=True)[0]
        scales = decoded(torch.ones_like(x), torch.where(largest == 0, 1, largest / 448)).float()
        return nearest((x.float() * (1 / scales)).contiguous(), E4M3) * scales

    arrays = {"x": new.floats(tokens, new.pick(256, 1, 40, 129, 392))}
    return Job(partial(wootz.quantize_fp8, block=block), formula, arrays, read=decoded)


def product(x, matrices, c, activation, ids=None):
    if ids is None:
        return ACTIVATIONS[activation](x @ matrices + c)
    return ACTIVATIONS[activation](x @ matrices[ids] + c) * (ids >= 0)[..., None, None]


def product_operands(new, tokens, k, n, is_gathered):
    """An activation with a kink would make the gradient jump with the rounding."""
    arrays = {"x": new.floats(tokens, *[1, 1] * is_gathered, k, scale=k**-0.5), "c": new.floats(n)}
    if is_gathered:
        arrays["rhs_indices"] = new.integers(-1, EXPERTS, tokens, new.pick(2, 1, 3))
    return arrays, new.pick(None, "silu", "gelu")


def quantized_matmul(new, tokens, is_gathered=False):
    format, transpose = new.format(), new.pick(True, False)
    shape = new.pick(128, 24, 77), format[2] * new.pick(4, 1, 3)
    k, n = shape[::-1] if transpose else shape
    arrays, activation = product_operands(new, tokens, k, n, is_gathered)
    arrays |= new.weights(("w", "scales", "biases"), (*[EXPERTS] * is_gathered, *shape), format)

    def formula(x, c, rhs_indices=None, **weights):
        values = values_of(format, **weights)
        return product(x, values.mT if transpose else values, c, activation, rhs_indices)

    operator = wootz.gather_qmm if is_gathered else wootz.quantized_matmul
    call = partial(operator, transpose=transpose, activation=activation, **options_of(format))
    return Job(call, formula, arrays, ("x", "c"), ("x", "rhs_indices"))


def gather_qmm(new, tokens):
    return quantized_matmul(new, tokens, is_gathered=True)


def scaled_mm(new, tokens, has_coded_input=False):
    k, n, is_gathered = new.pick(256, 48, 391), new.pick(256, 24, 131), new.pick(False, True)
    arrays, activation = product_operands(new, tokens, k, n, is_gathered)
    block = new.pick(128, 1, None), new.pick(128, None)
    arrays |= new.fp8(("w", "scales"), (*[EXPERTS] * is_gathered, n, k), block)
    if has_coded_input:
        arrays |= new.fp8(("x", "x_scales"), arrays["x"].shape, (1, new.pick(128, None)), k**-0.5)

    def call(x, w, scales, x_scales=None, **others):
        options = {"activation": activation, "out_dtype": new.dtype} | others
        return wootz.scaled_mm(x, w.mT, x_scales, scales.mT, **options)

    def formula(x, w, scales, c, x_scales=None, rhs_indices=None):
        x = x if x_scales is None else decoded(x, x_scales)
        return product(x, decoded(w, scales).mT, c, activation, rhs_indices)

    # Hopper's sums of 8-bit products keep about 13 bits.
    slack = max(1, 4e-3 / TOLERANCES[new.dtype]) if has_coded_input else 1
    trained = () if has_coded_input else ("x", "c")
    return Job(call, formula, arrays, trained, ("x", "x_scales", "rhs_indices"), slack=slack)


def scaled_mm_of_codes(new, tokens):
    return scaled_mm(new, tokens, has_coded_input=True)


def gather_mm(new, tokens):
    k, n = new.pick(128, 24, 77), new.pick(128, 40, 131)
    arrays, activation = product_operands(new, tokens, k, n, is_gathered=True)
    arrays["w"] = new.floats(EXPERTS, n, k)

    def call(x, w, **others):
        return wootz.gather_mm(x, w.mT, activation=activation, **others)

    def formula(x, w, c, rhs_indices):
        return product(x, w.mT, c, activation, rhs_indices)

    return Job(call, formula, arrays, ("x", "w"), ("x", "rhs_indices"))


def expert_layer(new, tokens, kind="plain"):
    format, top_k = new.format(), new.pick(2, 1, 3)
    options = {"gate": new.pick("halves", "interleaved", None)}
    unit = format[2] if kind == "quantized" else new.pick(64, 8, 44)
    hidden, width = unit * new.pick(2, 1, 3), unit * new.pick(2, 1)
    arrays = {"x": new.floats(tokens, hidden, scale=hidden**-0.5)}
    arrays |= {"ids": new.integers(-1, EXPERTS, tokens, top_k), "shares": new.floats(tokens, top_k)}
    shapes = {"up": (width * (2 if options["gate"] else 1), hidden), "down": (hidden, width)}
    for name, shape in shapes.items():
        names, shape = (name, f"{name}_scales", f"{name}_offsets"), (EXPERTS, *shape)
        if kind == "quantized":
            arrays |= new.weights(names, shape, format)
            options["mode"] = format[0]
        elif kind == "fp8":
            arrays |= new.fp8(names[:2], shape, new.pick((128, 128), (1, None), (None, None)))
        else:
            arrays[name] = new.floats(*shape)
        if new.pick(False, True):
            arrays[f"{name}_bias"] = new.floats(*shape[:2])

    def formula(**given):
        for name in shapes if kind != "plain" else ():
            terms = [
                given.pop(x) for x in (name, f"{name}_scales", f"{name}_offsets") if x in given
            ]
            given[name] = decoded(*terms) if kind == "fp8" else values_of(format, *terms)
        return experts_formula(**given, **options)

    trained = ["x", "shares", *(name for name in arrays if name.endswith("bias"))]
    trained += shapes if kind == "plain" else ()
    call = partial(wootz.expert_layer, **options)
    return Job(call, formula, arrays, tuple(trained), ("x", "ids", "shares"), slack=3)


def quantized_experts(new, tokens):
    return expert_layer(new, tokens, "quantized")


def fp8_experts(new, tokens):
    return expert_layer(new, tokens, "fp8")


def score_options(new):
    window, softcap = new.pick(None, None, (20, 3)), new.pick(None, None, 5.0)
    return {"mask": new.pick("causal", None), "window": window, "softcap": softcap}


def attention(new, tokens, dropout=0.0):
    depth, keys, options = new.pick(64, 24, 128), tokens + new.pick(0, 1, 70), score_options(new)
    arrays = {"q": new.floats(2, 4, tokens, depth), "sinks": new.floats(4)}
    arrays |= {name: new.floats(2, 2, keys, depth) for name in "kv"}
    trained = tuple(arrays)
    if dropout:
        arrays["seed"] = new.integers(0, 2**62, 1)

    def formula(seed=None, **given):
        shape = 2, 4, tokens, keys
        kept = kept_by("cpu", shape, dropout=dropout, seed=seed).double() if dropout else 1
        return attention_formula(**given, **options, kept=kept / (1 - dropout))[0]

    call = partial(wootz.scaled_dot_product_attention, dropout=dropout, **options)
    return Job(call, formula, arrays, trained, slack=2)


def attention_with_dropout(new, tokens):
    return attention(new, tokens, new.pick(0.25, 0.5))


def varlen_attention(new, tokens):
    depth, sequences, options = new.pick(64, 24, 128), 1 + tokens // 50, score_options(new)
    arrays = {name: new.floats(tokens, 4 if name == "q" else 2, depth) for name in "qkv"}
    arrays["q_offsets"] = new.offsets(tokens, sequences)
    if new.pick(False, True):
        arrays["kv_offsets"] = new.offsets(tokens, sequences)

    def formula(q, k, v, **offsets):
        # Without any query, the result would not depend on the operands.
        return packed_formula(q, k, v, **offsets, **options)[0] + 0 * (q.sum() + k.sum() + v.sum())

    return Job(
        partial(wootz.varlen_attention, **options), formula, arrays, ("q", "k", "v"), slack=2
    )


def paged_cache(new, tokens, is_latent=False):
    """Packed queries. The latent cache has the type of the queries, and the other 8 bits."""
    heads, depth, width = (1, 576, 512) if is_latent else (2, *[new.pick(64, 40, 128)] * 2)
    sequences, page, options = 1 + tokens // 20, new.pick(16, 1, 7, 64), score_options(new)
    arrays = {"q": new.floats(tokens, 4, depth), "q_offsets": new.offsets(tokens, sequences)}
    arrays["page_table"] = new.integers(0, 9, sequences, 6)
    arrays["kv_lengths"] = new.integers(0, 6 * page + 1, sequences)
    if is_latent:
        arrays["k"] = new.floats(9, heads, page, depth)
    else:
        for name in "kv":
            arrays[name] = new.floats(9, heads, page, depth).to(FP8)
            arrays[f"{name}_scale"] = new.integers(2, 9, heads).float() / 7

    def call(k, v=None, **others):
        return wootz.varlen_attention(
            k=k, v=k[..., :width] if v is None else v, **others, **options
        )

    def formula(q, q_offsets, page_table, kv_lengths, k, v=None, k_scale=None, v_scale=None):
        pools = (
            (k, k[..., :width])
            if is_latent
            else (k * k_scale[:, None, None], v * v_scale[:, None, None])
        )
        is_used = torch.arange(6 * page) < kv_lengths[:, None]
        k, v = (x[page_table].transpose(2, 3).flatten(1, 2)[is_used] for x in pools)
        kv_offsets = functional.pad(kv_lengths.cumsum(0), (1, 0))
        return packed_formula(q, k, v, q_offsets, kv_offsets, **options)[0]

    return Job(call, formula, arrays)


def latent_cache(new, tokens):
    return paged_cache(new, tokens, is_latent=True)


def convolution(new, tokens, is_depthwise=False):
    name, channels = new.pick("conv2d", "conv_transpose2d"), new.pick(32, 3, 24)
    options = {"stride": new.pick(1, 2), "padding": 1, "groups": channels if is_depthwise else 1}
    arrays = {"input": new.floats(2, 2 + tokens // 4, new.pick(8, 5), channels)}
    arrays["weight"] = new.floats(channels, 3, 3, 1 if is_depthwise else channels)
    arrays["bias"] = new.floats(channels)
    call, formula = partial(getattr(wootz, name), **options), partial(conv_formula, name, **options)
    return Job(call, formula, arrays, tuple(arrays))


def depthwise_convolution(new, tokens):
    return convolution(new, tokens, is_depthwise=True)


JOBS = [
    quantize,
    dequantize,
    quantize_fp8,
    quantized_matmul,
    gather_qmm,
    scaled_mm,
    scaled_mm_of_codes,
    gather_mm,
    expert_layer,
    quantized_experts,
    fp8_experts,
    attention,
    attention_with_dropout,
    varlen_attention,
    paged_cache,
    latent_cache,
    convolution,
    depthwise_convolution,
]
each_job = pytest.mark.parametrize("make_job", JOBS)
TOKENS = 200  # Tests share it, so that a GPU compiles few kernels.
