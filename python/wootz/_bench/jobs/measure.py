"""Checks and times one job, stock and under `wootz.torch.enable()`."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from statistics import median
from typing import Any

import torch

import wootz.torch
from wootz._bench import DTYPES, BenchError
from wootz._bench.jobs.agreement import compare
from wootz._bench.jobs.tasks import Job, Step, Task
from wootz._bench.measure import WOOTZ, describe
from wootz._bench.timers import turns
from wootz._torch.quantized.layers import is_experts

STOCK = "stock"
CONTENDERS = STOCK, WOOTZ
ROUNDS = 6
TURN_SECONDS = 0.15
ENOUGH_SECONDS = 10  # After these, a contender skips its turns.


@dataclass
class Outcome:
    """Filled in as the job goes on, so that one that fails still shows how far it came."""

    name: str
    description: str
    dtype: str = ""
    difference: float | None = None
    seconds: dict[str, float] = field(default_factory=dict)
    peak_bytes: dict[str, int] = field(default_factory=dict)
    share_on_wootz: float | None = None
    report: str = ""
    failure: str | None = None
    is_bad_input: bool = False

    @property
    def ratio(self) -> float | None:
        return self.seconds[STOCK] / self.seconds[WOOTZ] if self.seconds else None


class ContenderError(Exception):
    """Says which contender failed, and how."""


@contextmanager
def experts_on_wootz(model: Any) -> Iterator[None]:
    """`enable()` sees only their products, and not the whole layer."""
    configs = {id(x.config): x.config for x in model.modules() if is_experts(x)}.values()
    before = [config._experts_implementation for config in configs]
    for config in configs:
        config._experts_implementation = "wootz"
    try:
        yield
    finally:
        for config, name in zip(configs, before, strict=True):
            config._experts_implementation = name


@contextmanager
def running_on(contender: str, task: Task) -> Iterator[None]:
    try:
        with ExitStack() as settings:
            if contender == WOOTZ:
                settings.enter_context(wootz.torch.enable())
                settings.enter_context(experts_on_wootz(task.model))
            yield
    except Exception as error:
        raise ContenderError(f"{contender} raised {describe(error)}") from error


def measure(job: Job, device: str) -> Outcome:
    outcome = Outcome(job.name, job.model)
    precision = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("high" if job.allows_tf32 else "highest")
    try:
        torch.manual_seed(0)
        task = job.build()
        outcome.description += f", {task.description}"
        outcome.dtype = "tf32" if job.allows_tf32 else short_name(task.dtype)
        steps = check(task, outcome)
        if not outcome.failure:
            observe(task, outcome, device)
            outcome.seconds = median_seconds(task, steps, device)
    except (BenchError, ContenderError) as error:
        outcome.failure, outcome.is_bad_input = str(error), isinstance(error, BenchError)
    except Exception as error:  # One job's failure need not end the run.
        outcome.failure = describe(error)
    finally:
        torch.set_float32_matmul_precision(precision)
    return outcome


def short_name(dtype: torch.dtype) -> str:
    name = str(dtype).removeprefix("torch.")
    return next((short for short, long in DTYPES.items() if long == name), name)


def tasks_of(task: Task) -> dict[str, Task]:
    return {STOCK: task, WOOTZ: task.on_wootz or task}


def check(task: Task, outcome: Outcome) -> dict[str, Step]:
    """Returns the steps that were checked."""
    steps, results = {}, {}
    for contender, own in tasks_of(task).items():
        with running_on(contender, own):
            steps[contender] = own.prepare()
            torch.manual_seed(0)  # For a model that draws numbers.
            results[contender] = own.results(steps[contender])
    outcome.difference, outcome.failure = compare(
        task, results[WOOTZ], results[STOCK], outcome.dtype
    )
    return steps


def observe(task: Task, outcome: Outcome, device: str) -> None:
    """The memory and the calls of one warm step. A graph's replay would show neither."""
    tasks = tasks_of(task)
    for contender, own in tasks.items():
        with running_on(contender, own):
            own.step()
            wootz.torch.report(clear=True)
            if device == "cuda":
                torch.cuda.reset_peak_memory_stats()
            own.step()
            if device == "cuda":
                idle = sum(each.held_bytes for each in tasks.values() if each is not own)
                outcome.peak_bytes[contender] = torch.cuda.max_memory_allocated() - idle
    report = wootz.torch.report(clear=True)
    outcome.report = str(report)
    on_wootz = sum(row.calls for row in report.rows if row.reason is None)
    outcome.share_on_wootz = on_wootz / max(1, sum(row.calls for row in report.rows))


def median_seconds(task: Task, steps: dict[str, Step], device: str) -> dict[str, float]:
    synchronize = torch.get_device_module(device).synchronize
    samples: dict[str, list[float]] = {contender: [] for contender in steps}
    for contender in turns(steps, ROUNDS):
        if sum(samples[contender]) > ENOUGH_SECONDS:
            continue
        with running_on(contender, tasks_of(task)[contender]):
            synchronize()
            spent = 0.0
            while spent <= TURN_SECONDS:
                start = time.perf_counter()
                steps[contender]()
                synchronize()
                samples[contender].append(time.perf_counter() - start)
                spent += samples[contender][-1]
    return {contender: median(seconds) for contender, seconds in samples.items()}
