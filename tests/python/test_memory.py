"""Running out of memory, and not leaking it."""

import ctypes
import gc
import re
import resource
import sys
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_limits

import wootz
from beneath import on_wootz
from families import FAMILIES, call_of, conv, each_family, fused, transposed_conv
from harness import in_new_process, small_integers
from libraries import LIBRARIES, make, on_each_device, read
from wootz._arrays import streams

A = small_integers(8, 8)


def asks_for_huge_pages(tensor):
    middle = tensor.data_ptr() + tensor.nbytes // 2
    smaps = Path("/proc/self/smaps").read_text()
    maps = re.findall(r"^(\w+)-(\w+) .*?^VmFlags:(.*?)$", smaps, re.MULTILINE | re.DOTALL)
    (flags,) = (flags for begin, end, flags in maps if int(begin, 16) <= middle < int(end, 16))
    return "hg" in flags.split()


def which_results_ask_for_huge_pages():
    a = torch.ones(4096, 1)
    given, new = wootz.matmul(a, a.T, out=torch.empty(4096, 4096)), wootz.matmul(a, a.T)
    with on_wootz():
        return [asks_for_huge_pages(x) for x in (given, new, a @ a.T)]


@pytest.mark.skipif(
    not Path("/sys/kernel/mm/transparent_hugepage/khugepaged").exists(), reason="no huge pages"
)
def test_large_new_results_on_the_cpu_ask_for_huge_pages():
    assert in_new_process(which_results_ask_for_huge_pages) == [False, True, True]


@pytest.mark.parametrize(
    ("device", "library"), on_each_device(lambda device: zip(LIBRARIES[device][:4]))
)
def test_a_result_that_cannot_fit_is_an_error_and_the_next_call_works(device, library):
    a = make(A, "bfloat16", device, library)
    ids = torch.zeros((), dtype=torch.int32, device=device).expand(2**43)
    with pytest.raises((MemoryError, RuntimeError), match=r"(?i)memory|alloc"):
        wootz.gather_mm(a, a, rhs_indices=ids)  # A pebibyte.
    assert_array_equal(read(wootz.matmul(a, a)), A @ A)


@contextmanager
def no_more_host_memory():
    limits = resource.getrlimit(resource.RLIMIT_AS)
    with open("/proc/self/statm") as sizes:
        used = int(sizes.read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + 2**20, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)


def run_out_of_host_scratch(expected):
    """Scratch is kept between calls, so only a new process has to ask for it."""
    calls = [call_of(family, "cpu") for family in FAMILIES]
    outs = [torch.full_like(result, 7) for result in expected]
    wootz.matmul(make(A), make(A))  # Loads the adapter.
    refused = []
    for call, out in zip(calls, outs, strict=True):
        try:
            with no_more_host_memory():
                call(out=out)
        except MemoryError:
            refused.append(out.clone())
    return refused, [call(out=out) for call, out in zip(calls, outs, strict=True)]


def test_without_host_memory_for_scratch_nothing_is_written_and_the_next_call_works():
    expected = [call_of(family, "cpu")() for family in FAMILIES]
    # libgomp ends the process if it cannot start a thread, and malloc would keep large blocks.
    environment = {"OMP_NUM_THREADS": "1", "MALLOC_MMAP_THRESHOLD_": "131072"}
    refused, results = in_new_process(run_out_of_host_scratch, expected, **environment)
    assert refused
    assert all((out == 7).all() for out in refused)
    torch.testing.assert_close(results, expected, atol=0.02, rtol=0.02)


@pytest.mark.gpu
@pytest.mark.parametrize("family", [x for x in FAMILIES if x not in (fused, conv, transposed_conv)])
def test_without_device_memory_for_scratch_nothing_is_written_and_the_next_call_works(family):
    call = call_of(family, "cuda")
    expected = call()
    out = torch.full_like(expected, 7)
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    stream = torch.cuda.Stream(priority=-1)  # No other test has left blocks in its pool.
    torch.cuda.set_per_process_memory_fraction(1e-9)
    try:
        with pytest.raises(torch.cuda.OutOfMemoryError):
            call(out=out, stream=stream)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    stream.synchronize()
    assert (out == 7).all()
    call(out=out, stream=stream)
    stream.synchronize()
    assert torch.equal(out, expected)


class Rationed(torch.Tensor):
    """A call asks its first operand for scratch, and this one has only so many blocks."""

    blocks = 0

    def new_empty(self, *shape, **options):
        self.blocks -= 1
        if self.blocks < 0:
            raise MemoryError
        return self.as_subclass(torch.Tensor).new_empty(*shape, **options)


@pytest.mark.gpu
def test_a_convolution_that_is_refused_any_block_of_scratch_writes_nothing():
    image = torch.randn(2, 36, 64, 64, device="cuda").bfloat16().movedim(1, -1)
    weight = torch.randn(32, 36, 3, 3, device="cuda").bfloat16().movedim(1, -1)
    rationed, refusals = image.as_subclass(Rationed), 0
    for call in [
        partial(wootz.conv2d, weight=weight),
        partial(wootz.conv_transpose2d, weight=weight, stride=2),
        partial(wootz.conv_general, weight=weight.float(), stride=2, input_dilation=3),
    ]:
        expected = call(image)
        out = torch.full_like(expected, 7)
        for rationed.blocks in range(100):
            with suppress(MemoryError):
                call(rationed, out=out)
                break
            refusals += 1
            assert (out == 7).all()
        assert out.equal(expected)
    assert refusals


def spread_one_pixel(device):
    """Whether the result is right, and how far the peak of the device's memory rose."""

    def peak():
        if device == "cuda":
            return torch.cuda.max_memory_allocated()
        with open("/proc/self/status") as status:
            return 1024 * int(re.search(r"VmHWM:\s*(\d+)", status.read())[1])

    pixel = torch.full((1, 1, 1, 1), 2.0, device=device)
    weight = torch.randn(1, 1024, 1024, 1, device=device)
    wootz.conv2d(pixel, pixel)  # Loads the adapter.
    before = peak()
    result = wootz.conv_transpose2d(pixel, weight, stride=1024)
    growth = peak() - before
    return torch.allclose(result, 2 * weight), growth


def test_a_large_stride_takes_memory_near_that_of_the_result(device):
    is_right, growth = in_new_process(spread_one_pixel, device)
    assert is_right
    assert growth <= 32 * 2**20  # The result has 4 MiB.


class MallocInfo(ctypes.Structure):
    _fields_ = [("sizes", ctypes.c_size_t * 10)]


def malloc_bytes():
    """In use. The resident size would hide a leak behind what earlier tests have freed."""
    mallinfo2 = getattr(ctypes.CDLL(None), "mallinfo2", None) or pytest.skip("needs glibc 2.33")
    mallinfo2.restype = MallocInfo
    sizes = mallinfo2().sizes
    return sizes[4] + sizes[7]  # Mapped, and in the heaps.


def assert_no_growth(call, count):
    """Compares the peaks of two runs of `call(i)`, since a full cache of plans starts again."""

    def use_of(numbers):
        peak = 0
        for i in numbers:
            call(i)
            if i % 200 == 199:
                streams._holder.submit(int).result()  # Until the held arrays are let go.
                peak = max(peak, malloc_bytes())
        gc.collect()
        on_gpu = (torch.cuda.memory_allocated(), torch.cuda.memory_reserved())
        return np.array([peak, sys.getallocatedblocks(), *on_gpu])

    with threadpool_limits(1):  # Threads that wait for a busy core would take minutes.
        first = use_of(range(count // 2))
        growth = use_of(range(count // 2, count)) - first
    assert (growth <= [2**19, count // 10, 0, 0]).all(), growth


class PaddedZeros:
    """Operands whose rows are `padding` elements apart, and so need a plan of their own."""

    def __init__(self, device):
        self.padding = 0
        self.zeros = torch.zeros(2**25, dtype=torch.bfloat16, device=device)
        self.booleans = cache(lambda *shape: torch.ones(shape, dtype=torch.bool, device=device))
        self.integers = cache(
            lambda _, *shape: torch.zeros(shape, dtype=torch.int32, device=device)
        )

    def floats(self, *shape):
        strides = [shape[-1] + self.padding, 1]
        for extent in shape[-2:0:-1]:
            strides.insert(0, extent * strides[0])
        return self.zeros.as_strided(shape, strides[-len(shape) :])


@each_family
def test_calls_of_ever_new_shapes_and_strides_take_no_more_memory(device, family):
    new = PaddedZeros(device)

    def call(i):
        new.padding = 8 * (1 + i // 4)
        family(new, 8 * (1 + i % 4))()

    assert_no_growth(call, 12_000)  # Over a hundred thousand for all families.


@pytest.mark.parametrize(
    ("device", "library"), on_each_device(lambda device: zip([LIBRARIES[device][0], "dlpack"]))
)
def test_other_libraries_and_refused_calls_take_no_more_memory(device, library):
    a, b, out = (make(A, "bfloat16", device, library) for _ in range(3))

    def call(i):
        # On a GPU, freeing a plain array waits for the work of every process.
        wootz.matmul(a, b, out=out if (device, library) == ("cuda", "dlpack") else None)
        with suppress(ValueError):
            wootz.matmul(a, b, out=a)
        for array in (a, b, out):
            getattr(array, "streams", []).clear()

    assert_no_growth(call, 6_000)
