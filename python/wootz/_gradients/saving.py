"""What a call keeps for its backward pass."""

from collections.abc import Sequence

from wootz._gradients.framework import Arguments, Array

_FACTORS = {"a", "b", "input", "weight", "x", "w", "scales", "biases"}
_ADDENDS = {"c", "bias"}


def _shows_its_slope(arguments: Arguments) -> bool:
    """Whether it is a convolution with a relu, whose result is 0 where its slope is."""
    return "weight" in arguments and arguments["activation"] == "relu"


def saved_results(arguments: Arguments, results: Sequence[Array]) -> Arguments:
    """The results that the rule takes, from a call whose saving flag was set."""
    if "return_lse" in arguments:
        return {"output": results[0], "lse": results[1]}
    if "return_projections" in arguments:
        return {"projections": results[1]}
    return {"output": results[0]} if _shows_its_slope(arguments) else {}


def results_without_gradients(arguments: Arguments, results: Sequence[Array]) -> Sequence[Array]:
    return results[1:] if "return_projections" in arguments else ()


def unread_operands(arguments: Arguments, wanted: set[str]) -> set[str]:
    """A product or a convolution is linear in each of its factors, and in what is added."""
    is_computed_again = arguments.get("activation") is not None and not _shows_its_slope(arguments)
    if is_computed_again or "shares" in arguments:
        return set()
    others = wanted - _ADDENDS
    if not others:
        return _ADDENDS | _FACTORS
    return _ADDENDS | (others & _FACTORS) if len(others) == 1 else _ADDENDS
