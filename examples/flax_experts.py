"""Trains a small Flax transformer with experts, on JAX's default device.

Its attention and its expert layer are Wootz's, in both passes. Each sequence counts up in steps of
its own size, so a token's successor can be told only by looking back.
"""

import argparse
import sys

import jax
import numpy as np
import optax
from flax import nnx

import wootz
import wootz.jax

TOKENS, LENGTH, WIDTH, EXPERTS, HIDDEN = 16, 12, 64, 4, 64


class Experts(nnx.Module):
    def __init__(self, rngs: nnx.Rngs) -> None:
        draw = nnx.initializers.normal(WIDTH**-0.5)
        self.router = nnx.Linear(WIDTH, EXPERTS, rngs=rngs)
        self.up = nnx.Param(draw(rngs.params(), (EXPERTS, 2 * HIDDEN, WIDTH)))
        self.down = nnx.Param(draw(rngs.params(), (EXPERTS, WIDTH, HIDDEN)))

    def __call__(self, x: jax.Array) -> jax.Array:
        rows = x.reshape(-1, WIDTH)
        scores, ids = jax.lax.top_k(self.router(rows), 2)
        shares = jax.nn.softmax(scores)
        return wootz.expert_layer(rows, ids, shares, self.up[...], self.down[...]).reshape(x.shape)


class Model(nnx.Module):
    def __init__(self, rngs: nnx.Rngs) -> None:
        self.tokens = nnx.Embed(TOKENS, WIDTH, rngs=rngs)
        self.attention = nnx.MultiHeadAttention(
            2, WIDTH, attention_fn=wootz.jax.dot_product_attention, decode=False, rngs=rngs
        )
        self.positions = nnx.Embed(LENGTH, WIDTH, rngs=rngs)
        self.norm = nnx.RMSNorm(WIDTH, rngs=rngs)
        self.experts = Experts(rngs)
        self.head = nnx.Linear(WIDTH, TOKENS, rngs=rngs)

    def __call__(self, tokens: jax.Array) -> jax.Array:
        x = self.tokens(tokens) + self.positions.embedding[...]
        x += self.attention(x, mask=nnx.make_causal_mask(tokens))
        return self.head(x + self.experts(self.norm(x)))


@nnx.jit
def train(model: Model, optimizer: nnx.Optimizer, sequences: jax.Array) -> jax.Array:
    def loss_of(model: Model) -> jax.Array:
        logits = model(sequences[:, :-1])[:, 1:]  # One token does not show the step.
        return optax.softmax_cross_entropy_with_integer_labels(logits, sequences[:, 2:]).mean()

    loss, gradients = nnx.value_and_grad(loss_of)(model)
    optimizer.update(model, gradients)
    return loss


@nnx.jit
def start() -> tuple[Model, nnx.Optimizer]:
    model = Model(nnx.Rngs(jax.random.key(0, impl="rbg")))
    return model, nnx.Optimizer(model, optax.adam(1e-2), wrt=nnx.Param)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200)
    steps = parser.parse_args().steps
    if steps < 2:
        parser.error("--steps must be at least 2")

    model, optimizer = start()
    random, losses = np.random.default_rng(0), []
    for step in range(1, steps + 1):
        first, stride = random.integers(TOKENS, size=(32, 1)), random.integers(1, 4, size=(32, 1))
        losses.append(train(model, optimizer, (first + stride * np.arange(LENGTH + 1)) % TOKENS))
        if step in (1, steps) or step % 20 == 0:
            print(f"step {step:4}  loss {losses[-1]:.3f}")
    return 0 if losses[-1] < losses[0] else 1


if __name__ == "__main__":
    sys.exit(main())
