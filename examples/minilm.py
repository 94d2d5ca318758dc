"""Embeds sentences with all-MiniLM-L6-v2, with every linear layer computed by `wootz.addmm`.

It runs in float32 on the CPU and in float16 on the GPU, and fails unless the embeddings agree
with stock PyTorch's. It needs `pip install torch transformers`.
"""

import argparse
import sys
from collections.abc import Callable
from typing import Any, Literal

import torch
from transformers import AutoModel, AutoTokenizer

import wootz

SENTENCES = [
    "The smith folded the steel and put it back in the fire.",
    "A blacksmith reheats the metal before hammering it again.",
    "Our train was held outside the station for forty minutes.",
    "Rail passengers faced long delays this morning.",
    "Multiplying two large matrices keeps a graphics card busy.",
    "GPUs are fast at dense linear algebra.",
    "She planted tomatoes and basil along the south wall.",
    "The vegetable garden gets sun all afternoon.",
]
DTYPES = {"cpu": torch.float32, "cuda": torch.float16}
# On any element of an embedding of length 1.
TOLERANCES = {torch.float32: 1e-5, torch.float16: 2e-3}


class WootzLinear(torch.nn.Module):
    """A linear layer and its activation as one call. The weight is read in place, transposed."""

    def __init__(self, linear: torch.nn.Linear, activation: Literal["gelu"] | None) -> None:
        super().__init__()
        self.weight, self.bias, self.activation = linear.weight, linear.bias, activation

    def forward(self, x: torch.Tensor) -> Any:
        if self.bias is None:
            return wootz.matmul(x, self.weight.T)
        return wootz.addmm(self.bias, x, self.weight.T, activation=self.activation)


def use_wootz(model: Any) -> list[WootzLinear]:
    """Replaces the model's linear layers, and returns the new ones."""
    layers = []
    for parent in list(model.modules()):
        activation: Literal["gelu"] | None = None
        if hasattr(parent, "intermediate_act_fn") and model.config.hidden_act == "gelu":
            parent.intermediate_act_fn, activation = torch.nn.Identity(), "gelu"
        for name, child in list(parent.named_children()):
            if isinstance(child, torch.nn.Linear):
                layers.append(WootzLinear(child, activation))
                setattr(parent, name, layers[-1])
    return layers


def embed(model: Any, tokens: Any) -> torch.Tensor:
    """The mean of each sentence's token states, scaled to length 1."""
    with torch.inference_mode():
        states = model(**tokens).last_hidden_state.float()
    sums = (states * tokens["attention_mask"][..., None]).sum(dim=1)
    return torch.nn.functional.normalize(sums, dim=1).cpu()


def compare(model: Any, tokens: Any, device: str) -> bool:
    model, tokens = model.to(device, DTYPES[device]), tokens.to(device)
    expected = embed(model, tokens)
    layers = use_wootz(model)
    embeddings = embed(model, tokens)

    fused = sum(layer.activation is not None for layer in layers)
    print(f"{device}, {DTYPES[device]}: {len(layers)} linear layers, {fused} with fused GELU")
    similarities = (embeddings @ embeddings.T).fill_diagonal_(-1)
    for sentence, row in list(zip(SENTENCES, similarities, strict=True))[::2]:
        print(f"  {sentence}\n    nearest ({row.max():.2f}): {SENTENCES[int(row.argmax())]}")
    difference, tolerance = float((embeddings - expected).abs().max()), TOLERANCES[DTYPES[device]]
    agrees = difference <= tolerance
    verdict = "agree with" if agrees else "DIFFER from"
    print(f"  Embeddings {verdict} PyTorch's: off by {difference:.1e}, {tolerance:.0e} allowed")
    return agrees


def run(check: Callable[[Any, Any, str], bool], description: str | None) -> int:
    """Calls `check(model, tokens, device)` as the command line asks, and returns an exit status."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--model", default="sentence-transformers/all-MiniLM-L6-v2", help="hub name or local folder"
    )
    parser.add_argument("--device", choices=["cpu", "gpu"], help="default: each one there is")
    args = parser.parse_args()
    devices = [] if args.device == "gpu" else ["cpu"]
    if args.device != "cpu" and torch.cuda.is_available():
        devices.append("cuda")
    if not devices:
        parser.error("PyTorch sees no GPU")

    try:
        models = {device: AutoModel.from_pretrained(args.model) for device in devices}
        tokenizer = AutoTokenizer.from_pretrained(args.model)
    except (OSError, ValueError) as error:
        parser.error(f"cannot load {args.model}: {error}")
    tokens = tokenizer(SENTENCES, padding=True, return_tensors="pt")
    agreements = [check(model, tokens, device) for device, model in models.items()]
    return 0 if all(agreements) else 1


def main() -> int:
    return run(compare, __doc__)


if __name__ == "__main__":
    sys.exit(main())
