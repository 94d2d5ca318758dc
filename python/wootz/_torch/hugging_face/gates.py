"""The gates of transformers' experts, as options of `expert_layer`."""

from typing import Any

# By the name of the class.
_ACTIVATIONS = {
    "SiLU": "silu",
    "SiLUActivation": "silu",
    "ReLU": "relu",
    "GELUActivation": "gelu",
    "GELUTanh": "gelu_tanh",
    "PytorchGELUTanh": "gelu_tanh",
    "NewGELUActivation": "gelu_tanh",
}
# By the class that defines `_apply_gate`: the attributes that hold its limit and its sharpness.
# Those with a sharpness are gpt-oss's, which add 1 to the values.
_CLAMPED = {
    "GptOssExperts": ("limit", "alpha"),
    "OpenAIPrivacyFilterExperts": ("limit", "alpha"),
    "MiniMaxM3VLExperts": ("swiglu_limit", "swiglu_alpha"),
    "HYV4Experts": ("swiglu_limit", None),
    "HYV4VLExperts": ("swiglu_limit", None),
    "Glm5NextTextExperts": ("swiglu_limit", None),
    "DeepseekV4Experts": ("limit", None),
}


def gate_options(module: Any) -> dict[str, Any] | None:
    """None for a gate that is not known."""
    function = getattr(module, "act_fn", None)
    kind = type(function)
    is_own = kind.__module__.startswith(("torch.", "transformers."))
    activation = _ACTIVATIONS.get(kind.__name__) if is_own else None
    if not module.has_gate:
        if is_own and kind.__name__ == "ReLUSquaredActivation":
            return {"gate": "same", "activation": "relu"}
        return {"gate": None, "activation": activation} if activation else None

    apply = type(module)._apply_gate
    if "_apply_gate" in vars(module) or not apply.__module__.startswith("transformers."):
        return None
    if apply.__name__ == "_default_apply_gate":
        return {"activation": activation} if activation else None
    owner = apply.__qualname__.partition(".")[0]
    if owner not in _CLAMPED or (owner == "DeepseekV4Experts" and activation != "silu"):
        return None
    limit, sharpness = _CLAMPED[owner]
    options = {
        "gate": "halves" if module.is_concatenated else "interleaved",
        "limit": getattr(module, limit),
    }
    if sharpness is None:
        return options
    return options | {"sharpness": getattr(module, sharpness), "value_offset": 1.0}
