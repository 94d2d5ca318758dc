"""The `wootz` command, run as a user runs it."""

import json
import subprocess
import sys

import pytest

from wootz import _core
from wootz._cli import main
from wootz._cli.info import describe


def run(*arguments, cwd=None):
    command = [sys.executable, "-m", "wootz", *arguments]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd)


def test_info_shows_the_code_path_and_what_is_missing():
    done = run("info")
    assert done.returncode == 0, done.stderr
    cuda = _core.cuda_info()
    assert f"{_core.cpu_info()['isa']} code path" in done.stdout
    assert (cuda["driver_problem"] or cuda["driver_version"]) in done.stdout
    assert (cuda["nvrtc_problem"] or cuda["nvrtc_version"]) in done.stdout


def test_info_describes_a_gpu_that_lacks_nvrtc():
    gpu = {
        "name": "NVIDIA A100",
        "compute_capability": 80,
        "multiprocessors": 108,
        "memory_bytes": 40 * 2**30,
        "l2_bytes": 40 * 2**20,
        "code_path": "portable",
    }
    cuda = _core.cuda_info() | {"devices": [gpu], "nvrtc_problem": "install NVRTC"}
    lines = dict(describe(_core.cpu_info(), cuda))
    assert lines["GPU 0"].startswith("NVIDIA A100, portable code path, sm_80")
    assert lines["NVRTC"] == "install NVRTC"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--family gem", "no family matches 'gem'; choose from gemm, gemm_mid"),
        ("--family gemm --name decode-m1", "no name matches 'decode-m1'; choose from square-1024"),
        ("--workloads absent.json", "cannot read absent.json"),
        ("--workloads a.json --json a.json", "names the same file"),
        ("--shape 0 1 1", "m must be an integer"),
        ("--shape 1 1 1 --layout nt", "layout must be one of"),
        ("--shape 1 1 1 --name x", "do not go with --shape"),
        ("--shape 9999999 9999999 1 --device cpu", "GiB to time"),
        ("--page-size 16", "--page-size needs --attention"),
        ("--attention 1 3 2 8 8 8", "hq must be a multiple of hkv"),
        ("--batch 2", "--batch needs --shape"),
        ("--shape 1 1 1 --block 32", "--block needs --mask"),
        ("--shape 1 1 1 --mask rhs", "expected the likes of rhs=0.25"),
        ("--replot absent.json --plot out.svg", "cannot read absent.json"),
        ("--seed 0", "--seed needs --sweep"),
        ("--sweep 0", "1 or more"),
        ("--json absent/out.json", "there is no folder"),
        ("--json .", "not a regular file"),
        ("--plot out.bmp", ".png, .svg, .pdf"),
    ],
)
def test_a_bad_request_stops_before_the_run(tmp_path, arguments, message):
    done = run("bench", *arguments.split(), cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert "Traceback" not in done.stderr
    assert not list(tmp_path.iterdir())


def test_a_file_of_workloads_gives_a_table_json_and_a_plot(tmp_path):
    rows = [
        {"op": "matmul", "family": "mine", "name": "fused", "m": 40, "n": 50, "k": 60},
        {"op": "fft"},
    ]
    rows[0] |= {"epilogue": "bias_gelu", "dtype": "f32"}
    (tmp_path / "my rows.json").write_text(json.dumps(rows))
    options = ["--workloads", "my rows.json", "--json", "out.json", "--plot", "out.png"]
    done = run("bench", "--device", "cpu", *options, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "40x50x60 NT bias_gelu" in done.stdout
    assert "(fft)" in done.stdout

    results = json.loads((tmp_path / "out.json").read_text())
    (row,) = results["rows"]
    seconds = row["seconds"]
    assert row["ratio"] == min(seconds["numpy"], seconds["torch"]) / seconds["wootz"]
    assert results["families"]["mine f32"]["mean"] == pytest.approx(row["ratio"])
    assert row["share_of_limit"] > 0
    assert (tmp_path / "out.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("device", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_a_sweep_is_summarised(tmp_path, device):
    done = run("bench", "--device", device, "--sweep", "2", "--json", "out.json", cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Worst rows" in done.stdout
    results = json.loads((tmp_path / "out.json").read_text())
    on_target = [row["ratio"] >= 0.85 for row in results["rows"]]
    assert results["share_on_target"] == sum(on_target) / 2


def test_overheads_are_shown_beside_pytorchs():
    done = run("bench", "--device", "cpu", "--overheads")
    assert done.returncode == 0, done.stderr
    assert "Host time of a warm call" in done.stdout
    assert "of torch" in done.stdout


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"seconds": {"wootz": "fast"}}, "the time of wootz is 'fast'"),
        ({"seconds": {"wootz": 0, "numpy": 1}}, "the time of wootz is 0"),
        ({"seconds": {"numpy": 1}}, "no time of wootz"),
        ({"seconds": [1]}, "'list' object"),
        ({"workload": {"op": "divide"}}, "'divide' is missing or unknown"),
        ({"workload": {"op": "matmul", "m": 1}}, "matmul needs"),
    ],
)
def test_an_edited_result_file_is_refused_with_its_cause(tmp_path, capsys, change, cause):
    workload = {"op": "matmul", "m": 1, "n": 1, "k": 1}
    row = {"workload": workload, "seconds": {"wootz": 1, "numpy": 2}, "untimed": {}}
    file, picture = tmp_path / "edited.json", tmp_path / "out.svg"
    command = ["bench", "--replot", str(file), "--plot", str(picture)]
    file.write_text(json.dumps({"machine": "$a_b_c$", "rows": [row | change]}))
    assert main(command) == 2
    message = capsys.readouterr().err
    assert all(part in message for part in (str(file), cause)), message
    assert not picture.exists()
    file.write_text(json.dumps({"machine": "$a_b_c$", "rows": [row]}), encoding="utf-8-sig")
    assert main(command) == 0
