"""The wheel that WOOTZ_WHEEL names, as a user gets it: in a new environment, without a compiler."""

import os
import re
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif("WOOTZ_WHEEL" not in os.environ, reason="WOOTZ_WHEEL is not set")

TOOLS = os.environ | {"PATH": sysconfig.get_path("scripts")}
README = (Path(__file__).parents[2] / "README.md").read_text()
EXAMPLES = re.findall(r"```python\n(.*?)```", README, re.S)
# Installing PyTorch again would take minutes. The environment's own packages still come first.
BORROW_PYTORCH = f"import sys; sys.path.append({sysconfig.get_path('purelib')!r})\n"
CHECK_ENABLED = """
import torch
from wootz._torch.aten import ignoring_speed
with ignoring_speed():
    assert (torch.ones(8, 64) @ torch.ones(64, 8) == 64).all()
assert wootz.torch.report().rows == (("mm", "cpu", None, 1),)
"""
CHECK_GELU = """
from math import erf
z = x.astype(float) @ weight.T + bias
np.testing.assert_allclose(y, z * (1 + np.vectorize(erf)(z / 2**0.5)) / 2, atol=1e-3)
"""
PRINT_OPENMP_RUNTIMES = r"""
import re
x = torch.ones(512, 512)
assert (wootz.matmul(x, x) == x @ x).all()
print(*set(re.findall(r"\S*/lib[gi]?omp[^/\s]*$", open("/proc/self/maps").read(), re.M)))
"""


def output_of(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """An environment with the wheel, tagged for the oldest glibc that auditwheel allows it."""
    folder = tmp_path_factory.mktemp("wheel")
    output_of("auditwheel", "repair", "-w", folder, os.environ["WOOTZ_WHEEL"], env=TOOLS)
    [wheel] = folder.glob("wootz-*manylinux*.whl")
    venv.create(folder, symlinks=True)
    pip = sys.executable, "-m", "pip", "--python", folder / "bin/python"
    output_of(*pip, "install", "--no-compile", "--only-binary=:all:", wheel)
    return folder


def run(home, *command):
    return output_of(*command, cwd=home, env={"PATH": str(home / "bin"), "HOME": str(home)})


def python(home, program):
    return run(home, "python", "-c", f"{program}\nassert wootz.__file__.startswith({str(home)!r})")


@pytest.mark.parametrize("example", EXAMPLES, ids=range(len(EXAMPLES)))
def test_the_readmes_examples_run(home, example):
    is_pytorchs = "wootz.torch" in example
    python(home, BORROW_PYTORCH + example + CHECK_ENABLED if is_pytorchs else example + CHECK_GELU)


def test_the_command_line_gives_the_wheels_version(home):
    version = Path(os.environ["WOOTZ_WHEEL"]).name.split("-")[1]
    assert re.search(rf"Wootz\W+{re.escape(version)}\n", run(home, "wootz", "info"))


def test_the_extension_looks_for_libraries_only_in_its_package(home):
    [extension] = home.glob("lib/*/site-packages/wootz/_core*.so")
    assert output_of("patchelf", "--print-rpath", extension, env=TOOLS) == "$ORIGIN/lib\n"


def test_the_openmp_runtime_comes_with_its_licence(home):
    [notice] = home.glob("lib/*/site-packages/wootz/lib/libgomp.txt")
    assert "END OF TERMS AND CONDITIONS" in notice.read_text()
    assert "No Weakening of GCC Copyleft" in notice.read_text()


@pytest.mark.parametrize(("first", "second"), [("torch", "wootz"), ("wootz", "torch")])
def test_the_first_import_brings_the_only_openmp_runtime(home, first, second):
    program = f"{BORROW_PYTORCH}import {first}, {second}{PRINT_OPENMP_RUNTIMES}"
    [runtime] = python(home, program).split()
    assert runtime.endswith(f"/{first}/lib/libgomp.so.1")
