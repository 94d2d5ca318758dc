"""Checks and times the contenders of a workload."""

import os
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from dataclasses import dataclass

from tqdm import tqdm

from wootz._bench.libraries import Array, Library
from wootz._bench.machine import Machine
from wootz._bench.timers import time_on_cpu
from wootz._bench.workload import Call, Inputs, Prepared, Workload

WOOTZ = "wootz"
InputSet = Mapping[str, Inputs]  # The same memory, as each library's arrays.


@dataclass(frozen=True)
class Contender:
    library: Library
    call: Call

    def __call__(self, inputs: InputSet) -> Array:
        return self.call(*inputs[self.library.name])


@dataclass(frozen=True)
class Result:
    workload: Workload
    seconds: dict[str, float]
    untimed: dict[str, str]  # Why a contender has no time.

    @property
    def failed(self) -> bool:
        return WOOTZ in self.untimed

    @property
    def peers(self) -> list[str]:
        """Fastest first."""
        return sorted(self.seconds.keys() - {WOOTZ}, key=self.seconds.__getitem__)

    @property
    def ratio(self) -> float | None:
        if self.failed or not self.peers:
            return None
        return self.seconds[self.peers[0]] / self.seconds[WOOTZ]


def contenders_of(workload: Workload, machine: Machine) -> dict[str, Contender]:
    # Wootz is checked first, so it cannot pass on a peer's result in recycled memory.
    contenders = {WOOTZ: Contender(machine.libraries[0], workload.wootz_call())}
    for library in machine.libraries:
        for name, call in workload.peers(library).items():
            contenders[name] = Contender(library, call)
    return contenders


def make_input_set(workload: Workload, machine: Machine) -> InputSet:
    inputs = workload.all_inputs(machine.libraries[0], machine.libraries[0].normal)
    return {library.name: tuple(map(library.adopt, inputs)) for library in machine.libraries}


def count_input_sets(workload: Workload, cache_bytes: int) -> int:
    """Enough to exceed twice the cache, within a cap on the calls and the traffic of one pass."""
    return 1 + min(2 * cache_bytes // workload.input_bytes, 127, 2**32 // workload.bytes_held)


def compile_variants(workloads: Sequence[Workload], machine: Machine) -> None:
    """Calls release the GIL, so first calls compile in parallel. `measure` reports any error."""
    library = machine.libraries[0]

    def first_call(workload: Workload) -> None:
        workload.wootz_call()(*workload.all_inputs(library, library.zeros))

    fit_in_memory = machine.memory_bytes // (3 * max(each.bytes_held for each in workloads))
    with ThreadPoolExecutor(max(1, min(os.cpu_count() or 1, fit_in_memory))) as pool:
        calls = as_completed([pool.submit(first_call, each) for each in workloads])
        list(tqdm(calls, "compiling", total=len(workloads), leave=False, disable=None))
    library.free_memory()


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def too_slow_to_time(workload: Workload, machine: Machine) -> dict[str, str]:
    """Tries the peers on a small problem: 16 bits without hardware support can take minutes, and
    so can MLX without an optimised BLAS."""
    is_safe = workload.dtype == "f32" and "mlx" not in contenders_of(workload, machine)
    if machine.device == "gpu" or is_safe or workload.flops < 1e7:
        return {}
    trial = workload.scaled(min(workload.flops / 16, machine.large_flops / 64))
    peers = {name: peer for name, peer in contenders_of(trial, machine).items() if name != WOOTZ}
    if len(peers) < 2 or trial.flops == 0:
        return {}
    inputs = make_input_set(trial, machine)
    seconds: dict[str, float] = {}
    for name, peer in peers.items():
        with suppress(Exception):  # `measure` reports it.
            peer(inputs)
            seconds |= time_on_cpu({name: peer}, [inputs], rounds=1)
    fastest = min(seconds.values(), default=0)
    return {
        name: f"{taken / fastest:.0f} times slower than the best peer on a small trial"
        for name, taken in seconds.items()
        if taken > 5 * fastest and taken * workload.flops / trial.flops > 0.25
    }


def measure(workload: Workload, machine: Machine, skip: Iterable[str] = ()) -> Result:
    machine.libraries[0].free_memory()
    contenders = contenders_of(workload, machine)
    untimed = too_slow_to_time(workload, machine)
    for name in (*skip, *untimed):
        del contenders[name]

    set_count = count_input_sets(workload, machine.cache_bytes)
    input_sets = [make_input_set(workload, machine) for _ in range(set_count)]
    sample = input_sets[0][machine.libraries[0].name], machine.libraries[0]
    wootz_is_right, peer_is_right = workload.checker(*sample), workload.checker_of_peers(*sample)
    for name, contender in contenders.items():
        is_right = wootz_is_right if name == WOOTZ else peer_is_right
        try:
            if not is_right(contender(input_sets[0]), contender.library):
                untimed[name] = "its result differs from float64's"
            elif isinstance(contender.call, Prepared):
                for inputs in input_sets[1:]:
                    contender(inputs)
        except Exception as error:  # One contender's failure need not end a long run.
            untimed[name] = describe(error)

    def time_the_rest() -> dict[str, float]:
        rest = {name: contender for name, contender in contenders.items() if name not in untimed}
        return machine.timer(rest, input_sets) if rest else {}

    with suppress(Exception):
        return Result(workload, time_the_rest(), untimed)
    for name in contenders.keys() - untimed.keys():  # Finds who failed in the timer.
        try:
            machine.timer({name: contenders[name]}, input_sets)
        except Exception as error:
            untimed[name] = describe(error)
    return Result(workload, time_the_rest(), untimed)
