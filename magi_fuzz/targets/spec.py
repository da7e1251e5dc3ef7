"""The names of passes and backends: `built-in`, `package.module:attr` or `path/file.py:attr`."""

from __future__ import annotations

import ast
import difflib
import functools
import hashlib
import importlib
import importlib.util
import operator
import os
import sys
import traceback
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from magi_fuzz.errors import UsageError
from magi_fuzz.fields import plain_name
from magi_fuzz.targets.search_path import SEARCH_PATH


def portable(path: Path, root: Path) -> str:
    """Relative to the project if inside it, so that it holds in another checkout."""
    path = Path(os.path.abspath(path))
    return path.relative_to(root).as_posix() if path.is_relative_to(root) else str(path)


def normalise(spec: str, folder: Path, root: Path) -> str:
    """The form that is saved, for a spec that was written in `folder`."""
    source, colon, attribute = spec.strip().rpartition(":")
    if not colon:
        if spec.endswith(".py"):
            raise UsageError(f"{spec} names a file; add the function or class in it, as in {spec}:run")
        return plain_name(spec)
    if source.endswith(".py"):
        source = portable(folder / Path(source).expanduser(), root)
    return f"{source}:{attribute}"


def suggestion(word: str, known: list[str]) -> str:
    close = difflib.get_close_matches(word, known, n=1)
    return f" Did you mean {close[0]}?" if close else ""


@dataclass(frozen=True)
class Location:
    """How to import what a spec names."""

    # Put on `sys.path` first, as running a script does.
    folder: Path
    attribute: str
    # A dotted name, or a file that is in no package.
    module: str | Path


@functools.cache
def _deepest_relative_import(file: Path, modified: int) -> int:
    """`modified` is there for the cache."""
    try:
        nodes = ast.walk(ast.parse(file.read_bytes()))
    except (SyntaxError, ValueError, OSError):  # importing it will say what is wrong
        return 0
    return max((node.level for node in nodes if isinstance(node, ast.ImportFrom)), default=0)


def locate(spec: str, root: Path) -> Location:
    source, _, attribute = spec.rpartition(":")
    if not source.endswith(".py"):
        return Location(root, attribute, source)
    file = root / source
    if not file.is_file():
        raise UsageError(f"cannot load {spec}: there is no file {file}")
    folder = file.parent
    if depth := _deepest_relative_import(file, file.stat().st_mtime_ns):
        # A package needs no __init__.py. In the project it is named from the root, as its neighbours would name it.
        top = root / "src" if file.is_relative_to(root / "src") else root
        is_inside = file.is_relative_to(top) and len(file.relative_to(top).parts) > depth
        has_own_top = (file.parents[depth - 1] / "__init__.py").is_file()
        folder = top if is_inside and not has_own_top else file.parents[min(depth, len(file.parents) - 1)]
    while (folder / "__init__.py").is_file():
        folder = folder.parent
    if folder == file.parent:
        return Location(folder, attribute, file)
    parts = file.relative_to(folder).with_suffix("").parts
    return Location(folder, attribute, ".".join(parts).removesuffix(".__init__"))


def _import_file(file: Path) -> ModuleType:
    # Under its own name if that is free, since a second import by a neighbour would define its custom ops twice.
    plain = importlib.util.find_spec(file.stem) if file.stem.isidentifier() and file.stem != "__main__" else None
    is_free = plain is not None and plain.origin == str(file)
    name = file.stem if is_free else f"{file.stem}_{hashlib.sha1(str(file).encode()).hexdigest()[:8]}"
    if name not in sys.modules:
        found = importlib.util.spec_from_file_location(name, file)
        assert found is not None and found.loader is not None
        module = sys.modules[name] = importlib.util.module_from_spec(found)
        try:
            found.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def explain(error: BaseException) -> str:
    """The error, and the line of the user's code that raised it."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith("<")]
    theirs = [f for f in frames if f.filename not in (importlib.__file__, __file__) and "magi_fuzz" not in f.filename]
    where = f" ({theirs[-1].filename}, line {theirs[-1].lineno})" if theirs else ""
    return f"{type(error).__name__}: {error}{where}"


def import_module(spec: str, root: Path) -> ModuleType:
    """The module that holds what `spec` names."""
    location = locate(spec, root)
    SEARCH_PATH.put_first(root, location.folder)
    try:
        source = location.module
        module = _import_file(source) if isinstance(source, Path) else importlib.import_module(source)
    except (Exception, SystemExit) as error:
        raise UsageError(f"cannot import {spec}: {explain(error)}") from None
    named, found = root / spec.rpartition(":")[0], getattr(module, "__file__", None) or "a folder"
    if named.suffix == ".py" and os.path.realpath(named) != os.path.realpath(found):
        raise UsageError(f"cannot import {spec}: its name {source} is already that of {found}")
    return module


def import_object(spec: str, root: Path) -> Any:
    module, attribute = import_module(spec, root), spec.rpartition(":")[2]
    try:
        return operator.attrgetter(attribute)(module)
    except AttributeError:
        hint = suggestion(attribute, dir(module))
        raise UsageError(f"cannot load {spec}: the module has no {attribute!r}.{hint}") from None
