"""Names each private part of torch that we use, so that a release which moves one fails here in plain words."""

import ast
import pkgutil
import re
from pathlib import Path

import pytest
import torch

import magi_fuzz

PACKAGE = Path(magi_fuzz.__file__).parent
# The emulator has a self-check of its own.
SOURCES = [
    path
    for folder in PACKAGE.iterdir()
    if folder.is_dir()
    for path in folder.rglob("*.py")
    if "emulation" not in path.parts
]


def private_names(source):
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.ImportFrom(str(module), names):
                found = [f"{module}.{alias.name}" for alias in names]
            case ast.Attribute():
                found = [ast.unparse(node)]
            case _:
                found = []
        yield from (name for name in found if re.fullmatch(r"torch(\.\w+)*\._[a-zA-Z]\w*(\.\w+)*", name))


USED = sorted({name for path in SOURCES for name in private_names(path.read_text())})


def test_the_scan_sees_imports_and_attributes():
    assert {"torch._guards.TracingContext", "torch._to_functional_tensor"} <= set(USED)


@pytest.mark.parametrize("name", [name for name in USED if not name.startswith("torch.ops.")])
def test_torch_still_has(name):
    try:
        pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        pytest.fail(f"torch {torch.__version__} has moved {name}")
