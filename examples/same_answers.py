"""Sends one prompt in many different batches, and counts the distinct answers.

    python examples/same_answers.py --batches 20 --tokens 200

Answers count as distinct if any bit of their log-probabilities differs. Their texts part later,
at a close choice.
"""

import argparse
import random
import sys
from contextlib import nullcontext
from functools import partial
from pydoc_data.topics import topics
from typing import Any

import torch
import transformers

import wootz
import wootz.torch

MOST_NEIGHBOURS = 12


def use_fused_norms(model: Any) -> None:
    """PyTorch's `mean` adds in an order that depends on the rows. Its fused RMSNorm does not."""
    for layer in model.modules():
        if type(layer).__name__ == "LlamaRMSNorm":
            layer.forward = partial(
                torch.nn.functional.rms_norm,
                normalized_shape=layer.weight.shape,
                weight=layer.weight,
                eps=layer.variance_epsilon,
            )


def answer_in_batch(
    model: Any, prompt: list[int], filler: list[int], tokens: int, seed: int
) -> Any:
    draw = random.Random(seed)
    firsts = draw.sample(range(len(filler) - 64), draw.randint(0, MOST_NEIGHBOURS) if seed else 0)
    batch = [filler[first : first + draw.randint(1, 64)] for first in firsts]
    place = draw.randint(0, len(batch))
    batch.insert(place, prompt)
    answers = model.generate_batch(
        batch,
        transformers.GenerationConfig(max_new_tokens=tokens, eos_token_id=-1),
        transformers.ContinuousBatchingConfig(
            num_blocks=64, max_batch_tokens=draw.choice([16, 64, 256]), return_logprobs=True
        ),
        progress_bar=False,
    )
    return list(answers.values())[place]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("prompt", nargs="?", default="Tell me about Richard Feynman.")
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name or a folder")
    add("--device", choices=["cpu", "cuda"], default="cuda" if torch.cuda.is_available() else "cpu")
    add("--batches", type=int, default=8)
    add("--tokens", type=int, default=48, help="of each answer")
    args = parser.parse_args()

    tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)
    model = transformers.AutoModelForCausalLM.from_pretrained(
        args.model, dtype=torch.bfloat16, attn_implementation="wootz"
    ).to(args.device)
    use_fused_norms(model)
    chat = [{"role": "user", "content": args.prompt}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
    ask = partial(answer_in_batch, model, prompt, tokenizer.encode(topics["calls"]), args.tokens)

    print(f"{args.batches} batches        answers   texts")
    for name, setting in ("as usual", nullcontext), ("batch_invariant", wootz.batch_invariant):
        with wootz.torch.enable(), setting():
            answers = [ask(seed) for seed in range(args.batches)]
        distinct = {tuple(each.logprobs) for each in answers}
        texts = {tokenizer.decode(each.generated_tokens) for each in answers}
        print(f"{name:<16}{len(distinct):>8}{len(texts):>8}", flush=True)
    print(f"\n{min(texts)}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
