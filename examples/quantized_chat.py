"""Quantizes SmolLM2, compares it with the 16-bit model, and chats with it.

    python examples/quantized_chat.py "Why is the sky blue?" "And at sunset?"
    python examples/quantized_chat.py --bits 8 --save smollm2-8bit
    python examples/quantized_chat.py --mode fp8 --quantize-activations

Without messages, it reads them from standard input. Perplexity is measured on the language
reference that comes with Python.
"""

import argparse
import sys
import time
from collections.abc import Iterable
from functools import partial
from pydoc_data.topics import topics
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, TextStreamer

import wootz.torch

WINDOW = 256  # Tokens that are scored together.


@torch.no_grad()
def perplexity(model: Any, ids: torch.Tensor) -> float:
    losses = [model(part, labels=part).loss for part in ids.view(-1, 1, WINDOW)]
    return float(torch.stack(losses).mean().exp())


def tokens_a_second(model: Any, prompt: torch.Tensor, count: int) -> float:
    """The first run compiles kernels, so the best of three counts."""
    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        options = {"min_new_tokens": count, "max_new_tokens": count, "do_sample": False}
        model.generate(prompt, attention_mask=torch.ones_like(prompt), **options).cpu()
        seconds.append(time.perf_counter() - start)
    return count / min(seconds)


def print_row(name: str, model: Any, ids: torch.Tensor, tokens: int) -> None:
    speed = tokens_a_second(model, ids[None, :4], tokens)
    memory = model.get_memory_footprint() / 2**20
    print(f"{name:<10}{memory:>8.1f}{speed:>10.1f}{perplexity(model, ids):>12.2f}", flush=True)


def chat(model: Any, tokenizer: Any, messages: Iterable[str], tokens: int) -> None:
    streamer = TextStreamer(tokenizer, skip_prompt=True, skip_special_tokens=True)
    history = []
    for message in filter(None, map(str.strip, messages)):
        print(f"\n> {message}")
        history.append({"role": "user", "content": message})
        inputs = tokenizer.apply_chat_template(
            history, add_generation_prompt=True, return_tensors="pt"
        ).to(model.device)
        ids = model.generate(**inputs, max_new_tokens=tokens, do_sample=False, streamer=streamer)
        answer = tokenizer.decode(ids[0, inputs.input_ids.shape[1] :], skip_special_tokens=True)
        history.append({"role": "assistant", "content": answer})


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("messages", nargs="*")
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name or a folder")
    add("--device", choices=["cpu", "cuda"], default="cuda" if torch.cuda.is_available() else "cpu")
    add("--mode", default="affine", help="affine (default), mxfp4, mxfp8, nvfp4 or fp8")
    add(
        "--quantize-activations",
        action=argparse.BooleanOptionalAction,
        help="in fp8: always, or never",
    )
    add("--bits", type=int, help="default: 4")
    add("--group-size", type=int, help="default: 64")
    add("--tokens", type=int, default=64, help="the longest answer, and how many are timed")
    add("--windows", type=int, default=8, help=f"of {WINDOW} tokens, for the perplexity")
    add("--save", metavar="FOLDER", help="write the quantized model there")
    args = parser.parse_args()
    if args.device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch sees no GPU; pass --device cpu")
    if args.tokens < 1 or not 1 <= args.windows <= 100:
        parser.error("--tokens must be 1 or more, and --windows from 1 to 100")
    options = {name: vars(args)[name] for name in ("bits", "group_size", "mode")}
    quantize = partial(
        wootz.torch.quantize, **options, quantize_activations=args.quantize_activations
    )
    try:
        quantize(torch.nn.Linear(128, 1))  # Checks the options before the download.
        tokenizer = AutoTokenizer.from_pretrained(args.model)
        model: Any = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.bfloat16)
    except (OSError, ValueError) as error:
        parser.error(str(error))

    model.to(args.device)
    text = " ".join(" ".join(topics[name] for name in sorted(topics)).split())
    ids = tokenizer(text, truncation=True, max_length=args.windows * WINDOW, return_tensors="pt")
    ids = ids.input_ids[0].to(args.device)
    print(f"{'weights':<10}{'MiB':>8}{'tokens/s':>10}{'perplexity':>12}")
    print_row("bfloat16", model, ids, args.tokens)
    quantize(model)
    print_row("quantized", model, ids, args.tokens)
    if args.save:
        model.save_pretrained(args.save)
        tokenizer.save_pretrained(args.save)
    if not args.messages and sys.stdin.isatty():
        print("\nType a message. Ctrl-D ends the chat.")
    chat(model, tokenizer, args.messages or sys.stdin, args.tokens)
    return 0


if __name__ == "__main__":
    sys.exit(main())
