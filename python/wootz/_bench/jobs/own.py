"""Jobs from a user's models: a Hugging Face name or folder, or a function in a Python file."""

import runpy
import sys
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers

from wootz._bench import BenchError
from wootz._bench.jobs.inputs import random_inputs
from wootz._bench.jobs.tasks import Generation, Inference, Job, Task, moved
from wootz._bench.measure import describe

NEW_TOKENS = 16


def is_python(source: str) -> bool:
    return source.endswith(".py") or ".py:" in source


def from_function(source: str, device: str, dtype: torch.dtype | None) -> Job:
    """Without `dtype`, the model keeps its types."""
    file, _, name = source.rpartition(":")
    if not file.endswith(".py") or not name.isidentifier():
        raise BenchError(f"{source} names no function; write FILE.py:FUNCTION")
    if not Path(file).is_file():
        raise BenchError(f"there is no file {file}")
    sys.path.insert(0, str(Path(file).resolve().parent))  # As `python FILE` does, for its imports.
    try:
        function = runpy.run_path(file).get(name)
    except (Exception, SystemExit) as error:
        raise BenchError(f"running {file} raised {describe(error)}") from error
    if not callable(function):
        raise BenchError(f"{file} has no function {name}")

    def build() -> Task:
        try:
            returned = function()
        except (Exception, SystemExit) as error:
            raise BenchError(f"{source} raised {describe(error)}") from error
        match returned:
            case torch.nn.Module() as model, torch.Tensor() as tensor:
                inputs: Any = (tensor,)
            case torch.nn.Module() as model, Mapping() as keywords:
                inputs = dict(keywords)
            case torch.nn.Module() as model, [*arguments]:
                inputs = arguments
            case _:
                raise BenchError(
                    f"{source} must return a torch.nn.Module and its inputs (a tensor, a tuple or "
                    f"a dict), and returned {type_names(returned)}"
                )
        return Inference(model.to(device=device, dtype=dtype).eval(), moved(inputs, device, dtype))

    return Job(source, "its own weights", build)


def type_names(value: object) -> str:
    parts = value if isinstance(value, tuple) and value else (value,)
    return ", ".join(type(part).__name__ for part in parts)


def from_hub(source: str, device: str, dtype: torch.dtype, scaled: bool) -> Job:
    try:
        config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
    except Exception as error:  # Its type varies with the field that is wrong, and the version.
        raise BenchError(
            f"{source!r} is neither a folder with a usable config.json nor a model that the hub "
            f"gives: {error}"
        ) from error
    saved_class = (config.architectures or [""])[0]
    model_class = getattr(transformers, saved_class, transformers.AutoModel)
    build = partial(load_pretrained, model_class, source, device, dtype, scaled)
    return Job(source, f"pretrained {config.model_type}", build)


def load_pretrained(
    model_class: Any, source: str, device: str, dtype: torch.dtype, scaled: bool
) -> Task:
    try:
        model = model_class.from_pretrained(source, dtype=dtype, trust_remote_code=False)
    except Exception as error:
        raise BenchError(f"cannot load the weights of {source}: {describe(error)}") from error
    model.to(device).eval()
    if model.main_input_name == "input_ids" and model.can_generate():
        prompts = random_inputs(model, *((1, 64) if scaled else (4, 512)), spare=NEW_TOKENS)
        return Generation(model, {"input_ids": prompts["input_ids"]}, NEW_TOKENS)
    return Inference(model, random_inputs(model, *((2, 128) if scaled else (32, 512))))
