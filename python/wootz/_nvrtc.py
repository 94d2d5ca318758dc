"""Tells the library where NVIDIA's wheels keep the run-time compiler."""

import os
from importlib.util import find_spec

from wootz import _core

_FOLDERS = ("cu13/lib", "cuda_nvrtc/lib")  # CUDA 13 and CUDA 12


def register_wheel_directories() -> None:
    """Only looks at the file system: nothing is imported or loaded."""
    spec = find_spec("nvidia")
    for root in (spec and spec.submodule_search_locations) or ():
        for folder in _FOLDERS:
            directory = os.path.join(root, folder)
            if os.path.isdir(directory):
                _core.add_nvrtc_directory(os.fsencode(directory))
