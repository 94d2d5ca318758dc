"""Layers that hold quantized weights, and how ordinary layers become them."""

import copy
from collections.abc import Callable, Sequence
from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding

import wootz
from wootz._torch.quantized import fp8
from wootz._torch.quantized.packed import Format, Packed, joined

EXPERT_WEIGHTS = "gate_up_proj", "up_proj", "down_proj"
# A projection's own, and those that both share.
LayerOptions = tuple[dict[str, Any], dict[str, Any]]
_INTEGERS = {2: torch.int16, 4: torch.int32}


class QuantizedWeights(nn.Module):
    """Its buffers are the tensors of a `Packed`. Calls read `_buffers`, which is the fast way."""

    format: Format | fp8.Fp8Format
    _buffers: dict[str, Any]
    _is_hf_initialized = True  # Else transformers would fill the words with random floats.

    def hold(self, packed: Packed) -> None:
        self.format = packed.format
        for name, tensor in packed.tensors.items():
            self.register_buffer(name, tensor)

    @property
    def packed(self) -> Packed:
        return Packed(self.format, **self._buffers)

    def share(self, other: "QuantizedWeights") -> None:
        """Ties the weights. With one table of buffers, they stay tied when the model moves."""
        self._buffers = other._buffers

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        """Casting a model must not round its scales, so they pass as integers."""
        buffers = self._buffers
        types = {n: x.dtype for n, x in buffers.items() if x is not None and x.is_floating_point()}
        buffers.update({n: buffers[n].view(_INTEGERS[type.itemsize]) for n, type in types.items()})
        try:
            return super()._apply(fn, recurse)
        finally:
            buffers.update({n: buffers[n].view(type) for n, type in types.items()})

    def extra_repr(self) -> str:
        return ", ".join(filter(None, [super().extra_repr(), str(self.format)]))


class QuantizedLinear(QuantizedWeights, nn.Linear):
    """An `nn.Linear` still, so that peft and its like put adapters on it."""

    was_transposed = False

    def forward(self, input: Tensor) -> Any:
        held = self._buffers
        if isinstance(self.format, fp8.Fp8Format):
            return fp8.product(input, held, self.format, self._parameters["bias"])
        if held["order"] is not None:
            input = input.index_select(-1, held["order"])
        return wootz.quantized_matmul(
            input,
            held["weight"],
            held["scales"],
            held["biases"],
            True,
            *self.format,
            global_scale=held["global_scale"],
            c=self._parameters["bias"],
        )


class QuantizedEmbedding(QuantizedWeights, nn.Embedding):
    format: Format
    dtype: torch.dtype
    factor: float

    def forward(self, input: Tensor) -> Any:
        held, ids = self._buffers, input.reshape(-1)
        rows = Packed(
            self.format,
            embedding(ids, held["weight"]),
            embedding(ids, held["scales"]),
            None if held["biases"] is None else embedding(ids, held["biases"]),
            held["global_scale"],
            held["order"],
        )
        values = rows.values(self.dtype).view(*input.shape, self.embedding_dim)
        return values if self.factor == 1 else values * values.new_full((), self.factor)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        self.dtype = fn(torch.empty(0, dtype=self.dtype, device=self.weight.device)).dtype
        return super()._apply(fn, recurse)


class ExpertWeights(QuantizedWeights):
    """Stands for an `(E, N, K)` parameter of transformers' experts."""

    def __init__(self, packed: Packed) -> None:
        super().__init__()
        self.hold(packed)

    def forward(self, x: Tensor, ids: Tensor, bias: Tensor | None) -> Any:
        held = self._buffers
        if isinstance(self.format, fp8.Fp8Format):
            return fp8.product(x, held, self.format, bias, ids)
        if held["order"] is not None:
            x = x.take_along_dim(held["order"][ids].unsqueeze(-2), -1)
        return wootz.gather_qmm(
            x,
            held["weight"],
            held["scales"],
            held["biases"],
            None,
            ids,
            True,
            *self.format,
            global_scale=held["global_scale"],
            c=bias,
            c_indices=None if bias is None else ids,
        )

    def layer_options(self, role: str, x: Tensor, ids: Tensor, trains: bool) -> LayerOptions | None:
        """For `expert_layer`, as its `up` or `down`. None if that cannot take them."""
        held, format = self._buffers, self.format
        if held["weight"].device != x.device or self._forward_pre_hooks or self._forward_hooks:
            return None  # It must be called: a hook may have to fetch the weights.
        own = {role: held["weight"], role + "_scales": held["scales"]}
        if isinstance(format, fp8.Fp8Format):
            if format.has_row_scales and trains:
                return None  # Its backward pass would repeat the forward one.
            own[role] = own[role].view(torch.float8_e4m3fn)
            quantizes = not trains and fp8.quantizes(x, own[role], format, ids)
            return own, {"quantize_activations": quantizes}
        own |= {role + "_offsets": held["biases"], role + "_global_scale": held["global_scale"]}
        return (own, {"mode": format.mode}) if held["order"] is None else None


class ExpertHalves(nn.ModuleList):
    """The gate's and the value's weights, where one product cannot take both."""

    def __init__(self, parts: Sequence[Packed], interleaves: bool) -> None:
        super().__init__(map(ExpertWeights, parts))
        self.interleaves = interleaves

    def layer_options(self, *_: Any) -> None:
        return None

    def forward(self, x: Tensor, ids: Tensor, bias: Tensor | None) -> Tensor:
        result = joined([part(x, ids, None) for part in self], -1, self.interleaves)
        return result if bias is None else result + bias[ids] * (ids >= 0)[..., None, None]


def is_experts(module: nn.Module) -> bool:
    """Whether it follows transformers' `ExpertsInterface`."""
    return all(hasattr(module, name) for name in ("is_transposed", "has_gate", "config"))


def _is_conv1d(module: nn.Module) -> bool:
    """GPT-2's linear layer, whose weight is `(K, N)`."""
    kind = type(module)
    return (kind.__module__, kind.__name__) == ("transformers.pytorch_utils", "Conv1D")


def _is_embedding(module: nn.Module) -> bool:
    is_known = type(module) is nn.Embedding or type(module).__name__.endswith("ScaledWordEmbedding")
    return is_known and module.max_norm is None


def can_quantize(module: nn.Module, name: str, format: Any) -> bool:
    """Subclasses are left alone, since they may compute something else with the parameter."""
    if is_experts(module):
        return name in EXPERT_WEIGHTS
    is_linear = type(module) is nn.Linear or _is_conv1d(module)
    is_table = _is_embedding(module) and not isinstance(format, fp8.Fp8Format)
    return name == "weight" and (is_linear or is_table)


def read_directly(model: nn.Module) -> set[nn.Module]:
    """Layers whose `weight` the code around them is known to read, as Mamba's and T5's does."""
    names = {"dt_proj", *(getattr(model, "_keep_in_fp32_modules", None) or ())}
    if "Mamba" in type(model).__name__:
        names.add("lm_head")  # It casts its states to the type of that weight.
    found = {x for path, x in model.named_modules() if path.rpartition(".")[2] in names}
    for module in model.modules():
        if isinstance(module, nn.TransformerEncoderLayer):
            found.update(module.children())
    return found


def is_transposed(module: nn.Module) -> bool:
    return _is_conv1d(module) or (is_experts(module) and bool(module.is_transposed))


def as_rows(module: nn.Module, weights: Tensor) -> Tensor:
    """A parameter of the module as `(..., N, K)`, or the reverse."""
    return weights.mT if is_transposed(module) else weights


def install(module: Any, name: str, *parts: Packed) -> None:
    """Puts them in the place of a parameter. The module stays the same object, with its hooks."""
    plain = as_rows(module, getattr(module, name))
    delattr(module, name)
    if is_experts(module):
        is_whole = len(parts) == 1
        held = (
            ExpertWeights(*parts) if is_whole else ExpertHalves(parts, not module.is_concatenated)
        )
        module.add_module(name, held)
        module.config = copy.copy(module.config)  # No later setting of the model's may reach it.
        module.config._experts_implementation_internal = "wootz"
        module._is_hf_initialized = True
        return
    if isinstance(module, nn.Embedding):
        factor = getattr(module, "scalar_embed_scale", None) or getattr(module, "embed_scale", 1)
        module._buffers.pop("embed_scale", None)
        module.__class__ = QuantizedEmbedding
        vars(module).update(dtype=plain.dtype, factor=float(factor))
    else:
        module.was_transposed = _is_conv1d(module)
        module.__class__ = QuantizedLinear
        module.out_features, module.in_features = plain.shape
    module.hold(*parts)
    if hasattr(module, "_old_forward"):  # A hook of accelerate's calls it.
        module._old_forward = MethodType(type(module).forward, module)


def choose_activations(model: nn.Module, quantizes: bool | None) -> None:
    """None leaves the choice of each layer."""
    for layer in model.modules() if quantizes is not None else ():
        if isinstance(layer, QuantizedWeights) and isinstance(layer.format, fp8.Fp8Format):
            layer.format = layer.format._replace(quantizes_activations=quantizes)


def untie(model: nn.Module) -> None:
    """transformers ties parameters only, and must forget those that are gone."""
    for part in model.modules():
        if tied := getattr(part, "all_tied_weights_keys", None):
            left = dict(part.named_parameters(remove_duplicate=False))
            vars(part)["all_tied_weights_keys"] = {a: b for a, b in tied.items() if a in left}
