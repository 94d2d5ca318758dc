"""The rules of docs/architecture.md that the compiler does not check."""

import re
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[2]
OPERATORS = "matmul", "gather", "masked", "conv", "attention", "quantized"

# From the lowest up. A file may include from its own folder and from earlier layers.
LAYERS = [
    ["wootz/ptx"],
    ["wootz/tile"],
    ["wootz"],
    ["wootz/kernels/loops"],
    [f"wootz/kernels/{name}" for name in OPERATORS],
    ["ops"],
    ["cpu", "cuda/runtime"],
    ["cpu/isa", "cuda/planning"],
    ["cuda/gemm"],
    ["cuda", "cuda/routing"],
    [f"cuda/{name}" for name in OPERATORS],
    ["."],
]


def includes():
    for root in ROOT / "include", ROOT / "src":
        for path in root.rglob("*"):
            if path.suffix in (".h", ".cuh", ".cpp"):
                for name in re.findall(r'^#include "(.*)"', path.read_text(), re.M):
                    yield path.relative_to(root), Path(name)


def test_no_layer_includes_a_higher_one_or_a_neighbour():
    level = {Path(folder): index for index, folders in enumerate(LAYERS) for folder in folders}
    pairs = [(file, used) for file, used in includes() if file.parent != used.parent]
    assert len(pairs) > 100
    assert [(file, used) for file, used in pairs if level[used.parent] >= level[file.parent]] == []


def test_no_two_files_need_each_other():
    """A header and its source count as one."""
    order = TopologicalSorter()
    for file, used in includes():
        if file.with_suffix("") != used.with_suffix(""):
            order.add(file.with_suffix(""), used.with_suffix(""))
    assert len(list(order.static_order())) > 100


def test_the_shared_layers_name_no_operator():
    words = re.compile(
        r"mask|rout(e|ing)|conv(?!er)|gather_mm|segment|patch|im2col|attention", re.I
    )
    files = [*(ROOT / "src/cuda/gemm").iterdir(), *(ROOT / "src/cuda/planning").iterdir()]
    assert len(files) > 10
    assert [file.name for file in files if words.search(file.read_text())] == []
