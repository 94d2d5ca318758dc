"""Users' own CUDA code. The C++ plan tests run it in every kernel."""

import inspect
import re
import runpy
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

import reference
import wootz
from harness import Guarded, Spec
from libraries import read
from wootz import _core
from wootz._arrays.placeholder import Placeholder

EXAMPLES = Path(__file__).parents[2] / "examples" / "kernels"
SCALE = """
using wootz::tile::Tensor;
__device__ void scale(Tensor<const wootz::bfloat16, 2> x, float factor, int shift,
                      Tensor<float, 2> out) {
  for (int j = threadIdx.x; j < x.shape[1]; j += blockDim.x) {
    out.at(blockIdx.x, j) = factor * x(blockIdx.x, j) + shift;
  }
}"""


def halves(*shape):
    return torch.zeros(shape, dtype=torch.bfloat16)


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    return lambda name: runpy.run_path(str(EXAMPLES / f"{name}.py"))


@pytest.mark.gpu
def test_an_epilogue_reads_every_float8_value():
    codes = torch.arange(256, dtype=torch.uint8).view(torch.float8_e4m3fn)
    function = wootz.DeviceFunction("return codes(column);", codes=codes.cuda())
    result = wootz.matmul(halves(1, 8).cuda(), halves(8, 256).cuda(), epilogue=function)
    torch.testing.assert_close(
        result[0].cpu().float(), codes.float(), rtol=0, atol=0, equal_nan=True
    )


@pytest.mark.gpu
def test_an_epilogue_reads_arrays_and_numbers_anew_at_each_call():
    rng = np.random.default_rng(0)
    a, b = (Guarded("cuda", Spec(s, "bfloat16"), rng) for s in [(2, 3, 70, 64), (64, 90)])
    function = wootz.DeviceFunction("return row < keep(batch) ? value * scales(column) : fill;")
    for fill in (1.5, -2.0):
        keep, scales = rng.integers(0, 70, 6), 2.0 ** rng.integers(-2, 1, 90)
        bound = function.bind(
            keep=torch.tensor(keep).cuda(), fill=fill, scales=torch.tensor(scales).half().cuda()
        )
        out = Guarded("cuda", Spec((2, 3, 70, 90), "bfloat16"))
        wootz.matmul(a.array, b.array, out=out.array, epilogue=bound)
        expected = reference.addmm(None, a.values, b.values * scales)
        kept = np.arange(70)[:, None] < keep.reshape(2, 3, 1, 1)
        expected = expected._replace(values=np.where(kept, expected.values, fill))
        reference.assert_close(out.read(), expected, "bfloat16")
        out.assert_guards_intact()


@pytest.mark.gpu
def test_each_epilogue_gets_its_own_kernel():
    c, a = torch.full((4, 4), 3.0).cuda(), torch.ones(4, 4).cuda()
    for body, expected in [("return product * c;", 24), ("return -value;", -11), (None, 11)]:
        epilogue = body and wootz.DeviceFunction(body)
        assert (wootz.addmm(c, a, a, alpha=2, epilogue=epilogue) == expected).all()


@pytest.mark.gpu
@pytest.mark.parametrize("queries", [2, 150])
def test_a_score_modifier_sees_positions(queries):
    rng = np.random.default_rng(0)
    q, k, v = (Guarded("cuda", Spec((2, 2, n, 64), "float16"), rng) for n in (queries, 170, 170))
    distance = np.arange(170) - np.arange(170 - queries, 170)[:, None]
    for body, bias in [("0.25F * (key - position)", 0.25 * distance), ("0", 0)]:
        result = wootz.scaled_dot_product_attention(
            *(x.array for x in (q, k, v)),
            mask="causal",
            score_mod=wootz.DeviceFunction(f"return score + {body};"),
        )
        weights = np.exp(np.where(distance <= 0, q.values @ k.values.mT / 8 + bias, -np.inf))
        expected = weights / weights.sum(-1, keepdims=True) @ v.values
        np.testing.assert_allclose(read(result), expected, atol=4e-3)


@pytest.mark.gpu
def test_a_function_without_gradients_says_so():
    a = torch.ones(4, 4, device="cuda", requires_grad=True)
    result = wootz.matmul(a, a, epilogue=wootz.DeviceFunction("return value * value;"))
    with pytest.raises(NotImplementedError, match="backward"):
        result.sum().backward()


@pytest.mark.gpu
def test_a_kernel_runs_on_strided_arrays():
    x = Guarded("cuda", Spec((5, 77), "bfloat16", transposed=True), np.random.default_rng(0))
    out = Guarded("cuda", Spec((5, 77), padding=3))
    kernel = wootz.Kernel("scale", SCALE, threads=32)
    kernel.launch(x.array, 0.5, 3, outputs=[out.array], blocks=5)
    np.testing.assert_allclose(out.read(), 0.5 * x.values + 3, rtol=1e-7)
    out.assert_guards_intact()
    with pytest.raises(ValueError, match="shared_bytes is 1000000; on this GPU"):
        kernel.launch(x.array, 0.5, 3, outputs=[out.array], blocks=5, shared_bytes=10**6)


@pytest.mark.gpu
@pytest.mark.usefixtures("_hopper")
def test_the_tutorial_kernels_take_ragged_sizes(example):
    rng = np.random.default_rng(0)
    x, w = (Guarded("cuda", Spec(s, "bfloat16"), rng) for s in [(2300, 136), (2, 2120, 136)])
    result = example("gemm")["gemm"](x.array, w.array[0])
    reference.assert_close(read(result), reference.addmm(None, x.values, w.values[0].T), "bfloat16")
    gate, up = x.values @ w.values.mT
    result = example("swiglu")["swiglu"](x.array, w.array)
    np.testing.assert_allclose(read(result), gate / (1 + np.exp(-gate)) * up, 2**-7, 1e-3)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["gemm", "swiglu", "alibi"])
@pytest.mark.usefixtures("_hopper")
def test_the_examples_agree_with_their_peers(example, name):
    assert example(name)["main"]() == 0


@pytest.mark.parametrize("name", ["gemm", "swiglu"])
def test_the_examples_compile_without_spills(example, name):
    boxes = wootz.Boxes(halves(8, 64), (8, 64))
    report = example(name)["KERNEL"].compile(boxes, boxes, 1, 1, 1, outputs=[boxes])
    assert " 0 bytes spill stores" in report
    assert "serialized" not in report
    assert "ignored" not in report


def test_the_examples_functions_compile(example):
    alibi, gated = example("alibi")["ALIBI"], example("swiglu")["GATED"]

    class Both(torch.nn.Module):
        def forward(self, x, slopes):
            wootz.addmm(x, x, x, epilogue=gated)
            wootz.scaled_dot_product_attention(x, x, x, score_mod=alibi.bind(slopes=slopes))

    assert wootz.warm(Both(), (halves(1, 2, 128, 128), torch.ones(2)), card="h100").kernels == 2


def test_the_tutorial_is_short():
    assert len((EXAMPLES / "gemm.cuh").read_text().splitlines()) < 80


def test_an_error_names_its_line_in_a_python_file():
    line = inspect.currentframe().f_lineno + 4
    kernel = wootz.Kernel(
        "fill",
        """__device__ void fill(wootz::tile::Tensor<float, 1> out) {
            out.at(0) = misspelt;
        }""",
    )
    with pytest.raises(RuntimeError, match=re.escape(f"{__file__}({line})") + ".*misspelt"):
        kernel.compile(outputs=[np.zeros(1, np.float32)])


def test_an_error_names_its_line_in_a_file_as_windows_saves_it(tmp_path):
    path = tmp_path / 'my "größte" \\kernel.cu'
    path.write_text(SCALE.replace("+ shift", "+ shaft"), encoding="utf-8-sig", newline="\r\n")
    with pytest.raises(RuntimeError, match=r"kernel.cu\(6\).*shaft"):
        wootz.Kernel("scale", path).compile(halves(1, 1), 1.0, 1, outputs=[torch.zeros(1, 1)])
    path.write_text(SCALE, encoding="utf-16")
    with pytest.raises(ValueError, match="save it as UTF-8"):
        wootz.Kernel("scale", path).compile(outputs=[torch.zeros(1, 1)])


@pytest.mark.parametrize("name", ['my "best" kernel.cuh', "größte\\", "a\nb", "caf\udce9"])
def test_any_file_name_compiles(tmp_path, name):
    (tmp_path / name).write_text(SCALE)
    kernel = wootz.Kernel("scale", tmp_path / name)
    assert "registers" in kernel.compile(halves(1, 1), 1.0, 1, outputs=[torch.zeros(1, 1)])


def compile_epilogue(body):
    a = Placeholder("float16", (1, 64), (64, 1), 0), Placeholder("float16", (64, 64), (1, 64), 0)
    multiply = partial(wootz.matmul, *a, epilogue=wootz.DeviceFunction(body))
    return [_core.precompile(source, "sm_80") for source in _core.dry_run("a100", multiply)]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("if (row > 0) return; return value;", "should return a value"),
        ("if (row > 0) return value;", "missing return"),
        ("float unset; return unset;", "used before its value is set"),
    ],
)
def test_an_undefined_result_does_not_compile(body, message):
    with pytest.raises(RuntimeError, match=f"error.*{message}"):
        compile_epilogue(body)


@pytest.mark.parametrize(
    "lines", ['#include "{}"', "#include <{}>", '#include "factor.h"', '#define H "{}"\n#include H']
)
def test_a_header_from_disk_is_refused(lines, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "factor.h").write_text("#define FACTOR 2\n")
    include = lines.format(tmp_path / "factor.h")
    with pytest.raises(RuntimeError, match=r"factor\.h.*only Wootz headers can be included"):
        compile_epilogue(f"\n{include}\nreturn FACTOR * value;")
    unused = wootz.Kernel("scale", f"#ifndef __CUDACC_RTC__\n{include}\n#endif", SCALE)
    assert "registers" in unused.compile(halves(1, 1), 1.0, 1, outputs=[torch.zeros(1, 1)])


def test_arguments_of_the_wrong_type_are_named():
    with pytest.raises(RuntimeError, match=r"the call of scale.*Tensor<const float, 2>"):
        wootz.Kernel("scale", SCALE).compile(torch.zeros(1, 1), 1.0, 1, outputs=[torch.zeros(1, 1)])


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({}, "epilogue is CUDA code, but a is on the CPU"),
        ({"row": 1}, "already has a variable named row"),
        ({"x; int y": 1}, "use a C\\+\\+ identifier"),
        ({"x": np.zeros(())}, "x has no axes"),
        ({"x": 2**64}, "x does not fit in 64 bits"),
        ({"x": np.zeros((1,) * 16)}, "take 264 bytes, and the limit is 256"),
    ],
)
def test_bad_functions_are_refused(values, message):
    a = np.ones((2, 2), np.float32)
    with pytest.raises(ValueError, match=message):
        wootz.matmul(a, a, epilogue=wootz.DeviceFunction("return value;", **values))


def test_bad_calls_are_refused():
    x = torch.zeros(2, 2)
    kernel = wootz.Kernel("scale", SCALE)
    with pytest.raises(TypeError, match=r"pass a wootz\.DeviceFunction"):
        wootz.matmul(x, x, epilogue="return value;")
    with pytest.raises(ValueError, match="overlap"):
        wootz.matmul(x.clone(), x.clone(), out=x, epilogue=wootz.DeviceFunction("", x=x))
    with pytest.raises(ValueError, match="on the CPU; move them to a GPU"):
        kernel.launch(outputs=[x], blocks=1)
    with pytest.raises(ValueError, match="outputs is empty"):
        kernel.launch(x, outputs=[], blocks=1)
    with pytest.raises(ValueError, match="read-only"):
        kernel.launch(outputs=[np.broadcast_to(np.zeros(1), 2)], blocks=1)
    with pytest.raises(ValueError, match="rows of 128 bytes"):
        kernel.compile(outputs=[wootz.Boxes(x, (8, 8))])
    with pytest.raises(ValueError, match=r"use a C\+\+ identifier"):
        wootz.Kernel("scale();//", SCALE).compile(outputs=[x])
