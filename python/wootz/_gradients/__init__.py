"""The operators' backward passes, for PyTorch and JAX alike. None reads device data on the host.

A rule takes the `Framework`, `needs`, which tells by name whether an argument needs a gradient, the
gradient of each result, and the operator's arguments with what `saving` adds to them. It returns
gradients by name. An operand that `saving` calls unread has only its shape and type.
"""

from collections.abc import Callable

from wootz._declaration import DECLARATIONS, family
from wootz._gradients import attention, conv, experts, gathered, products, quantized, scaled
from wootz._gradients.framework import Gradients

# Each is its operator's namesake.
RULES: dict[str, Callable[..., Gradients]] = {
    name: getattr(module, family(name))
    for module in (attention, conv, experts, gathered, products, quantized, scaled)
    for name in DECLARATIONS
    if hasattr(module, family(name))
}
