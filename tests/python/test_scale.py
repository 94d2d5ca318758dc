"""Arrays past 2^31 elements, and jobs of ten times the size."""

import ctypes
import fcntl
import mmap
import os
import re
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pytest
import torch
from threadpoolctl import threadpool_limits

import jobs
import wootz
from jobs import TOKENS, Source, assert_all_alike, each_job


@pytest.fixture
def much_memory(device, tmp_path_factory):
    """A context in which a test may take 10 GB. The workers that share a GPU take turns."""

    @contextmanager
    def turn():
        with open(tmp_path_factory.getbasetemp().parent / f"much-{device}-memory", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            try:
                yield
            finally:
                torch.cuda.empty_cache()

    return turn


class FarApart:
    """Stretches one axis of each array over `span` bytes."""

    CELL = 2**20  # Each array has the same bytes of any cell that it uses.

    def __init__(self, device, span):
        self.span, self.used, size = span, 0, span + 300 * self.CELL
        if device == "cpu":  # Only the pages that are touched take memory.
            pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
            pages.madvise(mmap.MADV_NOHUGEPAGE)
            self.bytes = torch.frombuffer(pages, dtype=torch.uint8)
        else:
            self.bytes = torch.empty(size, dtype=torch.uint8, device=device)

    def copy_of(self, x, choose):
        axes = [axis for axis in range(x.dim() - 1) if x.shape[axis] > 1]
        if not axes:
            return x
        moved = x.movedim(axis := choose(axes), 0).contiguous()
        step = -(-self.span // self.CELL // (len(moved) - 1)) * self.CELL
        strides = step // x.itemsize, *moved.stride()[1:]
        far = self.bytes.view(x.dtype).as_strided(moved.shape, strides, self.used // x.itemsize)
        self.used += -(-moved[0].nbytes // 256) * 256
        assert self.used <= self.CELL
        return far.copy_(moved).movedim(0, axis)


@each_job
def test_offsets_past_2_to_the_31(device, much_memory, make_job):
    job = make_job(Source(device), TOKENS)
    d_out = job.new_d_out()
    expected, results = job.both_passes(job.arrays, d_out), job.forward(job.arrays)
    job.assert_right(expected, d_out)

    def check(span):
        memory = FarApart(device, span)
        for first_axis_or_rows in min, max:
            memory.used = 0
            spread = partial(memory.copy_of, choose=first_axis_or_rows)
            arrays = {name: spread(x) for name, x in job.arrays.items()}
            outs = tuple(spread(torch.zeros_like(x)) for x in results)
            job.forward(arrays, out=outs if len(outs) > 1 else outs[0])
            assert_all_alike(outs, results)
            assert_all_alike(job.both_passes(arrays, spread(d_out)), expected)

    check(FarApart.CELL)  # Compiles the kernels while no other worker waits.
    with much_memory():
        check(2**33)  # 2^31 of the widest floats.


# Each gives a call, and the operands whose first axis it maps over.


def encoding(new):
    return wootz.quantize, [new.floats(1, 256, 1024)]


def encoding_fp8(new):
    return wootz.quantize_fp8, [new.floats(1, 256, 1024)]


def decoding(new):
    return wootz.dequantize, wootz.quantize(new.floats(1, 256, 1024))


def quantized_rows(new):
    weights = wootz.quantize(new.floats(4096, 64))
    return lambda x: wootz.quantized_matmul(x, *weights), [new.floats(1, 64, 64)]


def gathered_quantized_rows(new):
    weights, ids = wootz.quantize(new.floats(4, 4096, 64)), new.integers(0, 4, 1, 2)
    return lambda x, ids: wootz.gather_qmm(x, *weights, None, ids), [new.floats(1, 1, 32, 64), ids]


def scaled_rows(new):
    w, scales = wootz.quantize_fp8(new.floats(4096, 128), (128, 128))
    operands = wootz.quantize_fp8(new.floats(1, 64, 128))
    return lambda x, x_scales: wootz.scaled_mm(x, w.T, x_scales, scales.T), operands


def gradient_of_keys(new):
    def call(q, k, v):
        result = wootz.scaled_dot_product_attention(q, k := k.detach().requires_grad_(), v)
        return torch.autograd.grad(result, k, q)

    return call, [new.floats(1, 2, length, 64) for length in (4, 2048, 2048)]


def gradient_of_images(new):
    weight = new.floats(8, 2, 2, 64)

    def call(image, d_out):
        result = wootz.conv2d(image := image.detach().requires_grad_(), weight, stride=2)
        return torch.autograd.grad(result, image, d_out)

    return call, [new.floats(1, 64, 64, 64), new.floats(1, 32, 32, 8)]


@pytest.mark.parametrize(
    "make_call",
    [
        encoding,
        encoding_fp8,
        decoding,
        quantized_rows,
        gathered_quantized_rows,
        scaled_rows,
        gradient_of_keys,
        gradient_of_images,
    ],
)
def test_a_batch_past_2_to_the_31_elements(device, much_memory, make_call):
    """An entry has 2^18. The CPU takes only a few, unless WOOTZ_TEST_HUGE is set."""
    call, operands = make_call(Source(device))
    count = 2**13 + 3 if device == "cuda" or os.environ.get("WOOTZ_TEST_HUGE") else 3

    def extremes(count):
        results = call(*(x.expand(count, *x.shape[1:]) for x in operands))
        for x in results if isinstance(results, tuple) else [results]:
            x = x if x.dtype in (torch.bfloat16, torch.float32) else x.view(torch.uint8)
            yield from (x.amin(0), x.amax(0))

    expected = list(extremes(1))
    with much_memory():
        found = list(extremes(count))
    assert_all_alike(found, expected)


def memory_for(device, call):
    """How far it raises the peak."""
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        call()
        return torch.cuda.max_memory_allocated() - before

    def peak():
        return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])

    ctypes.CDLL(None).malloc_trim(0)  # Memory that was freed would hide new use.
    Path("/proc/self/clear_refs").write_text("5")  # Lowers the peak to the present use.
    before = peak()
    call()
    return peak() - before


def seconds_for(device, call):
    clock = time.thread_time if device == "cpu" else time.perf_counter
    start = clock()
    call()[-1].cpu()
    return clock() - start


@each_job
def test_time_and_memory_grow_as_the_job_does(device, make_job):
    def measure(tokens):
        job = make_job(Source(device), tokens)
        memory = memory_for(device, lambda: job.both_passes(job.arrays, job.new_d_out()))
        call = partial(job.both_passes, job.arrays, job.new_d_out())
        return memory, min(seconds_for(device, call) for _ in range(2))

    tokens = TOKENS if device == "cpu" else 10 * TOKENS
    with threadpool_limits(1):  # So that one thread's clock sees all the work.
        (memory, seconds), (more_memory, more_seconds) = measure(tokens), measure(10 * tokens)
    print(f"{memory >> 10} to {more_memory >> 10} KiB, {seconds:.5f} to {more_seconds:.5f} s")
    # The constant is for scratch that only a larger job's plan takes.
    assert more_memory <= 12 * memory + 2**25 * (1 if device == "cpu" else 4)
    if device == "cpu" or "PYTEST_XDIST_WORKER" not in os.environ:  # Workers share the GPU.
        work = 100 if make_job in (jobs.attention, jobs.attention_with_dropout) else 10
        assert more_seconds <= 3 * work * seconds + 0.02
