"""What the rules ask of PyTorch or JAX, beyond the methods that the arrays of both have."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

Array = Any
Arguments = dict[str, Any]
Gradients = dict[str, Array]
Needs = Callable[[str], bool]


class Framework(NamedTuple):
    xp: Any  # `torch` or `jax.numpy`, for what both spell alike.
    ops: Any  # Has Wootz's operators, for arguments in the form in which the rules get them.
    matmul: Callable[..., Array]
    detached: str  # For messages: how to pass an array that must get no gradient.

    astype: Callable[[Array, Any], Array]
    as_indices: Callable[[Array], Array]  # Signed. What does not fit becomes negative.
    arange: Callable[[int, Array], Array]  # On the device of the array, as is the next.
    full: Callable[[Array, tuple[int, ...], float, Any], Array]
    masked_fill: Callable[[Array, Array, float], Array]
    pad_matrices: Callable[[Array, int, int], Array]  # Adds rows and columns of zeros.
    sort: Callable[[Array], tuple[Array, Array]]  # The values and their stable order.
    sum_to_size: Callable[[Array, tuple[int, ...]], Array]
    is_column_major: Callable[[Array], bool]  # If so, its gradient is made in that order too.

    activations: Mapping[str, Callable[[Array], Array]]
    sigmoid: Callable[[Array], Array]
    softmax: Callable[[Array, int], Array]
    relu_backward: Callable[[Array, Array], Array]  # From the gradient and the result.
    gelu_backward: Callable[[Array, Array, bool], Array]  # The flag asks for the tanh form.

    # Whether this backward pass is known to be differentiated in its turn.
    is_recorded: Callable[[], bool]
    # The gradients of a function of named arrays, from its result's.
    pull_back: Callable[[Callable[..., Array], Arguments, Array], Gradients]

    # The kernels of the backward passes. They have no gradients of their own.
    attention_backward: Callable[[str, Needs, Arguments], Gradients]
    conv_backward: Callable[[Needs, Arguments], Gradients]
    expert_backward: Callable[[Needs, Arguments], Gradients]
    weight_gradient: Callable[..., Array]  # Of `gather_mm`'s `b`.
