"""The benchmark's parts. test_cli.py runs the whole command."""

import json
import math
import time
from dataclasses import asdict, replace

import numpy as np
import pytest

from wootz._bench import BenchError, catalogue, plot, report
from wootz._bench.attention import Attention
from wootz._bench.attention_peers import CausalFlex
from wootz._bench.conv import Conv
from wootz._bench.conv_first import ConvFirst
from wootz._bench.experts import Projection, WeightGradient
from wootz._bench.files import write_whole
from wootz._bench.fp8 import QuantizeFp8, ScaledGatherMm, ScaledMm
from wootz._bench.gathered_matrices import GatheredMatrices
from wootz._bench.libraries import CuPy, NumPy, Torch
from wootz._bench.machine import open_machine
from wootz._bench.masked import PATTERNS, Masked, draw_pattern
from wootz._bench.matmul import LAYOUTS, Matmul
from wootz._bench.measure import Result, count_input_sets, measure, too_slow_to_time
from wootz._bench.quantized import GatherQmm, QuantizedMatmul
from wootz._bench.sparse_peers import MlxProduct
from wootz._bench.timers import CuPyClock, time_on_cpu, time_on_gpu, turns
from wootz._bench.varlen_attention import VarlenAttention

ROW = {"op": "matmul", "m": 8, "n": 8, "k": 8}
LAYER = {"tokens": 9, "top_k": 2, "experts": 12, "n": 24, "k": 40}
ROUTED = [
    Projection(**LAYER),
    Projection(**LAYER, rows="routes", layout="NN"),
    Projection(**LAYER, rows="sorted"),
    WeightGradient(**LAYER | {"tokens": 90}),  # No range is empty, as in the built-in rows.
]
GATHERED = [*ROUTED, GatheredMatrices(m=16, n=24, k=40, batch=5)]
QUANTIZED = [
    QuantizedMatmul(m=3, n=256, k=256, group_size=128),
    QuantizedMatmul(m=3, n=64, k=40, layout="NN", bits=8),
    GatherQmm(**LAYER | {"n": 256, "k": 256}, mode="mxfp4", group_size=32),
]
FP8 = [
    ScaledMm(m=128, n=256, k=512),
    ScaledMm(m=128, n=256, k=512, scales="rows"),
    ScaledMm(m=3, n=256, k=512, weights_only=True),
    ScaledGatherMm(**LAYER | {"n": 256, "k": 512}),
    QuantizeFp8(m=200, k=300, block_rows=128),
]
MASKED = [
    Masked(m=64, n=128, k=192, block=32, density={"rhs": 0.5}),
    Masked(m=1, n=128, k=192, block=32, density={"rhs": 0.5}, layout="NN", multiplies=True),
    Masked(m=70, n=100, k=130, block=32, density={"out": 0.6, "lhs": 0.6}, layout="TN"),
    Masked(m=64, n=128, k=192, block=32, density={"rhs": 0.5}, peer="wootz-dense"),
]
HEADS = {"b": 2, "hq": 4, "hkv": 2, "lq": 96, "lk": 96, "d": 64}
PACKED = {"op": "varlen_attention", "hq": 4, "hkv": 2, "d": 64}
ATTENTION = [
    Attention(**HEADS, causal=True),
    Attention(**HEADS | {"lq": 1}),
    Attention(**HEADS | {"lq": 4}, causal=True, dv=32),
    Attention(**HEADS, window=20),
    Attention(**HEADS, documents=5),
    Attention(**HEADS, causal=True, bias=True),
    Attention(**HEADS | {"lq": 1}, uneven=True),
    Attention(**HEADS | {"lq": 2}, uneven=True, causal=True, page_size=16),
    VarlenAttention(hq=4, hkv=2, d=64, q_lengths=(30, 1, 9), kv_lengths=(30, 70, 40)),
    VarlenAttention(hq=4, hkv=2, d=64, q_lengths=(50, 21), backward=True),
    Attention(**HEADS, causal=True, backward=True),
]
IMAGE = {"n": 2, "hw": 9, "c": 16, "o": 24, "r": 3}
CONV = [
    Conv(**IMAGE, stride=2, padding=1, groups=4),
    Conv(**IMAGE, op="conv1d", padding=1),
    Conv(**IMAGE | {"hw": [3, 4, 5]}, op="conv3d", padding=1),
    Conv(**IMAGE, op="conv_transpose2d", stride=2, padding=1, groups=2),
]
PLANES = {"n": 2, "size": [9, 7], "c": 16, "o": 24, "r": 3}
CONV_FIRST = [
    ConvFirst(**PLANES, padding=1, groups=4),
    ConvFirst(**PLANES | {"size": [9]}, stride=2, groups=2, transposed=True),
]
CONV_TRAINING = [replace(CONV[i], backward=True) for i in (0, 3)]
CONV_TRAINING += [replace(CONV[1], hw=5000, backward=True)]
BUILT_IN = {each.name: each for each in catalogue.load(catalogue.BUILT_IN)[0]}


@pytest.fixture(scope="module")
def cpu():
    """With a timer that calls nothing, because these tests are about everything else."""
    machine = open_machine("cpu")
    return replace(machine, timer=lambda contenders, _sets: dict.fromkeys(contenders, 1.0))


def test_filters_combine():
    workloads, left_out = catalogue.load(catalogue.BUILT_IN, ["gemm_*"], ["*-m1", "odd-4k"])
    assert [each.name for each in workloads] == ["odd-4k", "decode-m1"]
    assert left_out == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_is_read_and_unknown_operators_are_left_out(tmp_path, encoding):
    path = tmp_path / "mine.json"
    path.write_text(json.dumps([ROW, {"op": "fft"}]), encoding=encoding)
    assert catalogue.load(path) == ([Matmul(m=8, n=8, k=8)], ["fft"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "not valid JSON"),
        ('[{"op": "matmul",}]', "line 1 column"),
        (ROW, "must hold a list"),
        ([], "must hold a list"),
        ([ROW, 3], "workload 2: expected an object"),
        ([{"op": "matmull"}], "op is 'matmull'"),
        ([{"op": "matmul", "m": 1}], "needs n, k"),
        ([ROW | {"M": 1}], "unknown key 'M'"),
        ([ROW, ROW | {"k": 0}], "workload 2: k must be an integer"),
        ([ROW | {"m": "8"}], "m must be an integer .* not '8'"),
        ([ROW | {"n": True}], "n must be an integer"),
        ([ROW | {"dtype": ["f32"]}], "dtype must be one of"),
        ([ROW | {"layout": "XY"}], "layout must be one of"),
        ([ROW | {"epilogue": "relu"}], "epilogue must be one of"),
        ([LAYER | {"op": "gather_mm", "top_k": 13}], "top_k must be at most experts, 12, not 13"),
        ([LAYER | {"op": "gather_mm", "rows": "all"}], "rows must be one of"),
        ([ROW | {"op": "gather_addmm", "batch": 1}], "batch must be 2 or more"),
        ([ROW | {"op": "block_masked_mm"}], "needs density"),
        ([ROW | {"op": "block_masked_mm", "density": 0.5}], "density must give one or more of"),
        ([ROW | {"op": "block_masked_mm", "density": {"rhs": 0}}], "a share above 0"),
        ([ROW | {"op": "block_masked_mm", "density": {"rhs": 1}, "block": 8}], "block must be"),
        ([HEADS | {"op": "attention", "hq": 3}], "hq must be a multiple of hkv"),
        ([HEADS | {"op": "attention", "page_size": 7}], "lk must be a multiple of page_size"),
        ([HEADS | {"op": "attention", "window": 0}], "window must be an integer"),
        ([HEADS | {"op": "attention", "page_size": 8, "backward": True}], "pages have no backward"),
        ([PACKED | {"q_lengths": [4, 0]}], "q_lengths must be positive integers"),
        ([PACKED | {"q_lengths": [4, 5], "kv_lengths": [4, 4]}], "a length at least as large"),
        ([IMAGE | {"op": "conv3d", "hw": [4, 4]}], "hw must be one size or a list of 3"),
        ([IMAGE | {"op": "conv2d", "groups": 3}], "c and o must be multiples of groups"),
        ([IMAGE | {"op": "conv2d", "r": 10}], "leave no output"),
        ([PLANES | {"op": "conv_first", "size": 9}], "size must be a list of one to three"),
        ([PLANES | {"op": "conv_first", "groups": 3}], "c and o must be multiples of groups"),
        ([ROW | {"name": 7}], "name must be text"),
    ],
)
def test_a_bad_file_names_the_cause(tmp_path, content, message):
    path = tmp_path / "bad.json"
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    with pytest.raises(BenchError, match=message):
        catalogue.load(path)


def test_scaling_keeps_each_rows_character():
    scaled = {name: each.scaled(8e9) for name, each in BUILT_IN.items()}
    assert all(each.flops <= 8e9 * (1 + isinstance(each, Masked)) for each in scaled.values())
    assert scaled["decode-m1"] == BUILT_IN["decode-m1"]
    assert scaled["decode-m128"].m == 128
    assert scaled["decode-m128"].input_bytes > 48 * 2**20
    assert scaled["deep-k"].k > 100 * scaled["deep-k"].m
    assert (scaled["batched-512"].m, scaled["batched-512"].batch) == (512, 29)
    odd = scaled["odd-4k"]
    assert (odd.m % 64, odd.n % 64, odd.k % 64) == (63, 1, 3)
    decode = scaled["qwen3-30b-decode"]
    assert (decode.tokens, decode.top_k, decode.experts) == (16, 8, 128)


def test_cpu_rows_come_in_two_types_without_repeats():
    rows = [BUILT_IN[name] for name in ("square-4096", "square-4096-f16", "square-4096-f32")]
    assert [(each.name, each.dtype) for each in catalogue.for_cpu(rows, 8e9, None)] == [
        ("square-4096", "f32"),
        ("square-4096-f32", "f32"),
        ("square-4096", "bf16"),
    ]


def test_a_sweep_is_seeded_varied_and_bounded():
    drawn = catalogue.draw(200, 1, "bf16", 1e10, 2**28)
    assert drawn == catalogue.draw(200, 1, "bf16", 1e10, 2**28)
    assert drawn != catalogue.draw(200, 2, "bf16", 1e10, 2**28)
    assert {each.layout for each in drawn} == set(LAYOUTS)
    assert {each.batch > 1 for each in drawn} == {False, True}
    sizes = [size for each in drawn for size in (each.m, each.n, each.k)]
    assert min(sizes) == 1
    assert 8192 < max(sizes) <= 16384
    assert all(each.flops <= 1e10 and each.bytes_moved <= 2**28 for each in drawn)


def test_input_sets_exceed_twice_the_cache_up_to_a_cap():
    cache = 50 * 2**20
    for each in BUILT_IN.values():
        assert count_input_sets(each, cache) * each.input_bytes > 2 * cache
    assert count_input_sets(Matmul(m=1, n=1, k=1), cache) == 128


@pytest.mark.parametrize("epilogue", [None, "axpby", "bias_gelu"])
@pytest.mark.parametrize("dtype", ["f32", "f16", "bf16"])
@pytest.mark.parametrize(("layout", "batch"), [("NN", 1), ("NT", 3), ("TN", 1), ("TT", 2)])
def test_every_contender_passes_its_check(cpu, layout, batch, dtype, epilogue):
    workload = Matmul(m=33, n=20, k=51, layout=layout, batch=batch, dtype=dtype, epilogue=epilogue)
    result = measure(workload, cpu)
    assert result.untimed == {}
    numpy = "numpy" if dtype == "f32" else "numpy-via-f32"
    assert result.seconds.keys() == {"wootz", numpy, "torch"}


def test_routing_is_uneven_and_only_its_experts_count_as_read():
    prefill, decode = BUILT_IN["qwen3-30b-prefill"], BUILT_IN["mixtral-decode"]
    assert all(len(set(experts)) == 8 for experts in prefill.routing.tolist())
    counts = np.diff(prefill.ends, prepend=0)
    assert counts.sum() == 4096 * 8
    assert counts.max() > 2 * np.median(counts)
    assert decode.input_bytes == 2 * (2 * 14336 + 1) * 4096


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
@pytest.mark.parametrize("workload", GATHERED, ids=lambda each: each.shape)
def test_every_gathering_contender_passes_its_check(cpu, workload, dtype):
    result = measure(replace(workload, dtype=dtype), cpu)
    assert result.untimed == {}
    assert len(result.peers) >= 2


@pytest.mark.parametrize("workload", ROUTED, ids=lambda each: each.shape)
def test_grouped_peers_pass_the_check_and_other_weights_do_not(workload):
    library = Torch("cpu")
    inputs = workload.all_inputs(library, library.normal)
    is_right = workload.checker(inputs, library)
    (peer,) = workload.grouped_peers(library).values()
    assert is_right(peer(*inputs), library)
    assert not is_right(peer(inputs[0], inputs[1].roll(1, 0), *inputs[2:]), library)


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
@pytest.mark.parametrize("workload", QUANTIZED, ids=lambda each: each.shape)
def test_quantized_contenders_pass_the_check_and_other_codes_do_not(cpu, workload, dtype):
    workload, library = replace(workload, dtype=dtype), NumPy()
    result = measure(workload, replace(cpu, cache_bytes=workload.input_bytes))
    assert result.untimed == {}
    assert len(result.peers) == 2 + (workload.group_size == 128)
    x, w, *others = inputs = workload.all_inputs(library, library.normal)
    assert not workload.checker(inputs, library)(workload.wootz_call()(x, ~w, *others), library)


def test_quantized_rows_count_packed_bytes_and_keep_whole_groups():
    assert BUILT_IN["int4-m1"].input_bytes == 2 * 4096 + 14336 * (2048 + 32 * 4)
    assert BUILT_IN["int4-m4096"].scaled(8e9).k % 128 == 0
    with pytest.raises(BenchError, match="k must be a multiple of 64"):
        QuantizedMatmul(m=1, n=64, k=96)


@pytest.mark.parametrize("workload", FP8, ids=lambda each: each.shape)
def test_8_bit_contenders_pass_the_check_and_other_inputs_do_not(cpu, workload):
    result, library = measure(workload, replace(cpu, cache_bytes=workload.input_bytes)), NumPy()
    assert (result.untimed, len(result.peers)) == ({}, 2)
    x, *others = inputs = workload.all_inputs(library, library.normal)
    assert not workload.checker(inputs, library)(workload.wootz_call()(-x, *others), library)


def test_8_bit_rows_count_codes_and_scales():
    assert BUILT_IN["fp8-m64"].input_bytes == (64 + 14336) * 4096 + 4 * 32 * (64 + 112)
    assert BUILT_IN["to-fp8-rows"].bytes_moved == 8192 * (3 * 7168 + 4)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "workload", GATHERED + MASKED + QUANTIZED + FP8, ids=lambda each: each.shape
)
def test_gathering_and_masked_contenders_can_be_timed_in_a_graph(workload):
    result = measure(workload, replace(open_machine("gpu"), cache_bytes=0))
    assert result.untimed == {}
    assert result.seconds["wootz"] > 0


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
@pytest.mark.parametrize("workload", MASKED, ids=lambda each: each.shape)
def test_every_masked_contender_passes_its_check_and_a_dense_product_does_not(cpu, workload, dtype):
    workload = replace(workload, dtype=dtype)
    result = measure(workload, cpu)
    assert result.untimed == {}
    assert result.peers
    inputs = workload.all_inputs(numpy := NumPy(), numpy.normal)
    assert not workload.checker(inputs, numpy)(inputs[0] @ inputs[1], numpy)


def test_only_kept_blocks_count_as_work():
    diagonal = {"pattern": "block_diagonal", "m": 128, "n": 128, "k": 100, "dtype": "f32"}
    weights = Masked(density={"rhs": 0.5}, **diagonal)
    assert (weights.flops, weights.input_bytes) == (128 * 128 * 100, 4 * 192 * 100 + 4)
    both = Masked(density={"out": 0.5, "lhs": 0.5}, **diagonal)
    assert (both.flops, both.input_bytes) == (2 * 64 * 64 * 100, 4 * 128 * 100 + 8)


@pytest.mark.parametrize("pattern", PATTERNS)
def test_a_pattern_keeps_about_its_share(pattern):
    for share in (0.1, 0.5, 1):
        assert draw_pattern(pattern, (100, 120), share, 0).mean() == pytest.approx(share, abs=0.02)


def test_a_saved_density_sweep_is_drawn_as_times(tmp_path):
    swept = catalogue.at_densities(MASKED[:2], [0.25, 1])
    rows = [
        {"workload": asdict(x), "seconds": {"wootz": 1, "rival": 2}, "untimed": {}} for x in swept
    ]
    (path := tmp_path / "sweep.json").write_text(json.dumps({"machine": "Abacus", "rows": rows}))
    picture = plot.draw(*report.read_results(path), "svg").decode()
    assert picture.count("share of blocks kept by mask_rhs") == picture.count("rival") == 2
    assert "Abacus" in picture


def test_families_are_drawn_with_their_best_peers_their_means_and_their_failures():
    def result(family, name, seconds, dtype="bf16"):
        workload = Matmul(family=family, name=name, dtype=dtype, m=8, n=8, k=8)
        return Result(workload, seconds, {} if "wootz" in seconds else {"wootz": "broke"})

    results = [
        result("wins", "a", {"wootz": 1, "hare": 2, "snail": 99}),
        result("loses", "b", {"wootz": 4, "hare": 1}),
        result("wins", "c", {"wootz": 1, "hare": 9, "fox": 8}),
        result("loses", "d", {"hare": 1}),
        result("alone", "e", {"wootz": 1}),
    ]
    (axes,) = plot.draw_families(results).axes
    labels = [label.get_text() for label in axes.get_yticklabels()]
    assert labels == ["wins vs hare, fox", "loses vs hare", "alone"]
    assert [text.get_text() for text in axes.texts] == ["4.00", "0.25, 1 failed", "no ratio"]
    slower, faster, means, best_peer = (line.get_xydata().tolist() for line in axes.lines)
    assert (slower, faster) == ([[0.25, 1]], [[2, 0], [8, 0]])
    assert np.allclose(means, [[4, 0], [0.25, 1]])
    assert (best_peer[0][0], axes.get_xscale()) == (1, "log")
    low, high = axes.get_xlim()
    assert low < 0.25 < 8 < high

    in_two_types = [results[0], result("wins", "a", {"wootz": 1, "fox": 3}, "f32")]
    assert "wins f32 vs fox" in plot.draw(in_two_types, "Abacus", "svg").decode()
    assert "no ratio" in plot.draw(results[-1:], "Abacus", "svg").decode()


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
@pytest.mark.parametrize("workload", ATTENTION, ids=lambda each: each.shape)
def test_attention_contenders_pass_the_check_and_other_values_do_not(cpu, workload, dtype):
    workload = replace(workload, dtype=dtype)
    result = measure(workload, cpu)
    assert result.untimed == {}
    assert result.peers
    q, k, v, *rest = workload.all_inputs(torch := Torch("cpu"), torch.normal)
    is_right = workload.checker((q, k, v, *rest), torch)
    assert is_right(workload.wootz_call()(q, k, v, *rest), torch)
    assert not is_right(workload.wootz_call()(q.roll(1, -1), k, v, *rest), torch)


@pytest.mark.gpu
@pytest.mark.parametrize("workload", ATTENTION[:2] + ATTENTION[6:], ids=lambda each: each.shape)
def test_attention_can_be_timed_in_a_graph(workload):
    result = measure(workload, replace(open_machine("gpu"), cache_bytes=0))
    assert result.ratio is not None


@pytest.mark.parametrize("workload", ATTENTION[2:5], ids=lambda each: each.shape)
def test_only_visible_keys_count_and_flex_sees_the_same(workload):
    visible = workload.visible(torch := Torch("cpu"))[0, 0]
    assert workload.flops == 2 * 2 * 4 * int(visible.sum()) * (64 + workload.value_size)
    flex = CausalFlex(workload.window, workload.documents)
    is_visible = flex.build_mask(workload.lq, workload.lk, "cpu").mask_mod
    queries, keys = map(torch.module.arange, visible.shape)
    assert is_visible(0, 0, queries[:, None], keys).equal(visible)


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
@pytest.mark.parametrize("workload", CONV, ids=lambda each: each.shape)
def test_conv_contenders_pass_the_check_and_a_flipped_filter_does_not(cpu, workload, dtype):
    workload = replace(workload, dtype=dtype)
    result = measure(workload, cpu)
    assert (result.untimed, result.peers) == ({}, ["torch"])
    image, weight, peer_weight = workload.all_inputs(torch := Torch("cpu"), torch.normal)
    is_right = workload.checker((image, weight, peer_weight), torch)
    from_peer = workload.peers(torch)["torch"](image, weight, peer_weight)
    assert is_right(from_peer, torch)
    # Without bfloat16 instructions, PyTorch's 3-D convolution falls back to channels first.
    if (workload.op, dtype) != ("conv3d", "bf16"):
        assert from_peer.is_contiguous()  # Its channels stayed last.
    assert not is_right(workload.wootz_call()(image, weight.flip(1), peer_weight), torch)


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
@pytest.mark.parametrize("workload", CONV_FIRST + CONV_TRAINING, ids=lambda each: each.shape)
def test_channels_first_and_gradients_pass_the_check_and_spoiled_ones_do_not(cpu, workload, dtype):
    workload = replace(workload, dtype=dtype)
    result = measure(workload, cpu)
    assert (result.untimed, result.peers) == ({}, ["torch"])
    inputs = workload.all_inputs(torch := Torch("cpu"), torch.normal)
    is_right, found = workload.checker(inputs, torch), workload.wootz_call()(*inputs)
    assert is_right(found, torch)
    if isinstance(workload, ConvFirst):
        assert found.is_contiguous()
        assert not is_right(found.flip(2), torch)
    else:
        assert not is_right((found[0].flip(1), found[1]), torch)
        assert not is_right((found[0], found[1].flip(1)), torch)


@pytest.mark.gpu
@pytest.mark.parametrize("workload", CONV + CONV_FIRST + CONV_TRAINING, ids=lambda each: each.shape)
def test_convolutions_can_be_timed_in_a_graph(workload):
    result = measure(workload, replace(open_machine("gpu"), cache_bytes=0))
    assert (result.untimed, result.peers) == ({}, ["cudnn"])


def test_the_end_of_mlxs_process_is_an_error():
    with pytest.raises(RuntimeError, match="ended with status"):
        MlxProduct(64)("not an array")


def test_a_peer_that_fails_in_the_timer_is_reported_and_skipped(cpu):
    def timer(contenders, _sets):
        if "torch" in contenders:
            raise RuntimeError("cannot be captured")
        return dict.fromkeys(contenders, 1.0)

    result = measure(Matmul(m=8, n=8, k=8, dtype="f32"), replace(cpu, timer=timer))
    assert result.untimed == {"torch": "RuntimeError: cannot be captured"}
    assert result.seconds.keys() == {"wootz", "numpy"}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("batch", [1, 2])
def test_padding_aligns_every_row_and_keeps_the_result(layout, batch):
    library = Torch("cpu")
    workload = Matmul(m=33, n=20, k=51, layout=layout, batch=batch)
    inputs = workload.make_inputs(library.normal)
    product = workload.pad_and_multiply(library, *inputs)
    assert product.shape[-2:] == (33, 20)
    assert workload.checker(inputs, library)(product, library)
    m, n, k = workload.padded_sizes()
    for padded in replace(workload, m=m, n=n, k=k).make_inputs(library.zeros):
        assert max(padded.stride()[-2:]) % 8 == 0


@pytest.mark.parametrize("fault", ["nan in the corner", "a term short", "tf32"])
def test_a_wrong_result_is_not_timed(cpu, monkeypatch, fault):
    def wrong(a, b):
        if fault == "a term short":
            return a[:, :-1] @ b[:-1]
        if fault == "tf32":
            return a.astype(np.float16).astype(np.float32) @ b
        product = a @ b
        product[-1, -1] = np.nan
        return product

    monkeypatch.setattr(Matmul, "wootz_call", lambda _self: wrong)
    result = measure(Matmul(m=100, n=100, k=100, dtype="f32"), cpu)
    assert result.failed
    assert result.ratio is None
    assert result.seconds.keys() == {"numpy", "torch"}


def test_a_hopeless_peer_is_only_tried_on_a_small_problem(cpu, monkeypatch):
    peers = {"quick": lambda a, b: None, "slow": lambda a, b: time.sleep(0.02)}
    monkeypatch.setattr(Matmul, "peers", lambda _self, _library: peers)
    machine = replace(cpu, libraries=[NumPy()], large_flops=8e9)
    assert too_slow_to_time(Matmul(m=1536, n=1536, k=1536), machine).keys() == {"slow"}


def test_the_order_rotates():
    assert "".join(turns("abc", 3)) == "abcbcacab"


def test_the_cpu_timer_gives_seconds_per_call():
    seconds = time_on_cpu({"nap": time.sleep, "none": float}, [0.01], rounds=2)
    assert seconds["none"] < 0.01 <= seconds["nap"]


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["torch", "cupy"])
def test_the_gpu_timer_gives_seconds_per_call(monkeypatch, name):
    module = pytest.importorskip(name)
    library = Torch("gpu") if name == "torch" else CuPy()
    if name == "cupy":
        monkeypatch.setattr("wootz._bench.timers.gpu_clock", lambda: CuPyClock(module))
    workload = Matmul(m=2048, n=2048, k=2048, dtype="f16")
    input_sets = [workload.make_inputs(library.normal) for _ in range(3)]
    product = workload.wootz_call()
    contenders = {"once": lambda x: product(*x), "four": lambda x: [product(*x) for _ in range(4)]}
    seconds = time_on_gpu(contenders, input_sets)
    assert 2 < seconds["four"] / seconds["once"] < 8


def test_summaries_use_the_best_peer():
    workload = Matmul(m=1, n=1, k=1)
    results = [
        Result(workload, {"wootz": 1, "good": 8, "poor": 50}, {}),
        Result(Matmul(m=1, n=1, k=1, name="slow"), {"wootz": 2, "good": 1}, {}),
        Result(workload, {"good": 1}, {"wootz": "wrong"}),
        Result(workload, {"wootz": 1}, {}),
    ]
    _, line = report.describe_families(report.family_summaries(results, by_dtype=False))
    assert line.split() == ["custom", "2", "2.00", "4.25", "0.50", "slow"]
    assert math.isclose(report.share_on_target(results), 1 / 3)
    assert report.worst_rows(results) == [results[2], results[1], results[0]]


def test_a_failed_write_keeps_the_old_file(tmp_path, monkeypatch):
    def fill_the_disk(path, content):
        path.write_text("half")
        raise OSError("No space left on device")

    path = tmp_path / "results.json"
    path.write_text("old")
    monkeypatch.setattr(type(path), "write_bytes", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        write_whole(path, b"new")
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]
