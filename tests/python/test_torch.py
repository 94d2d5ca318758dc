"""What is particular to PyTorch: kinds of tensor, versions and gradients."""

import subprocess
import sys

import pytest
import torch
from numpy.testing import assert_array_equal
from torch.autograd import forward_ad

import wootz
from harness import small_integers
from libraries import make, read

A, B, C = small_integers(8, 16), small_integers(16, 24), small_integers(8, 24)


@pytest.fixture
def operands(device):
    return {name: make(x, "bfloat16", device) for name, x in {"c": C, "a": A, "b": B}.items()}


class TestTensors:
    def test_a_subclass_gets_a_result_of_its_class(self, operands):
        class Tagged(torch.Tensor):
            pass

        result = wootz.matmul(operands["a"].as_subclass(Tagged), operands["b"])
        assert type(result) is Tagged
        assert_array_equal(read(result), A @ B)

    def test_the_result_is_an_ordinary_tensor(self, operands):
        result = wootz.addmm(**operands)
        assert result.is_contiguous()
        assert result.untyped_storage().resizable()

    def test_the_default_device_and_dtype_do_not_matter(self, operands):
        with torch.device("meta"):
            result = wootz.addmm(**operands)
        assert (result.device, result.dtype) == (operands["c"].device, torch.bfloat16)

    @pytest.mark.gpu
    def test_pinned_memory_is_on_the_cpu(self):
        out = make(C).pin_memory()
        assert_array_equal(read(wootz.matmul(make(A).pin_memory(), make(B), out=out)), A @ B)
        assert wootz.matmul(make(A).pin_memory(), make(B)).device.type == "cpu"

    @pytest.mark.filterwarnings("ignore::UserWarning")
    @pytest.mark.parametrize(
        ("convert", "error", "message"),
        [
            (torch.Tensor.to_sparse, TypeError, r"has layout torch.sparse_coo; .*to_dense"),
            (torch.Tensor.to_sparse_csr, TypeError, "has layout torch.sparse_csr"),
            (lambda x: x.to("meta"), ValueError, "is on meta; move it to the CPU"),
            (lambda x: torch.nested.nested_tensor([x, x]), TypeError, "is a nested tensor"),
            (lambda x: torch.masked.masked_tensor(x, x > 0), TypeError, "is a MaskedTensor"),
        ],
    )
    def test_those_without_plain_memory_are_refused(self, convert, error, message):
        with pytest.raises(error, match=f"matmul: b {message}"):
            wootz.matmul(make(A), convert(make(B)))

    @pytest.mark.parametrize(
        "transform", [torch.func.vmap, torch.func.grad, torch.func.functionalize]
    )
    def test_function_transforms_are_refused(self, transform):
        with pytest.raises(TypeError, match="matmul: a has no memory of its own"):
            transform(lambda a: wootz.matmul(a, make(B)).sum())(make(A)[1:])

    def test_a_negated_view_cannot_be_out(self):
        out = torch.zeros(8, 24, dtype=torch.complex64).conj().imag
        with pytest.raises(ValueError, match="matmul: out is a lazily negated view"):
            wootz.matmul(make(A), make(B), out=out)

    def test_a_pytorch_without_the_table_of_c_functions(self, device):
        script = f"""
import torch, wootz
if hasattr(torch.Tensor, "__dlpack_c_exchange_api__"):
    del torch.Tensor.__dlpack_c_exchange_api__
a = torch.arange(64.0, device="{device}").view(8, 8)
assert wootz.matmul(a.T, a[:, ::2]).cpu().equal(a.cpu().T @ a.cpu()[:, ::2])
assert wootz.matmul(torch.nn.Parameter(a), a).requires_grad
"""
        subprocess.run([sys.executable, "-c", script], check=True)


class TestVersions:
    def test_writing_out_invalidates_what_autograd_saved(self, operands):
        out = operands["c"]
        loss = (torch.ones_like(out, requires_grad=True) * out).sum()
        wootz.matmul(operands["a"], operands["b"], out=out)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()

    def test_only_out_of_a_successful_call_changes_version(self, operands):
        c, a, b = operands.values()
        before = [x._version for x in (c, a, b)]
        wootz.addmm(c, a, b, out=c)
        with pytest.raises(ValueError, match="out has shape"):
            wootz.addmm(c, a, b, out=a)
        assert [x._version for x in (c, a, b)] == [before[0] + 1, *before[1:]]

    def test_inference_tensors(self, operands):
        with torch.inference_mode():
            result = wootz.addmm(**operands)
            wootz.matmul(operands["a"], operands["b"], out=result)
        assert result.is_inference()
        with pytest.raises(ValueError, match="addmm: out is an inference tensor"):
            wootz.addmm(**operands, out=result)
        assert_array_equal(read(wootz.addmm(**operands | {"c": result})), 2 * A @ B)


class TestGradients:
    @pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, torch.enable_grad])
    def test_inference_with_parameters(self, operands, mode):
        parameters = {name: torch.nn.Parameter(x) for name, x in operands.items()}
        with mode():
            result = wootz.addmm(**parameters)
        assert type(result) is torch.Tensor
        assert result.requires_grad == (mode is torch.enable_grad)
        assert_array_equal(read(result), A @ B + C)

    @pytest.mark.parametrize("name", ["c", "a", "b"])
    @pytest.mark.parametrize("out", ["given", "view"])
    def test_backward_through_out_says_that_it_cannot(self, operands, name, out):
        base = torch.zeros_like(operands["c"])
        operands[name].requires_grad_()
        result = wootz.addmm(**operands, out=base if out == "given" else base[:])
        assert_array_equal(read(result), A @ B + C)
        with pytest.raises(RuntimeError, match=f"addmm has no backward pass .*, so {name} "):
            base.sum().backward()

    def test_the_old_history_of_out_is_not_trusted(self, operands):
        c = operands["c"].requires_grad_() * 1
        assert wootz.addmm(c, operands["a"], operands["b"], out=c) is c
        with pytest.raises(RuntimeError, match="no backward pass"):
            c.sum().backward()
        out = operands["c"] * 1
        with pytest.raises(RuntimeError, match="no backward pass"):
            wootz.matmul(operands["a"], operands["b"], out=out).sum().backward()

    def test_the_result_may_be_changed_in_place(self, operands):
        operands["b"].requires_grad_()
        assert_array_equal(read(wootz.addmm(**operands).add_(1)), A @ B + C + 1)

    def test_a_negated_view_keeps_its_need_for_a_gradient(self):
        z = torch.tensor([1 + 2j], requires_grad=True)
        assert wootz.matmul(z.conj().imag, torch.ones(1)).grad_fn is not None

    def test_an_out_that_autograd_forbids_is_refused_before_it_is_written(self, operands):
        leaf = operands["c"].requires_grad_()
        for out in (leaf, leaf[:], torch.stack([leaf, leaf]).unbind()[0]):
            with pytest.raises(ValueError, match=r"matmul: out is a leaf .*torch\.no_grad"):
                wootz.matmul(operands["a"], operands["b"], out=out)
            assert_array_equal(read(out), C)
        with torch.no_grad():
            assert_array_equal(read(wootz.matmul(operands["a"], operands["b"], out=leaf)), A @ B)

    def test_a_result_of_another_library_cannot_carry_one(self):
        a, b = make(A, library="numpy"), make(B).requires_grad_()
        message = "matmul: b requires grad, which a NumPy result cannot carry"
        with pytest.raises(TypeError, match=message):
            wootz.matmul(a, b)
        with pytest.raises(TypeError, match=message):
            wootz.matmul(make(A), b, out=make(C, library="numpy"))
        assert wootz.matmul(a, b, out=make(C)).grad_fn is not None
        with torch.no_grad():
            assert_array_equal(wootz.matmul(a, b), A @ B)

    @pytest.mark.filterwarnings("ignore::DeprecationWarning")
    @pytest.mark.parametrize("name", ["c", "a", "b", "out"])
    def test_forward_mode_duals_are_refused(self, operands, name):
        operands["out"] = operands["c"].clone()
        with forward_ad.dual_level(), torch.no_grad():
            assert_array_equal(read(wootz.addmm(**operands)), A @ B + C)
            operands[name] = forward_ad.make_dual(operands[name], operands[name].clone())
            with pytest.raises(TypeError, match=f"addmm: {name} is a dual tensor"):
                wootz.addmm(**operands)
