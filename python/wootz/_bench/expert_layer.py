"""A whole mixture-of-experts layer, beside the experts of transformers' Qwen3-MoE."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

import wootz
from wootz._bench.experts import Projection
from wootz._bench.libraries import Array, Library, Shape
from wootz._bench.sampling import TOLERANCE, spread
from wootz._bench.training import gradients_of
from wootz._bench.workload import Call, Check, Inputs, Workload


@dataclass(frozen=True, kw_only=True)
class ExpertLayer(Workload):
    """Its inputs are the tokens, the shares, both weights, the ids, and perhaps the gradient."""

    op: str = "expert_layer"
    tokens: int
    top_k: int
    experts: int
    hidden: int
    intermediate: int
    backward: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_sizes("hidden", "intermediate")
        self.require_choice("backward", (False, True))
        _ = self.products  # It checks the other fields.

    @cached_property
    def products(self) -> Projection:
        """One with the routing, the weights and the work of both."""
        n, k, top_k = 3 * self.intermediate, self.hidden, self.top_k
        return Projection(
            tokens=self.tokens, top_k=top_k, experts=self.experts, n=n, k=k, dtype=self.dtype
        )

    @property
    def flops(self) -> int:
        return self.products.flops * (3 if self.backward else 1)

    @property
    def weight_bytes(self) -> int:
        return 3 * self.experts * self.intermediate * self.hidden * self.element_bytes

    @property
    def input_bytes(self) -> int:
        return self.products.input_bytes

    @property
    def output_bytes(self) -> int:
        return self.tokens * self.hidden * self.element_bytes + self.backward * self.weight_bytes

    @property
    def bytes_held(self) -> int:
        return self.products.bytes_held * (3 if self.backward else 1)

    @property
    def shape(self) -> str:
        routing = f"{self.tokens} to {self.top_k} of {self.experts}"
        return f"{routing}, {self.hidden}x{self.intermediate}" + " backward" * self.backward

    def scaled(self, flops: float) -> "ExpertLayer":
        smaller = self.products.scaled(flops / (3 if self.backward else 1))
        intermediate = min(self.intermediate, max(smaller.n // 24, 1) * 8)
        return replace(self, tokens=smaller.tokens, hidden=smaller.k, intermediate=intermediate)

    def make_inputs(self, new_array: Callable[[Shape, str], Array]) -> Inputs:
        up = new_array((self.experts, 2 * self.intermediate, self.hidden), self.dtype)
        down = new_array((self.experts, self.hidden, self.intermediate), self.dtype)
        for weights in up, down:  # As in a model, the gates then lie where the activation bends.
            weights *= weights.shape[-1] ** -0.5
        x, shares = (new_array((self.tokens, n), self.dtype) for n in (self.hidden, self.top_k))
        return x, shares, up, down

    def all_inputs(self, library: Library, new_array: Callable[[Shape, str], Array]) -> Inputs:
        g = [new_array((self.tokens, self.hidden), self.dtype)] if self.backward else []
        return *self.make_inputs(new_array), library.from_numpy(self.products.routing), *g

    def _passes(self, call: Call) -> Call:
        """With the backward pass, it finds all four gradients, and returns that of the tokens."""
        train = gradients_of(call, range(4))
        return (lambda *inputs: train(*inputs)[0]) if self.backward else call

    def wootz_call(self) -> Call:
        return self._passes(
            lambda x, shares, up, down, ids: wootz.expert_layer(x, ids, shares, up, down)
        )

    def peers(self, library: Library) -> dict[str, Call]:
        if library.name != "torch" or not find_spec("transformers"):
            return {}
        if library.device == "cpu":
            loop = partial(in_transformers, self.module("eager"))
            return {"transformers-loop": self._passes(loop)}
        if not self.products.peers(library):  # Then a graph cannot hold torch._grouped_mm.
            return {}
        module = self.module("grouped_mm")
        calls = {"grouped_mm": in_transformers, "compiled": compiled_transformers()}
        return {name: self._passes(partial(call, module)) for name, call in calls.items()}

    def module(self, implementation: str) -> Any:
        models = import_module("transformers.models.qwen3_moe.modeling_qwen3_moe")
        config = models.Qwen3MoeConfig(
            hidden_size=self.hidden,
            moe_intermediate_size=self.intermediate,
            num_experts=self.experts,
            num_experts_per_tok=self.top_k,
            experts_implementation=implementation,
        )
        with import_module("torch").device("meta"):
            experts = models.Qwen3MoeExperts(config)
        del experts.gate_up_proj, experts.down_proj  # Each call brings its own.
        return experts

    def checker(self, inputs: Inputs, library: Library) -> Check:
        tokens = spread(self.tokens)[:2]
        expected = np.array([self.reference(token, inputs, library) for token in tokens])
        tolerance = 2 * TOLERANCE[self.dtype] * (abs(expected) + expected.std(1, keepdims=True))

        def check(result: Array, owner: Library) -> bool:
            return bool((abs(owner.to_float64(result[tokens, :]) - expected) <= tolerance).all())

        return check

    def reference(self, token: int, inputs: Inputs, library: Library) -> Array:
        """That token's result, or its gradient."""
        x, shares = (library.to_float64(each[token]) for each in inputs[:2])
        result = np.zeros(self.hidden)
        for expert, share in zip(self.products.routing[token].tolist(), shares, strict=True):
            up, down = (library.to_float64(each[expert]) for each in inputs[2:4])
            gates, values = np.split(up @ x, 2)
            logistic = 1 / (1 + np.exp(-gates))
            if not self.backward:
                result += share * (down @ (gates * logistic * values))
                continue
            d_gated = share * logistic * (library.to_float64(inputs[5][token]) @ down)
            slopes = values * (1 + gates * (1 - logistic)), gates
            result += np.concatenate([d_gated * slope for slope in slopes]) @ up
        return result


def in_transformers(
    module: Any, x: Array, shares: Array, up: Array, down: Array, ids: Array
) -> Array:
    module.gate_up_proj, module.down_proj = up, down
    return module(x, ids, shares)


@cache
def compiled_transformers() -> Any:
    import_module("torch._dynamo").config.recompile_limit = 256  # Each row is compiled anew.
    return import_module("torch").compile(in_transformers, dynamic=False, fullgraph=True)
