"""Runs the jobs that the options ask for, and prints their table."""

import gc
from argparse import Namespace
from collections.abc import Iterator

import torch
import transformers

from wootz._bench import DTYPES
from wootz._bench.jobs import built_in, own
from wootz._bench.jobs.measure import Outcome, measure
from wootz._bench.jobs.table import Table
from wootz._bench.jobs.tasks import Job
from wootz._bench.machine import Machine


def choose_jobs(args: Namespace, machine: Machine, device: str) -> list[Job]:
    dtype = getattr(torch, DTYPES[args.dtype or machine.default_dtype])
    scaled = device == "cpu" and not args.exact
    if not args.models:
        return built_in.select(args.name or ["*"], device, dtype, scaled)
    return [
        own.from_function(source, device, dtype if args.dtype else None)
        if own.is_python(source)
        else own.from_hub(source, device, dtype, scaled)
        for source in args.models
    ]


def run_jobs(args: Namespace, machine: Machine) -> Iterator[Outcome]:
    device = "cuda" if machine.device == "gpu" else "cpu"
    jobs = choose_jobs(args, machine, device)
    table = Table(jobs, has_memory=device == "cuda")
    print(f"{machine.description}; {machine.versions}, transformers {transformers.__version__}")
    print(f"\n{table.header()}", flush=True)
    for job in jobs:
        outcome = measure(job, device)
        print(table.row(outcome), flush=True)
        if args.verbose and outcome.report:
            print(f"\n{outcome.report}\n", flush=True)
        gc.collect()  # A model in a reference cycle would count in the next job's memory.
        torch.cuda.empty_cache()
        yield outcome
