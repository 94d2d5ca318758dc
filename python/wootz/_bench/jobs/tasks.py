"""What is done with a model: the step that is timed, and the results that are checked."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import torch
import transformers
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

Step = Callable[[], Any]
Results = dict[str, Tensor]
GRADIENT = "the gradient of "  # Starts the name of such a result.


def tensors_in(nest: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(nest) if isinstance(leaf, Tensor)]


def moved(nest: Any, device: str | None, dtype: torch.dtype | None) -> Any:
    """As `Module.to` does it: integers keep their type."""

    def move(tensor: Tensor) -> Tensor:
        return tensor.to(device=device, dtype=dtype if tensor.is_floating_point() else None)

    return tree_map_only(Tensor, move, nest)


@dataclass
class Task(ABC):
    model: Any
    inputs: Any
    # What Wootz runs, if that has a model of its own.
    on_wootz: "Task | None" = field(default=None, kw_only=True)

    @abstractmethod
    def step(self) -> Any: ...

    def prepare(self) -> Step:
        """What one contender will be timed on."""
        return self.step

    def results(self, step: Step) -> Results:
        """`step` is from `prepare`. The weights stay as they are, for the next contender."""
        return {f"output {i}": each.clone() for i, each in enumerate(tensors_in(step()))}

    def in_type(self, dtype: torch.dtype) -> "Task":
        model = copy.deepcopy(self.model).to(dtype)
        return replace(self, model=model, inputs=moved(self.inputs, None, dtype))

    @property
    def dtype(self) -> torch.dtype:
        """The coarsest type among the weights and inputs."""
        tensors = tensors_in([list(self.model.parameters()), self.inputs])
        types = {each.dtype for each in tensors if each.is_floating_point()}
        return max(types, key=lambda each: torch.finfo(each).eps, default=torch.float32)

    @property
    def held_bytes(self) -> int:
        """The memory that this task keeps between its steps."""
        return sum(x.nbytes for x in {x.data_ptr(): x for x in self.held_tensors()}.values())

    def held_tensors(self) -> list[Tensor]:
        return [*self.model.parameters(), *self.model.buffers()]

    @property
    def description(self) -> str:
        shapes = ("x".join(map(str, each.shape)) for each in tensors_in(self.inputs) if each.dim())
        return f"input {' and '.join(dict.fromkeys(shapes)) or 'none'}"


@dataclass(frozen=True)
class Job:
    name: str
    model: str  # In words, with whatever was cut from it.
    build: Callable[[], Task]
    allows_tf32: bool = False


class Inference(Task):
    @torch.no_grad()
    def step(self) -> Any:
        if isinstance(self.inputs, dict):
            return self.model(**self.inputs)
        return self.model(*self.inputs)


@dataclass
class Generation(Task):
    new_tokens: int

    def step(self, **options: Any) -> Any:
        return self.model.generate(
            **self.inputs,
            attention_mask=torch.ones_like(self.inputs["input_ids"]),
            min_new_tokens=self.new_tokens,
            max_new_tokens=self.new_tokens,
            do_sample=False,
            num_beams=1,
            pad_token_id=0,
            **options,
        )

    def results(self, step: Step) -> Results:
        """The prompt is dictated as the answer: after one close choice, two texts would part."""
        prompt = self.inputs["input_ids"]

        def dictate(text: Tensor, scores: Tensor) -> Tensor:
            return scores.scatter(1, prompt[:, text.shape[1] % prompt.shape[1], None], torch.inf)

        output = self.step(
            logits_processor=[dictate], output_logits=True, return_dict_in_generate=True
        )
        return {f"the logits of new token {i}": each for i, each in enumerate(output.logits)}

    @property
    def description(self) -> str:
        return f"{super().description}, {self.new_tokens} new tokens"


class GraphTask(Task):
    """On a GPU, each contender captures the step in a CUDA graph of its own."""

    def prepare(self) -> Step:
        if self.model.device.type != "cuda":
            return self.step
        self.step()
        # A capture that fails can spoil the later jobs, so a wait for the GPU is looked for first.
        torch.cuda.set_sync_debug_mode("error")
        try:
            self.step()
        finally:
            torch.cuda.set_sync_debug_mode("default")
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            output = self.step()

        def replay() -> Any:
            graph.replay()
            return output

        replay()  # So the replay that is checked shows whether one leaves anything behind.
        return replay

    @property
    def description(self) -> str:
        return super().description + (", CUDA graph" if self.model.device.type == "cuda" else "")


@dataclass
class Prefill(GraphTask):
    def __post_init__(self) -> None:
        # During a capture, some versions of "sdpa" get a mask array, and so lose the flash kernel.
        # A name without a mask function gets none, which is right for a prompt without padding.
        interface: Any = transformers.AttentionInterface
        interface.register("sdpa_unmasked", interface()["sdpa"])
        self.model.set_attn_implementation("sdpa_unmasked")

    @torch.no_grad()
    def step(self) -> Any:
        return self.model(**self.inputs, use_cache=True, logits_to_keep=1).logits


@dataclass
class Decoding(GraphTask):
    """The last token of the input, with the others in a static cache."""

    def __post_init__(self) -> None:
        ids = self.inputs["input_ids"]
        self.last = ids[:, -1:]
        self.cache: Any = transformers.StaticCache(self.model.config, max_cache_len=ids.shape[1])
        with torch.no_grad():
            self.model(ids[:, :-1], past_key_values=self.cache, logits_to_keep=1)

    @torch.no_grad()
    def step(self) -> Any:
        logits = self.model(self.last, past_key_values=self.cache).logits
        for layer in self.cache.layers:
            layer.cumulative_length.sub_(1)
        return logits

    def held_tensors(self) -> list[Tensor]:
        cached = [x for layer in self.cache.layers for x in (layer.keys, layer.values)]
        return super().held_tensors() + cached


@dataclass
class Training(Task):
    routes: dict[str, Tensor] = field(default_factory=dict)  # Of the first check, by router.

    @cached_property
    def optimizer(self) -> torch.optim.Optimizer:
        trained = [each for each in self.model.parameters() if each.requires_grad]
        return torch.optim.AdamW(trained, lr=1e-6, fused=True)

    def backward(self) -> Any:
        loss = self.model(**self.inputs).loss
        loss.backward()
        return loss.detach()

    def step(self) -> None:
        self.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()

    def results(self, step: Step) -> Results:
        with ExitStack() as hooks:
            for name, module in self.model.named_modules():
                if type(module).__name__ == "Qwen3MoeTopKRouter":
                    hooks.enter_context(module.register_forward_hook(partial(self.reroute, name)))
            results = {"the loss": self.backward()}
        for name, parameter in self.model.named_parameters():
            if parameter.requires_grad:
                results[GRADIENT + name], parameter.grad = parameter.grad, None
        return results

    def reroute(self, name: str, router: Any, inputs: Any, output: Any) -> Any:
        """Repeats the first contender's choice of experts, since rounding flips the close ones."""
        logits, _, chosen = output
        chosen = self.routes.setdefault(name, chosen)
        return logits, logits.gather(-1, chosen).softmax(-1), chosen
