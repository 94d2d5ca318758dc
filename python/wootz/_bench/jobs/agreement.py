"""Whether Wootz's results are stock PyTorch's, rounding aside."""

from contextlib import suppress

import torch
from torch import Tensor

from wootz._bench.jobs.tasks import GRADIENT, Results, Task

# Shares of a result's norm. Rounding to bfloat16 gives about 0.01 over a dozen layers.
TOLERANCES = {"bf16": 0.05, "f16": 0.01, "tf32": 0.01}
FULL_PRECISION_TOLERANCE = 1e-3
GRADIENT_TOLERANCE = 0.05  # In any type, since the least rounding can switch a ReLU.


def difference(actual: Tensor, expected: Tensor) -> float:
    """As a share of the norm of `expected`. Equal infinities agree, and a NaN never does."""
    if actual.shape != expected.shape:
        return torch.inf
    wide = torch.promote_types(expected.dtype, torch.float32)
    actual, expected = actual.to(wide), expected.to(wide)
    distance = (actual - expected).masked_fill_(actual == expected, 0).norm()
    if distance == 0:
        return 0.0
    share = distance / expected.nan_to_num(0, 0, 0).norm()
    return float(share.nan_to_num(torch.inf, torch.inf))


def compare(task: Task, ours: Results, stock: Results, precision: str) -> tuple[float, str | None]:
    """The largest difference among the results, and a complaint if they do not agree."""
    if not stock:
        raise ValueError("the model returns no tensor to check")
    if ours.keys() != stock.keys():
        return torch.inf, f"Wootz gives {len(ours)} results, and stock PyTorch {len(stock)}"
    differences = {name: difference(ours[name], stock[name]) for name in stock}
    tolerance = TOLERANCES.get(precision, FULL_PRECISION_TOLERANCE)
    suspects = [
        name
        for name, share in differences.items()
        if share > (GRADIENT_TOLERANCE if name.startswith(GRADIENT) else tolerance)
    ]
    if suspects:
        with suppress(RuntimeError):  # No memory or no kernel for the wider type: they stay.
            suspects = beyond_rounding(task, suspects, ours, stock)
    if not suspects:
        return max(differences.values()), None
    worst = max(suspects, key=differences.__getitem__)
    if stock[worst].isnan().any():
        return torch.inf, f"{worst} has NaN in stock PyTorch, so it cannot be checked"
    share = differences[worst]
    return share, f"{worst} differs from stock's by {share:.2g} of its norm"


def beyond_rounding(task: Task, names: list[str], ours: Results, stock: Results) -> list[str]:
    """Some models magnify rounding. Stock PyTorch in a wider type shows by how much."""
    wide = task.in_type(torch.float32 if task.dtype.itemsize < 4 else torch.float64)
    exact = wide.results(wide.step)
    return [
        name
        for name in names
        if not difference(ours[name], exact[name])
        <= 2 * difference(stock[name], exact[name])
        < torch.inf
    ]
