"""What `wootz bench` can do. Each returns the exit status."""

import json
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import asdict, replace
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from tqdm import tqdm

from wootz import _core
from wootz._bench import BenchError, catalogue, overheads, report
from wootz._bench.attention import Attention
from wootz._bench.ceilings import measure_ceilings
from wootz._bench.files import write_whole
from wootz._bench.machine import Machine, open_machine
from wootz._bench.masked import Masked
from wootz._bench.matmul import Matmul
from wootz._bench.measure import WOOTZ, Result, compile_variants, measure
from wootz._bench.workload import Workload


def run_list(args: Namespace) -> int:
    workloads, left_out = catalogue.load(
        args.workloads or catalogue.BUILT_IN, args.family, args.name
    )
    machine = open_machine(args.device)
    if left_out:
        operators = ", ".join(dict.fromkeys(left_out))
        print(f"Left out: {len(left_out)} rows of operators that Wootz lacks ({operators})")
    if machine.device == "cpu" and not args.exact:
        print(
            "Scaled to about 50 ms a call; rows that become equal run once (--exact turns it off)"
        )
        workloads = catalogue.for_cpu(workloads, machine.large_flops, args.dtype)
    elif args.dtype:
        workloads = [replace(each, dtype=args.dtype) for each in workloads]
    return run_workloads(workloads, machine, args)


def given_options(args: Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(args, name) for name in names if getattr(args, name) is not None}


def run_shape(args: Namespace) -> int:
    m, n, k = args.shape
    given = given_options(args, "layout", "batch", "epilogue", "block", "pattern", "multiplies")
    if args.mask:
        given["density"] = dict(args.mask)
    return run_one((Masked if args.mask else Matmul)(name="shape", m=m, n=n, k=k, **given), args)


def run_attention(args: Namespace) -> int:
    b, hq, hkv, lq, lk, d = args.attention
    given = given_options(
        args, "dv", "causal", "window", "documents", "bias", "uneven", "page_size"
    )
    return run_one(Attention(name="shape", b=b, hq=hq, hkv=hkv, lq=lq, lk=lk, d=d, **given), args)


def run_one(workload: Workload, args: Namespace) -> int:
    machine = open_machine(args.device)
    dtype = args.dtype or machine.default_dtype
    return run_workloads([replace(workload, dtype=dtype)], machine, args)


def run_sweep(args: Namespace) -> int:
    machine = open_machine(args.device)
    dtype = args.dtype or machine.default_dtype
    max_bytes = 2**31 if machine.device == "gpu" else 2**29
    workloads = catalogue.draw(args.sweep, args.seed or 0, dtype, machine.large_flops, max_bytes)
    return run_workloads(workloads, machine, args)


def run_overheads(args: Namespace) -> int:
    machine = open_machine(args.device)
    dtype = args.dtype or machine.default_dtype
    print(f"{machine.description}; {machine.versions}")
    warm = overheads.warm_call_seconds(machine, dtype)
    print(f"Host time of a warm call: {report.duration(warm[WOOTZ])}")
    for name in sorted(warm.keys() - {WOOTZ}):
        times = warm[WOOTZ] / warm[name]
        print(f"  {times:.2f} times the {report.duration(warm[name])} of {name}", flush=True)
    in_pytorch = {}
    if find_spec("torch") is not None:
        from wootz._bench import torch_overheads

        in_pytorch = torch_overheads.host_seconds(machine, dtype)
    for name, pair in in_pytorch.items():
        ours, stock = pair[WOOTZ], pair["stock"]
        print(f"{name}: {report.duration(ours)}, {ours / stock:.2f} times stock PyTorch's")
    first = overheads.first_call_seconds(dtype) if machine.device == "gpu" else {}
    for variant, seconds in first.items():
        print(f"First call of a {variant} variant in a new process: {report.duration(seconds)}")
    results = {"warm_call_seconds": warm, "first_call_seconds": first}
    write_json(args, machine, results | {"pytorch_call_seconds": in_pytorch})
    return 0


def run_models(args: Namespace) -> int:
    from wootz._bench.jobs import run, table  # Only this mode needs transformers.

    machine = open_machine(args.device)
    outcomes = list(run.run_jobs(args, machine))
    write_json(args, machine, {"jobs": [table.json_row(each) for each in outcomes]})
    if failures := [each for each in outcomes if each.failure]:
        print(f"\n{len(failures)} of {len(outcomes)} jobs failed")
    for each in failures:
        if each.is_bad_input:
            raise BenchError(each.failure)
    return 1 if failures else 0


def run_replot(args: Namespace) -> int:
    write_plot(args, *report.read_results(args.replot))
    return 0


def run_workloads(workloads: Sequence[Workload], machine: Machine, args: Namespace) -> int:
    if args.plot:
        import_module("wootz._bench.plot")  # Before the run, in case Matplotlib is missing.
    if args.densities:
        workloads = catalogue.at_densities(workloads, args.densities)
    for each in workloads:
        if 3 * each.bytes_held > machine.memory_bytes:  # Peers make padded or widened copies.
            raise BenchError(
                f"{each.shape} needs about {3 * each.bytes_held / 2**30:.0f} GiB to time, "
                f"and the {machine.device.upper()} has {machine.memory_bytes / 2**30:.0f}"
            )

    print(f"{machine.description}; {machine.versions}", flush=True)
    ceilings = measure_ceilings(machine, (each.dtype for each in workloads))
    table = report.Table(workloads, ceilings)
    print(f"{report.describe_ceilings(ceilings)}\n\n{table.header()}", flush=True)
    if machine.device == "gpu":
        compile_variants(workloads, machine)
    results = []
    for workload in tqdm(workloads, "timing", leave=False, disable=None):
        results.append(measure(workload, machine))
        with tqdm.external_write_mode():
            print(table.row(results[-1]), flush=True)

    families = report.family_summaries(results, by_dtype=machine.device == "cpu")
    summary: dict[str, Any] = {"ceilings": asdict(ceilings), "families": families}
    if args.sweep:
        print("\nWorst rows", *map(table.row, report.worst_rows(results)), sep="\n")
        share = summary["share_on_target"] = report.share_on_target(results)
        print(f"\nAt {report.SWEEP_TARGET} of the best peer or better: {share:.1%}")
    if machine.device == "gpu":
        variants = summary["kernel_variants"] = _core.cuda_info()["loaded_kernels"]
        print(f"\nKernel variants compiled or loaded: {variants}")
    print("", *report.describe_families(families), sep="\n")

    rows = [report.json_row(result, ceilings) for result in results]
    write_json(args, machine, summary | {"rows": rows})
    if args.plot:
        write_plot(args, results, machine.description)
    if failures := sum(result.failed for result in results):
        print(f"\nWootz failed on {failures} of {len(results)} rows")
    return 1 if failures else 0


def write_plot(args: Namespace, results: Sequence[Result], title: str) -> None:
    from wootz._bench import plot

    write_whole(args.plot, plot.draw(results, title, args.plot.suffix[1:].lower()))


def write_json(args: Namespace, machine: Machine, figures: dict[str, Any]) -> None:
    if args.json:
        where = {
            "device": machine.device,
            "machine": machine.description,
            "peers": machine.versions,
        }
        write_whole(args.json, json.dumps(where | figures, indent=1).encode() + b"\n")
