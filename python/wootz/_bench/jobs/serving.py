"""The jobs of a server: continuous batching, and decoding with and without batch invariance."""

import copy
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from torch import Tensor

import wootz
from wootz._bench.jobs.tasks import Decoding, Results, Step, Task
from wootz._torch.hugging_face.batching import PREFIX

_CHECKED_REQUESTS = 4


@dataclass
class ContinuousBatching(Task):
    """Each row of the input gives a prompt. Short ones are the most common."""

    attention: str
    new_tokens: int

    def __post_init__(self) -> None:
        ids = self.inputs["input_ids"]
        shares = torch.rand(len(ids), generator=torch.Generator().manual_seed(0)).square()
        lengths = (shares * (ids.shape[1] - 1)).long() + 1
        self.prompts = [row[:length].tolist() for row, length in zip(ids, lengths, strict=True)]

    def step(self) -> list[list[int]]:
        self.model.set_attn_implementation(self.attention)
        library: Any = transformers
        options = library.GenerationConfig(max_new_tokens=self.new_tokens, eos_token_id=-1)
        room = {"num_blocks": 4 * len(self.prompts), "max_batch_tokens": 2048}
        answers = self.model.generate_batch(
            self.prompts, options, library.ContinuousBatchingConfig(**room), progress_bar=False
        )
        if errors := [each.error for each in answers.values() if each.error]:
            raise RuntimeError(errors[0])
        return [each.generated_tokens for each in answers.values()]

    @torch.no_grad()
    def results(self, step: Step) -> Results:
        """Two texts part after one close choice. But a plain call must find each token the best."""
        answers, results = step(), {}
        self.model.set_attn_implementation("sdpa")
        for i, answer in enumerate(answers[:_CHECKED_REQUESTS]):
            text = torch.tensor([self.prompts[i] + answer], device=self.model.device)
            logits = self.model(text[:, :-1], logits_to_keep=len(answer)).logits[0].float()
            chosen = logits.gather(1, text[0, -len(answer) :, None])[:, 0]
            results[f"the merit of answer {i}"] = chosen / logits.amax(1)
        return results

    @property
    def description(self) -> str:
        mean = sum(map(len, self.prompts)) // len(self.prompts)
        return (
            f"{len(self.prompts)} requests of {mean} tokens on average, {self.new_tokens} new ones"
        )


class InvariantDecoding(Decoding):
    def step(self) -> Any:
        with wootz.batch_invariant():
            return super().step()


def serve_requests(model: Any, inputs: dict[str, Tensor]) -> Task:
    new_tokens = max(inputs["input_ids"].shape[1] // 16, 2)
    ours = ContinuousBatching(copy.deepcopy(model), inputs, "wootz", new_tokens)
    return ContinuousBatching(model, inputs, PREFIX + "sdpa", new_tokens, on_wootz=ours)


def decode(kind: type[Decoding], model: Any, inputs: dict[str, Tensor]) -> Task:
    twin = copy.deepcopy(model)
    twin.set_attn_implementation("wootz")
    return Decoding(model, inputs, on_wootz=kind(twin, inputs))
