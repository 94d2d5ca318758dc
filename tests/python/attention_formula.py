"""Attention by its definition, in PyTorch, for float64 autograd."""

from itertools import pairwise

import torch

from beneath import TOLERANCES


def formula(
    q,
    k,
    v,
    *,
    scale=None,
    mask=None,
    sinks=None,
    window=None,
    softcap=None,
    kv_lengths=None,
    kept=1,
):
    """`(output, lse)` in the operands' type. `kept` multiplies the probabilities."""
    k, v = (x.repeat_interleave(q.shape[1] // k.shape[1], 1) for x in (k, v))
    scores = q @ k.mT * (q.shape[-1] ** -0.5 if scale is None else scale)
    if softcap:
        scores = softcap * (scores / softcap).tanh()
    keys, queries = (torch.arange(x.shape[2], device=q.device) for x in (k, q))
    length = len(keys) if kv_lengths is None else kv_lengths.view(-1, 1, 1, 1)
    ahead = keys - (queries[:, None] + length - len(queries))
    left, right = window or (None, None)
    seen = (keys < length) & (ahead >= -(1e9 if left is None else left))
    seen = seen & (ahead <= (1e9 if right is None else right))
    if isinstance(mask, str):
        seen = seen & (ahead <= 0)
    elif mask is not None and mask.dtype == torch.bool:
        seen = seen & mask
    elif mask is not None:
        scores = scores + mask.to(q.dtype)
    sink = q.new_full((1,), -torch.inf) if sinks is None else sinks.to(q.dtype)
    logits = torch.cat(
        [scores.masked_fill(~seen, -torch.inf), sink.view(-1, 1, 1).expand(*q.shape[:3], 1)], -1
    )
    is_blind = logits.isneginf().all(-1, keepdim=True)
    logits = logits.masked_fill(is_blind, 0)
    weights = logits.softmax(-1).masked_fill(is_blind, 0)[..., :-1]
    return (weights * kept) @ v, logits.logsumexp(-1).masked_fill(is_blind[..., 0], -torch.inf)


def packed_formula(q, k, v, q_offsets, kv_offsets=None, **options):
    output, lse = q.new_zeros(*q.shape[:2], v.shape[2]), q.new_zeros(q.shape[1], q.shape[0])
    bounds = (
        pairwise(x.tolist()) for x in (q_offsets, q_offsets if kv_offsets is None else kv_offsets)
    )
    for rows, keys in zip(*bounds, strict=True):
        rows, keys = slice(*rows), slice(*keys)
        found = formula(*(x.transpose(0, 1)[None] for x in (q[rows], k[keys], v[keys])), **options)
        output[rows], lse[:, rows] = found[0][0].transpose(0, 1), found[1][0]
    return output, lse


def with_gradients(function, arguments, dtype=None, through_lse=True):
    """The results, and the gradient of each float argument for one fixed loss."""
    leaves = {
        name: x.detach().to(dtype or x.dtype).requires_grad_()
        for name, x in arguments.items()
        if torch.is_tensor(x) and x.is_floating_point()
    }
    results = function(**arguments | leaves)
    generator = torch.Generator().manual_seed(5)
    used = results[: 1 + through_lse]
    eighths = [torch.randint(-8, 9, x.shape, generator=generator).to(x) / 8 for x in used]
    found = torch.autograd.grad(used, list(leaves.values()), eighths)
    return dict(zip(("output", "lse", *leaves), (*results, *found), strict=True))


def assert_all_near(found, exact, dtype):
    assert found.keys() == exact.keys()
    for name, x in exact.items():
        size = max(x.nan_to_num(0, 0, 0).abs().max().item(), 1) if x.numel() else 1
        torch.testing.assert_close(
            found[name].double(),
            x,
            rtol=0,
            atol=TOLERANCES[dtype] * size,
            msg=lambda text, name=name: f"{name}: {text}",
        )
