"""Times prefill and decoding of transformers models, with Wootz and with stock PyTorch.

The models have the layer sizes of Llama 3 8B and Qwen3 30B-A3B, few layers, and random bfloat16
weights. A row shows the fastest stock setting, and the largest relative error of the logits.
Decoding uses a static cache in a CUDA graph, and the default cache otherwise. The exit status is 1
if a row fails or its logits differ.
"""

import argparse
import copy
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import product
from statistics import median
from typing import Any

import torch
import transformers
from torch import Tensor
from transformers.integrations.sdpa_attention import sdpa_attention_forward

import wootz.torch

Step = Callable[[], Tensor]  # Returns logits, and leaves the cache as it found it.

MUST = {"eager": 0.9, "graph": 1.0}
MAX_ERROR = 0.05  # Of the logits' norm. Rounding to bfloat16 gives about 0.01 over a few layers.
ROUNDS = 7

# While a graph is captured, some versions of "sdpa" get a mask array, and so lose the flash kernel.
# A name without a mask function gets none, which is right for a prompt without padding.
transformers.AttentionInterface.register("sdpa_unmasked", sdpa_attention_forward)


@dataclass(frozen=True)
class Case:
    model: str
    mode: str
    batch: int
    tokens: int  # New ones in each sequence.
    cached: int

    def __str__(self) -> str:
        phase = f"decode {self.batch} x 1" if self.cached else f"prefill 1 x {self.tokens}"
        return f"{self.model:<10} {phase:<17} {self.mode:<6}"


def configs(layers: int, tiny: bool) -> dict[str, Any]:
    def size(real: int) -> int:
        return real // 32 if tiny else real

    common = {"num_hidden_layers": layers, "num_attention_heads": 32, "head_dim": size(128)}
    return {
        "llama": transformers.LlamaConfig(
            vocab_size=size(128256),
            bos_token_id=0,
            eos_token_id=0,
            hidden_size=size(4096),
            intermediate_size=size(14336),
            num_key_value_heads=8,
            **common,
        ),
        "qwen3-moe": transformers.Qwen3MoeConfig(
            vocab_size=size(151936),
            hidden_size=size(2048),
            moe_intermediate_size=size(768),
            num_key_value_heads=4,
            num_experts=16 if tiny else 128,
            num_experts_per_tok=8,
            norm_topk_prob=True,
            **common,
        ),
    }


def twin(model: Any, attention: str, experts: str | None) -> Any:
    """The model with other settings, and the same weights."""
    other = copy.deepcopy(model, {id(weight): weight for weight in model.parameters()})
    other.set_attn_implementation(attention)
    if experts is not None:
        other.set_experts_implementation(experts)
    return other


def contenders(model: Any, case: Case) -> dict[str, Any]:
    has_experts = hasattr(model.config, "num_experts")
    attention = "sdpa" if case.cached else "sdpa_unmasked"
    if not has_experts:
        stock = {"sdpa": twin(model, attention, None)}
    else:  # batched_mm copies an expert for each token, so it is only for decoding.
        names = ["grouped_mm", "batched_mm"] if case.cached else ["grouped_mm"]
        stock = {name: twin(model, attention, name) for name in names}
    ours = wootz.torch.accelerate(twin(model, "wootz", "wootz" if has_experts else None))
    return {"wootz": ours, **stock}


def make_step(model: Any, case: Case) -> Step:
    """Every model gets the same tokens and the same cached values."""
    config, device = model.config, model.device
    random = {"generator": torch.Generator(device).manual_seed(0), "device": device}
    ids = torch.randint(config.vocab_size, (case.batch, case.tokens), **random)
    if not case.cached:
        return torch.no_grad()(lambda: model(ids, use_cache=True, logits_to_keep=1).logits)

    if case.mode == "graph":
        cache = transformers.StaticCache(config=config, max_cache_len=case.cached + 64)
    else:
        cache = transformers.DynamicCache(config=config)
    shape = case.batch, config.num_key_value_heads, case.cached, config.head_dim
    for layer in range(config.num_hidden_layers):
        cache.update(*torch.randn(2, *shape, dtype=model.dtype, **random), layer)

    @torch.no_grad()
    def decode() -> Tensor:
        logits = model(ids, past_key_values=cache, use_cache=True).logits
        if case.mode == "graph":
            for layer in cache.layers:
                layer.cumulative_length.sub_(1)
        else:
            cache.crop(-1)
        return logits

    return decode


@contextmanager
def routed_as_in(choices: dict[str, Any], model: Any) -> Iterator[None]:
    """Routers repeat the choices of the first model, since rounding would flip the close ones."""
    with ExitStack() as hooks:
        for name, module in model.named_modules():
            if type(module).__name__.endswith("Router"):
                hooks.enter_context(
                    module.register_forward_hook(
                        lambda _, inputs, output, name=name: choices.setdefault(name, output)
                    )
                )
        yield


def error(logits: Tensor, expected: Tensor) -> float:
    ratio = (logits.float() - expected.float()).norm() / expected.float().norm()
    return ratio.nan_to_num(torch.inf).item()


def captured(step: Step) -> Step:
    # A capture that fails can spoil the later ones, so a wait for the GPU is looked for first.
    torch.cuda.set_sync_debug_mode("error")
    try:
        step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        logits = step()

    def replay(owner_of_inputs: Step = step) -> Tensor:
        graph.replay()
        return logits

    return replay


def seconds_per_step(steps: dict[str, Step], device: torch.device, sample: float) -> dict[str, Any]:
    """Medians over rounds in which the contenders take turns of about `sample` seconds."""
    synchronize = torch.cuda.synchronize if device.type == "cuda" else lambda: None

    def timed(step: Step, count: int) -> float:
        synchronize()
        start = time.perf_counter()
        for _ in range(count):
            step()
        synchronize()
        return (time.perf_counter() - start) / count

    counts = {name: 1 + int(sample / timed(step, 1)) for name, step in steps.items()}
    samples: dict[str, list[float]] = {name: [] for name in steps}
    for index in range(ROUNDS if sample else 1):
        for name in list(steps)[:: -1 if index % 2 else 1]:
            samples[name].append(timed(steps[name], counts[name]))
    return {name: median(seconds) for name, seconds in samples.items()}


def measure(model: Any, case: Case, sample: float) -> tuple[str, bool]:
    """The rest of the case's row, and whether the logits agree."""
    steps, logits, errors, notes = {}, {}, [], ""
    choices: dict[str, Any] = {}
    for name, contender in contenders(model, case).items():
        try:
            step = make_step(contender, case)
            with routed_as_in(choices, contender):
                logits[name] = step()
            if case.mode == "graph" and model.device.type == "cuda":
                expected, step = step(), captured(step)
                step()  # The second replay shows whether the first left anything behind.
                errors.append(error(step(), expected))
            steps[name] = step
        except Exception as failure:
            if name == "wootz":
                raise
            notes += f"  ({name} failed: {describe(failure)})"
    if len(steps) == 1:
        raise RuntimeError(f"no stock setting ran{notes}")
    worst = max(errors + [error(logits["wootz"], logits[name]) for name in steps])
    seconds = seconds_per_step(steps, model.device, sample)
    ours = seconds.pop("wootz")
    best = min(seconds, key=seconds.__getitem__)
    ratio, must = seconds[best] / ours, MUST[case.mode]
    verdict = "DIFFER" if worst > MAX_ERROR else "ok" if ratio >= must else "slow"
    times = f"{ours * 1e3:8.3f} {seconds[best] * 1e3:8.3f}  {best:<10}"
    return f"{times} {ratio:5.2f} {must:4.1f} {worst:6.4f}  {verdict}{notes}", worst <= MAX_ERROR


def describe(failure: Exception) -> str:
    return f"{type(failure).__name__}: {' '.join(str(failure).split())[:300]}"


def compile_kernels(models: dict[str, Any], cases: list[Case]) -> None:
    """Runs Wootz's first calls side by side. One that fails will fail again in its row."""
    with ThreadPoolExecutor(len(cases)) as pool:
        for case in cases:
            ours = contenders(models[case.model], case)["wootz"]
            pool.submit(lambda ours=ours, case=case: make_step(ours, case)())


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=4)
    parser.add_argument("--tiny", action="store_true", help="small sizes on the CPU, no graphs")
    options = parser.parse_args(arguments)
    if not options.tiny and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU; --tiny tries this script on the CPU")

    torch.manual_seed(0)
    with torch.device("cpu" if options.tiny else "cuda"):
        models = {
            name: transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
            for name, config in configs(options.layers, options.tiny).items()
        }
    prompt, context = (16, 8) if options.tiny else (2048, 1024)
    shapes = [(1, prompt, 0), (1, 1, context), (32, 1, context)]
    cases = [Case(name, mode, *shape) for mode, name, shape in product(MUST, models, shapes)]
    if not options.tiny:
        compile_kernels(models, cases)

    print(
        f"{'CPU' if options.tiny else torch.cuda.get_device_name()}, PyTorch {torch.__version__}, "
        f"transformers {transformers.__version__}, {options.layers} layers, {context} cached tokens"
    )
    print(f"{'model':<10} {'step':<17} mode   wootz ms stock ms  setting    ratio must  error")
    all_agree = True
    for case in cases:
        try:
            row, agrees = measure(models[case.model], case, 0 if options.tiny else 0.025)
        except Exception as failure:
            row, agrees = f"FAILED {describe(failure)}", False
        print(case, row, flush=True)
        all_agree &= agrees
    return 0 if all_agree else 1


if __name__ == "__main__":
    sys.exit(main())
