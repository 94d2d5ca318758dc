# shellcheck shell=bash
# Sourced by the other scripts: checks the prerequisites, then enters the project and its .venv.
# PYTHON and CXX choose the interpreter and the compiler.

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

step() { printf '\n== %s (%d:%02d)\n' "$1" $((SECONDS / 60)) $((SECONDS % 60)); }

missing() {
  echo "Wootz needs $1" >&2
  exit 1
}

check_prerequisites() {
  "$1" -c 'import sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null ||
    missing "Python 3.10 or later, which '$1' is not. Install it, or set PYTHON to one."
  "$1" -c 'import ensurepip' 2>/dev/null ||
    missing "Python's venv module. On Debian and Ubuntu: apt install python3-venv"
  [[ -f "$("$1" -c 'import sysconfig; print(sysconfig.get_path("include"))')/Python.h" ]] ||
    missing "Python's headers. On Debian and Ubuntu: apt install python3-dev"
  # CXX may carry a launcher or flags, so it is split into words.
  # shellcheck disable=SC2086
  printf '#include <omp.h>\n#include <span>\nenum class E { x }; int main() { using enum E; }' |
    ${CXX:-c++} -std=c++20 -fopenmp -fsyntax-only -x c++ - ||
    missing "a C++20 compiler with OpenMP, such as g++ 12. Install one, or set CXX to it."
}

# Prints the major CUDA version of the NVIDIA driver, or 0 without a GPU.
driver_cuda_version() {
  python 2>/dev/null <<'END' || echo 0
import ctypes
driver, version = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
assert driver.cuInit(0) == 0 and driver.cuDriverGetVersion(ctypes.byref(version)) == 0
print(version.value // 1000)
END
}

install_build_tools() {
  local build_requirements
  mapfile -t build_requirements < <(grep -m1 '^requires = ' pyproject.toml | grep -o '"[^"]*"' | tr -d '"')
  python -m pip install --quiet 'pip>=23.1' 'cmake>=3.26' ninja "${build_requirements[@]}"
}

# install_wootz BUILD_FOLDER PIP_ARGUMENT...
# The build tools live in .venv and the folder is kept, so a second run compiles only what changed.
install_wootz() {
  step "Building Wootz and installing it in .venv (a few minutes the first time)"
  install_build_tools
  python -m pip install --quiet --no-build-isolation --config-settings "build-dir=$1" "${@:2}"
}

check_prerequisites "${PYTHON:-python3}"
# pip is installed last, so an interrupted set-up starts again.
[[ -x .venv/bin/pip ]] || "${PYTHON:-python3}" -m venv --clear .venv
export PATH="$PWD/.venv/bin:$PATH"
