"""Times calls while another stream's kernel holds some multiprocessors, as NCCL's kernels do.

    python bench/busy_card.py --held 16 square-4096 d128-8k

It prints how many times as long each row of `wootz bench` then takes, for Wootz and its peers.
"""

import argparse
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from statistics import median

import torch

import wootz
from wootz._bench import catalogue
from wootz._bench.machine import open_machine
from wootz._bench.measure import contenders_of, make_input_set
from wootz._bench.timers import gpu_clock

HOLD = wootz.Kernel(
    "hold",
    """__device__ void hold(long long cycles, wootz::tile::Tensor<float, 1>) {
      for (const long long start = clock64(); clock64() - start < cycles;) __nanosleep(1000);
    }""",
    threads=32,
)


@contextmanager
def holding(multiprocessors: int, seconds: float) -> Iterator[None]:
    """Each block takes so much shared memory that no large one fits beside it."""
    stream, card = torch.cuda.Stream(), torch.cuda.get_device_properties()
    HOLD.launch(
        int(seconds * 2e9),
        outputs=[torch.empty(1, device="cuda")],
        blocks=multiprocessors,
        shared_bytes=card.shared_memory_per_block_optin,
        stream=stream,
    )
    time.sleep(0.001)
    yield
    stream.synchronize()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="+", help="of rows of `wootz bench`")
    parser.add_argument("--held", type=int, default=16, help="multiprocessors")
    args = parser.parse_args()
    machine, clock = open_machine("gpu"), gpu_clock()
    count = torch.cuda.get_device_properties().multi_processor_count
    print(f"Losing {args.held} of {count} multiprocessors is {count / (count - args.held):.2f}")
    for workload in catalogue.load(catalogue.BUILT_IN, (), args.names)[0]:
        inputs = make_input_set(workload, machine)
        clock.synchronize()
        for name, contender in contenders_of(workload, machine).items():
            with clock.stream():
                contender(inputs)
                replay = clock.record(partial(contender, inputs))
                alone = median([read() for read in [replay() for _ in range(9)]])
                with holding(args.held, 0.005 + 30 * alone):
                    beside = median([read() for read in [replay() for _ in range(9)]])
            print(f"{workload.name:<24} {name:<16} {alone * 1e6:8.1f} us {beside / alone:6.2f}")


if __name__ == "__main__":
    main()
