"""An expert-parallel layer and ring attention, with their gradients, checked against one rank's.

    torchrun --standalone --local-addr 127.0.0.1 --nproc-per-node 2 examples/distributed.py

Each rank holds a slice of the tokens and a slice of the experts. Ranks talk through NCCL on GPUs,
one each, and through gloo on CPUs. Wootz works on PyTorch's current stream, so it needs no
synchronisation with the collectives.
"""

import argparse
import os
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

import wootz

TOKENS, WIDTH, HIDDEN, EXPERTS, TOP_K = 512, 256, 384, 16, 4
QUERY_HEADS, KEY_HEADS, HEAD_SIZE = 8, 2, 64
DTYPES = {"cpu": torch.float32, "cuda": torch.bfloat16}
TOLERANCES = {torch.float32: 1e-5, torch.bfloat16: 2e-2}  # Relative to the largest result.


def own_slice(x: Tensor, dim: int = 0) -> Tensor:
    return x.chunk(dist.get_world_size(), dim)[dist.get_rank()]


def gathered(x: Tensor, dim: int = 0) -> Tensor:
    """Every rank's slice, joined."""
    slices = [x.new_empty(x.shape) for _ in range(dist.get_world_size())]
    dist.all_gather(slices, x.contiguous())
    return torch.cat(slices, dim)


class Exchange(torch.autograd.Function):
    """Sends `x[r]` to rank `r`, and stacks what arrives. Gradients go back the same way."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        incoming = x.new_empty(x.shape)
        dist.all_to_all_single(incoming, x.contiguous())
        return incoming

    @staticmethod
    def backward(ctx: Any, g: Tensor) -> Tensor:
        return exchanged(g)


exchanged: Callable[[Tensor], Tensor] = Exchange.apply


def expert_parallel(x: Tensor, experts: Tensor, shares: Tensor, up: Tensor, down: Tensor) -> Tensor:
    """`x`, `experts` and `shares` are of this rank's tokens; `up` and `down` of its experts."""
    ranks = dist.get_world_size()
    x, experts, shares = (
        exchanged(each.expand(ranks, -1, -1)).flatten(0, 1) for each in (x, experts, shares)
    )
    local = experts - dist.get_rank() * len(up)
    local = torch.where((local >= 0) & (local < len(up)), local, -1)  # -1 adds nothing.
    results = wootz.expert_layer(x, local, shares, up, down)
    return exchanged(results.unflatten(0, (ranks, -1))).sum(dim=0)


def layer_gradients(layer: Callable[..., Tensor], g: Tensor, *inputs: Tensor) -> Tensor:
    """All four, side by side in a row for each expert."""
    given = [x.detach().requires_grad_(x.is_floating_point()) for x in inputs]
    found = torch.autograd.grad(layer(*given), [x for x in given if x.requires_grad], g)
    return torch.cat([x.reshape(len(inputs[-1]), -1) for x in found], 1)


def causal_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return wootz.scaled_dot_product_attention(q, k, v, mask="causal")


def shifted(x: Tensor, places: int) -> Tensor:
    """Sends `x` that many ranks on round the ring, and returns what arrives."""
    rank, ranks = dist.get_rank(), dist.get_world_size()
    arrived = x.new_empty(x.shape)
    send = dist.P2POp(dist.isend, x.contiguous(), (rank + places) % ranks)
    receive = dist.P2POp(dist.irecv, arrived, (rank - places) % ranks)
    for request in dist.batch_isend_irecv([send, receive]):
        request.wait()
    return arrived


class PassOn(torch.autograd.Function):
    """Gradients go round the ring the other way."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        return shifted(x, 1)

    @staticmethod
    def backward(ctx: Any, g: Tensor) -> Tensor:
        return shifted(g, -1)


def ring_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Causal attention for this rank's tokens, as every rank's keys and values come by."""
    rank, ranks = dist.get_rank(), dist.get_world_size()
    visitors, outputs, lses = torch.stack([k, v]), [], []
    for turn in range(ranks):
        visitors = PassOn.apply(visitors) if turn > 0 else visitors  # type: ignore[no-untyped-call]
        # This shows all of an earlier rank's keys, and none of a later one's.
        window = None, (rank - (rank - turn) % ranks) * k.shape[2]
        output, lse = wootz.scaled_dot_product_attention(
            q, *visitors.unbind(), window=window, return_lse=True
        )
        outputs.append(output)
        lses.append(lse)
    return wootz.merge_attention(outputs, lses)[0]


def gradients_of(attention: Callable[..., Tensor], g: Tensor, *qkv: Tensor) -> Tensor:
    """Those of q, k and v, side by side as heads."""
    leaves = [x.detach().requires_grad_() for x in qkv]
    return torch.cat(torch.autograd.grad(attention(*leaves), leaves, g), 1)


def compare(device: torch.device) -> bool:
    torch.manual_seed(0)  # Every rank draws the whole problem, to check its own slice against.
    dtype = DTYPES[device.type]

    def normal(*shape: int, scale: float = 1.0) -> Tensor:
        return (scale * torch.randn(shape)).to(device, dtype)

    logits, experts = normal(TOKENS, EXPERTS).topk(TOP_K)
    up = normal(EXPERTS, 2 * HIDDEN, WIDTH, scale=WIDTH**-0.5)
    down = normal(EXPERTS, WIDTH, HIDDEN, scale=HIDDEN**-0.5)
    layer = normal(TOKENS, WIDTH), experts, logits.softmax(dim=-1), up, down
    parallel_training = partial(layer_gradients, expert_parallel)
    whole_training = partial(layer_gradients, wootz.expert_layer)
    qkv = [normal(1, heads, TOKENS, HEAD_SIZE) for heads in (QUERY_HEADS, KEY_HEADS, KEY_HEADS)]
    g = normal(*qkv[0].shape)
    ring_gradients = partial(gradients_of, ring_attention)
    whole_gradients = partial(gradients_of, causal_attention)

    lines = [f"{dist.get_backend()}, {dtype}, ranks: {dist.get_world_size()}"]
    errors = []
    for name, parallel, whole, inputs, dim in (
        ("Expert-parallel layer", expert_parallel, wootz.expert_layer, layer, 0),
        ("Its gradients", parallel_training, whole_training, [normal(TOKENS, WIDTH), *layer], 0),
        ("Ring attention", ring_attention, causal_attention, qkv, 2),
        ("Its gradients", ring_gradients, whole_gradients, [g, *qkv], 2),
    ):
        result = gathered(parallel(*(own_slice(x, dim) for x in inputs)), dim)
        expected = whole(*inputs).float()
        errors.append(float((result - expected).abs().max() / expected.abs().max()))
        lines.append(f"  {name}: off by {errors[-1]:.1e}")
    agrees = all(error <= TOLERANCES[dtype] for error in errors)
    verdict = "agree with" if agrees else "DIFFER from"
    if dist.get_rank() == 0:
        print(*lines, f"  Results {verdict} one rank's: {TOLERANCES[dtype]:.0e} allowed", sep="\n")
    return agrees


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--device", choices=["cpu", "gpu"], help="default: GPUs, if each rank has one"
    )
    choice = parser.parse_args().device
    if not dist.is_torchelastic_launched():
        parser.error("start this with torchrun, as its first lines show")
    if EXPERTS % int(os.environ["WORLD_SIZE"]):
        parser.error(f"the number of ranks must divide the {EXPERTS} experts")
    has_gpus = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
    if choice == "gpu" and not has_gpus:
        parser.error(f"each rank needs a GPU, and PyTorch sees {torch.cuda.device_count()}")

    if choice != "cpu" and has_gpus:
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
        dist.init_process_group("nccl", device_id=device)
    else:
        device = torch.device("cpu")
        dist.init_process_group("gloo")
    try:
        return 0 if compare(device) else 1
    finally:
        dist.destroy_process_group()


if __name__ == "__main__":
    sys.exit(main())
