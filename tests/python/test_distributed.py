"""examples/distributed.py under torchrun, over the loopback interface."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "distributed.py"


@pytest.mark.parametrize(
    ("device", "backend", "ranks", "tolerance"),
    [("cpu", "gloo", 2, 1e-5), pytest.param("gpu", "nccl", 1, 2e-2, marks=pytest.mark.gpu)],
)
def test_the_ranks_agree_with_one(device, backend, ranks, tolerance):
    torchrun = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    done = subprocess.run(
        [*torchrun, EXAMPLE, "--device", device],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(f"{backend}, .*ranks: {ranks}", done.stdout)
    errors = re.findall(r"off by (\S+)", done.stdout)
    assert [float(error) <= tolerance for error in errors] == [True] * 4
