"""What was written against a release keeps working. tests/cpp/release has the C++ programs."""

import inspect
import json
import pkgutil
import re
from pathlib import Path

import pytest
import torch

import wootz.torch  # noqa: F401

ROOT = Path(__file__).parents[2]
each_release = pytest.mark.parametrize(
    "release", sorted((ROOT / "tests/releases").iterdir()), ids=lambda folder: folder.name
)


@each_release
def test_its_documented_programs_run(release):
    programs = re.findall(r"```python\n(.*?)```", (release / "programs.md").read_text(), re.S)
    assert programs
    for program in programs:
        exec(program, {})


@each_release
def test_its_calls_mean_the_same(release):
    for name, released in json.loads((release / "signatures.json").read_text()).items():
        parameters = inspect.signature(pkgutil.resolve_name(name)).parameters.values()
        present = {f"{p.replace(annotation=p.empty)} {p.kind.name.lower()}": p for p in parameters}
        positional = [each for each in released if "positional" in each]
        assert list(present)[: len(positional)] == positional, name
        assert set(released) <= present.keys(), name
        added = [p for each, p in present.items() if each not in released]
        assert all(p.default is not p.empty for p in added), name


@each_release
def test_its_public_headers_exist(release):
    headers = (release / "headers.txt").read_text().split()
    assert [header for header in headers if not (ROOT / "include" / header).is_file()] == []


@each_release
def test_its_schemas_hold(release):
    for line in (release / "schemas.txt").read_text().splitlines():
        released = torch._C.parse_schema(line)
        present = getattr(torch.ops.wootz, released.name.removeprefix("wootz::")).default._schema
        count = len(released.arguments)
        assert str(present).startswith(line.partition(") ->")[0])
        assert all(argument.has_default_value() for argument in present.arguments[count:])
        assert str(present).endswith(line.partition(") ->")[2])
