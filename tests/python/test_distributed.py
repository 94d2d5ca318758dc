"""Programs under torchrun, over the loopback interface."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

from wootz._torch.report import Row

EXAMPLE = Path(__file__).parents[2] / "examples" / "distributed.py"
RANKS = {"cpu": 2, "cuda": 1}

# A model, its attention and its experts, and what must run on Wootz beside `mm`.
ATTENTION = "scaled_dot_product_attention"
VARIANTS = {
    "llama-sdpa-eager": {"beneath": {ATTENTION}, "called": set()},
    "llama-wootz-eager": {"beneath": set(), "called": {ATTENTION}},
    "mixtral-sdpa-grouped_mm": {"beneath": {ATTENTION, "_grouped_mm"}, "called": set()},
    "mixtral-wootz-wootz": {"beneath": set(), "called": {ATTENTION, "expert_layer"}},
    "gpt_oss-wootz-wootz": {"beneath": set(), "called": {ATTENTION, "expert_layer"}},
}
ON_ANY_RANKS = [f"{engine}-{each}" for engine in ("ddp", "fsdp2", "dtensor") for each in VARIANTS]
# transformers applies its own plans only to several ranks.
ON_SEVERAL = [f"tp_plan-{each}" for each in VARIANTS]
ON_SEVERAL += [f"ep_plan-{each}" for each in VARIANTS if not each.startswith("llama")]
CASES = {"cpu": ON_ANY_RANKS + ON_SEVERAL, "cuda": ON_ANY_RANKS}


def torchrun(device, *arguments):
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={RANKS[device]}"]
    command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    done = subprocess.run(
        [*command, *arguments],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_examples_ranks_agree_with_one(device):
    name, backend, tolerance = {"cpu": ("cpu", "gloo", 1e-5), "cuda": ("gpu", "nccl", 2e-2)}[device]
    printed = torchrun(device, EXAMPLE, "--device", name)
    assert re.search(f"{backend}, .*ranks: {RANKS[device]}", printed)
    errors = re.findall(r"off by (\S+)", printed)
    assert [float(error) <= tolerance for error in errors] == [True] * 4


def check_step(case, seen, tolerance):
    engine, variant = case.split("-", 1)
    wanted = VARIANTS[variant]
    assert seen["is_sharded"] == (engine != "ddp"), case
    assert seen["errors"], case
    assert {name: x for name, x in seen["errors"].items() if not x < tolerance} == {}, case
    assert seen["nodes"] == sorted(f"wootz_{name}Backward" for name in wanted["called"]), case
    for direction, suffix in ("forward", ""), ("backward", "_backward"):
        rows = [Row(*row) for row in seen[direction]]
        for name in "mm", *wanted["beneath"]:
            operator = name + suffix if name == ATTENTION else name
            assert {row.reason for row in rows if row.operator == operator} == {None}, (case, rows)


def test_pytorchs_engines_give_the_gradients_of_one_process(device, tmp_path):
    """One launch serves all cases, since starting the ranks takes longer than all their steps."""
    torchrun(device, Path(__file__).with_name("engines.py"), device, tmp_path, *CASES[device])
    for rank in range(RANKS[device]):
        results = json.loads((tmp_path / f"rank-{rank}.json").read_text())
        for case in CASES[device]:
            check_step(case, results[case], {"cpu": 1e-5, "cuda": 5e-2}[device])
