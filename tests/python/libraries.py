"""Moves values between float64 NumPy and the arrays of each library, on each device."""

import ml_dtypes  # noqa: F401  (teaches NumPy the name "bfloat16")
import numpy as np
import pytest
import torch

import wootz


class Producer:
    """An array of a library that Wootz does not know. It records the streams it is asked for."""

    def __init__(self, array):
        self.array = array
        self.streams = []

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        self.streams.append(stream)
        return self.array.__dlpack__(stream=stream, max_version=max_version)


class LegacyProducer(Producer):
    """One from before DLPack 1.0."""

    def __dlpack__(self, stream=None):
        return super().__dlpack__(stream=stream)


LIBRARIES = {
    "cpu": ["numpy", "torch", "jax", "dlpack", "legacy"],
    "cuda": ["cupy", "torch", "jax", "dlpack", "legacy"],
}


def on_each_device(cases):
    """Parameters `(device, *case)`, for each case that `cases(device)` gives."""
    return [
        pytest.param(device, *case, marks=[pytest.mark.gpu] if device == "cuda" else [])
        for device in LIBRARIES
        for case in cases(device)
    ]


each_library = pytest.mark.parametrize(
    ("device", "library"), on_each_device(lambda device: zip(LIBRARIES[device]))
)


def jax_device(device):
    jax = pytest.importorskip("jax")
    try:
        return jax.devices(device)[0]
    except RuntimeError:
        pytest.skip(f"JAX has no {device} back end")


def make(values, dtype="float32", device="cpu", library="torch"):
    """A new row-major array."""
    host = np.array(values, dtype=dtype, order="C")
    if library == "numpy":
        return host
    if library == "cupy":
        return pytest.importorskip("cupy").asarray(host)
    if library == "jax":
        return pytest.importorskip("jax").device_put(host, jax_device(device))
    tensor = torch.tensor(host.astype(np.float64), dtype=getattr(torch, dtype)).to(device)
    return {"torch": lambda x: x, "dlpack": Producer, "legacy": LegacyProducer}[library](tensor)


def read(array):
    """A float64 NumPy copy."""
    if isinstance(array, (wootz.Array, Producer)):
        array = torch.from_dlpack(array)
    if isinstance(array, torch.Tensor):
        return array.detach().cpu().double().numpy()
    return np.array(array.get() if library_of(array) == "cupy" else array).astype(np.float64)


def library_of(array):
    """For a result: "numpy", "torch", "cupy", "jax" or "wootz"."""
    return type(array).__module__.split(".")[0].replace("jaxlib", "jax")


def dtype_of(array):
    return str(array.dtype).removeprefix("torch.")


def device_of(array):
    return {1: "cpu", 2: "cuda"}[array.__dlpack_device__()[0]]
