"""Adapters for array libraries. The extension calls these; see `library.Library`.

An adapter's module imports its library, so it is loaded only once such an array has been seen.
"""

import sys
from importlib import import_module
from typing import Any

from wootz._arrays.library import Library
from wootz._arrays.placeholder import Placeholder

# The module that has an adapter of the same name, and its array classes.
_ARRAY_CLASSES = {
    "torch": ["Tensor"],
    "numpy": ["ndarray", "generic"],
    "cupy": ["ndarray"],
    "jax": ["Array"],
}


def library_of(array: object, name: str) -> Library:
    """The adapter for all arrays of this one's class."""
    library: Library = import_module(f"{__name__}.{_adapter_module(array, name)}").library
    library.check_class(type(array), name)
    return library


def _adapter_module(array: object, name: str) -> str:
    if isinstance(array, Placeholder):
        return "placeholder"
    for module, classes in _ARRAY_CLASSES.items():
        if any(isinstance(array, getattr(sys.modules.get(module), cls, ())) for cls in classes):
            return module
    if hasattr(array, "__dlpack__") and hasattr(array, "__dlpack_device__"):
        return "dlpack"
    raise TypeError(
        f"{name} is a {type(array).__name__}; "
        "pass an array of NumPy, PyTorch, CuPy or JAX, or one that exports DLPack"
    )


def dtype_name(dtype: Any) -> str | None:
    """NumPy's name for a dtype of any library, or None for what is not a dtype."""
    if isinstance(dtype, str):
        return dtype
    if type(dtype).__module__ == "torch":
        return str(dtype).removeprefix("torch.")
    import numpy  # CuPy and JAX use its dtypes too.

    try:
        resolved = numpy.dtype(dtype)
    except (TypeError, ValueError):
        return None
    return str(resolved.name) if resolved.isnative else None
