"""Causal attention with ALiBi's distance penalty as a score modifier, beside FlexAttention."""

import sys

import torch
from compare import compare, normal, require_gpu
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

import wootz

ALIBI = wootz.DeviceFunction("return score + slopes(head) * (key - position);")


def main() -> int:
    require_gpu(hopper=False)
    heads, length = 16, 4096
    q, k, v = (normal(4, heads, length, 128) for _ in range(3))
    slopes = torch.exp2(-8 * torch.arange(1, heads + 1, device="cuda") / heads)
    alibi = ALIBI.bind(slopes=slopes)

    flex = torch.compile(flex_attention)
    causal = create_block_mask(lambda _b, _h, i, j: j <= i, None, None, length, length)
    return compare(
        {
            "Wootz": lambda: wootz.scaled_dot_product_attention(
                q, k, v, mask="causal", score_mod=alibi
            ),
            "FlexAttention": lambda: flex(
                q, k, v, lambda score, _b, h, i, j: score + slopes[h] * (j - i), causal
            ),
        }
    )


if __name__ == "__main__":
    sys.exit(main())
