"""Both passes on several streams or threads at once, and in CUDA graphs."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from jobs import TOKENS, Source, assert_all_alike, each_job
from test_streams import stall
from test_threads import own_stream


@each_job
def test_several_streams_at_once(device, make_job):
    """Each has its own values, which arrive late. Work on another stream would read zeros."""
    jobs = [make_job(Source(device, seed), TOKENS) for seed in range(3)]
    d_out, start = jobs[0].new_d_out(), threading.Barrier(len(jobs), timeout=120)
    jobs[0].both_passes(jobs[0].arrays, d_out)  # Loads the kernels.
    late = [{name: torch.zeros_like(x) for name, x in job.arrays.items()} for job in jobs]
    if device == "cuda":
        torch.cuda.synchronize()

    def work(job, arrays):
        with own_stream(device):
            start.wait()
            if device == "cuda":
                stall(5 * 10**7)
            for name, x in arrays.items():
                x.copy_(job.arrays[name])
            return [x.cpu() for x in job.both_passes(arrays, d_out)]

    with ThreadPoolExecutor(len(jobs)) as pool:
        results = list(pool.map(work, jobs, late))
    for job, found in zip(jobs, results, strict=True):
        assert_all_alike(found, job.both_passes(job.arrays, d_out))


@pytest.mark.gpu
@each_job
def test_a_graph_replays_with_new_values_indices_and_seeds(make_job):
    captured, *others = (make_job(Source("cuda", seed), TOKENS) for seed in range(3))
    d_out = captured.new_d_out()
    captured.both_passes(captured.arrays, d_out)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        found = captured.both_passes(captured.arrays, d_out)
    for job in others:
        for name, x in captured.arrays.items():
            x.copy_(job.arrays[name])
        graph.replay()
        assert_all_alike(found, job.both_passes(job.arrays, d_out))
