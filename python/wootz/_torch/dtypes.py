"""The types that the operators compute in, as PyTorch names them."""

import torch

from wootz import _core

FLOATS_BY_NAME: dict[str, torch.dtype] = {x: getattr(torch, x) for x in _core.operand_types}
FLOATS = tuple(FLOATS_BY_NAME.values())
