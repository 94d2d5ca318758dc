"""Prints products of real language models, as time_plans reads them.

    python bench/draw_model_products.py COUNT SEED

The sizes are the defaults of transformers' configurations, each of which is a published model's.
"""

import argparse
import math
import random
from collections.abc import Iterator

from transformers import AutoConfig
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

MOST_TERMS = 2**37  # Beyond this only the main loop counts.


def weights_of(kind: str) -> Iterator[tuple[int, int]]:
    """The outputs and inputs of a model's linear layers."""
    config = AutoConfig.for_model(kind).get_text_config()
    width, heads, inner = config.hidden_size, config.num_attention_heads, config.intermediate_size
    head = getattr(config, "head_dim", None) or width // heads
    key_heads = getattr(config, "num_key_value_heads", None) or heads
    yield from ((heads * head, width), (key_heads * head, width), (width, heads * head))
    yield (heads + 2 * key_heads) * head, width
    yield from ((inner, width), (2 * inner, width), (width, inner))


def all_weights() -> list[tuple[int, int]]:
    weights = set()
    for kind in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        try:
            weights |= {(int(n), int(k)) for n, k in weights_of(kind)}
        except Exception:  # Its layers have other names, or it has no defaults.
            continue
    return sorted(weights)


def products(seed: int) -> Iterator[str]:
    """Three in five are forward passes. The others are the two gradients."""
    generator, weights = random.Random(seed), all_weights()
    while True:
        layout = generator.choice(["NT", "NT", "NT", "NN", "TN"])
        outputs, inputs = generator.choice(weights)
        fewest = 1 if layout == "NT" else 256
        tokens = round(math.exp(generator.uniform(math.log(fewest), math.log(16384))))
        tokens = -(-tokens // 8) * 8 if tokens > 8 else tokens
        m, n, k = {
            "NT": (tokens, outputs, inputs),
            "NN": (tokens, inputs, outputs),
            "TN": (outputs, inputs, tokens),
        }[layout]
        if m * n * k <= MOST_TERMS and n * k <= 2**28:
            yield f"{m} {n} {k} {layout} 1 bf16 none"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("count", type=int)
    parser.add_argument("seed", type=int)
    args = parser.parse_args()
    for _, line in zip(range(args.count), products(args.seed), strict=False):
        print(line)


if __name__ == "__main__":
    main()
