"""When a backward kernel may skip the dispatcher."""

import torch
from torch import Tensor


def is_plain_backward(*tensors: Tensor) -> bool:
    """Whether nothing traces or records it."""
    is_traced = torch._C._len_torch_dispatch_stack() or torch.is_grad_enabled()
    return not (is_traced or any(map(torch._C._dispatch_isTensorSubclassLike, tensors)))
