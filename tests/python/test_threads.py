"""Threads and forked children."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest
import torch
from numpy.testing import assert_array_equal

import wootz
from harness import small_integers
from libraries import make, read


@pytest.mark.parametrize("k", [64, 8192])
def test_several_threads_at_once(device, k):
    start = threading.Barrier(4)

    def work(seed):
        a, b = small_integers(64, k, seed=seed), small_integers(k, 72, seed=seed)
        start.wait()
        with torch.cuda.stream(torch.cuda.Stream()) if device == "cuda" else nullcontext():
            operands = make(a, "bfloat16", device), make(b, "bfloat16", device)
            results = [wootz.matmul(*operands, out_dtype="float32") for _ in range(10)]
            return a @ b, [read(result) for result in results]

    with ThreadPoolExecutor(4) as pool:
        for expected, results in pool.map(work, range(4)):
            assert_array_equal(results, [expected] * 10)


def test_the_gil_is_released():
    a, out = (
        make(small_integers(512, 512), library="numpy"),
        make([[0] * 512] * 512, library="numpy"),
    )
    wootz.matmul(a, a, out=out)  # Loading an adapter would release it too.
    may_run, ran = threading.Event(), threading.Event()
    thread = threading.Thread(target=lambda: may_run.wait() and ran.set())
    interval = sys.getswitchinterval()
    thread.start()
    sys.setswitchinterval(1000)  # The other thread runs only if this one lets go.
    try:
        may_run.set()
        for _ in range(200):
            if not ran.is_set():
                wootz.matmul(a, a, out=out)
        assert ran.is_set()
    finally:
        sys.setswitchinterval(interval)
        thread.join()


def run_forked(before, in_child):
    script = f"""
import os, signal, sys, wootz
{before}
if os.fork() == 0:
    signal.alarm(60)
    exec({in_child!r})
    os._exit(0)
sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    subprocess.run([sys.executable, "-W", "ignore", "-c", script], check=True)


def test_cpu_calls_work_in_a_forked_child():
    check = "assert (wootz.matmul(a, a) == 384).all()"
    run_forked(f"import numpy; a = numpy.ones((384, 384), 'f'); {check}", check)


@pytest.mark.gpu
def test_gpu_calls_raise_in_a_forked_child():
    before = """
import torch
a = torch.ones(8, 8, device="cuda")
out = wootz.matmul(a, a)
"""
    in_child = """
try:
    wootz.matmul(a, a, out=out)
except RuntimeError as error:
    assert "fork" in str(error), error
else:
    os._exit(1)
"""
    run_forked(before, in_child)
