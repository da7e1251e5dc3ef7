"""Which code is a pass's own, which is a helper elsewhere in its package, and which only carries it."""

from __future__ import annotations

import functools
import glob
import os
import sys
import sysconfig
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import CodeType, ModuleType
from typing import Any

import torch.fx

import magi_fuzz

_TORCH = os.path.dirname(torch.__file__) + os.sep
_STANDARD = sysconfig.get_path("stdlib") + os.sep
_SITES = {sysconfig.get_path(name) for name in ("purelib", "platlib")}
_OURS = os.path.dirname(magi_fuzz.__file__) + os.sep
_FX = os.path.join(_TORCH, "fx", "")
# The parts of torch that hold, trace and interpret graphs, or call passes.
_GRAPHS = ("graph.py", "graph_module.py", "_lazy_graph_module.py", "node.py", "proxy.py", "interpreter.py")
_TRACING = ("_symbolic_trace.py", "experimental/proxy_tensor.py", "passes/infra/", "passes/pass_manager.py")
FX_CORE = (*(_FX + name.replace("/", os.sep) for name in _GRAPHS + _TRACING), torch.nn.modules.module.__file__)
_PATTERN_MATCHER = os.path.join(_TORCH, "_inductor", "pattern_matcher.py")


def is_op_class(kind: type) -> bool:
    """Torch's OpOverload and OpOverloadPacket, and a dialect's wrappers of them, such as EdgeOpOverload."""
    return any(base.__name__.endswith(("OpOverload", "OpOverloadPacket")) for base in kind.__mro__)


def retraces(kind: type) -> bool:
    """Whether it is a base class like ExportPass, which has an interpreter and a tracer to rebuild each graph."""
    nested = [each for each in vars(kind).values() if isinstance(each, type)]
    has_both = all(any(issubclass(each, part) for each in nested) for part in (torch.fx.Interpreter, torch.fx.Tracer))
    return has_both and bool(type.__subclasses__(kind))


def is_framework_class(kind: type) -> bool:
    return retraces(kind) or is_op_class(kind) or issubclass(kind, ModuleType)


def framework_names(scope: Mapping[str, Any]) -> tuple[str, ...]:
    """How the qualified names of a module's framework code begin. The empty string stands for the whole module."""
    classes = [
        each
        for each in list(scope.values())
        if issubclass(type(each), type) and each.__module__ == scope.get("__name__")
    ]
    bases = tuple(filter(retraces, classes))
    if bases and not any(issubclass(each, bases) and each not in bases for each in classes):
        return ("",)
    return tuple(f"{each.__qualname__}." for each in classes if is_framework_class(each))


@functools.cache
def _holds_libraries(folder: str) -> bool:
    return folder in _SITES or bool(glob.glob("*.dist-info", root_dir=folder))


def library_of(file: str) -> str:
    """The folder of the installed package that holds the file. Empty for the code of a project."""
    for site in sorted({*_SITES, *filter(os.path.isabs, map(str, sys.path))}, key=len, reverse=True):
        if file.startswith(site + os.sep) and _holds_libraries(site):
            return os.path.join(site, file.removeprefix(site + os.sep).partition(os.sep)[0])
    return ""


@functools.lru_cache(maxsize=4096)
def is_standard(file: str) -> bool:
    """Or generated, as a graph's own code is."""
    return file.startswith("<") or (file.startswith(_STANDARD) and not library_of(file))


def is_in_torch(file: str) -> bool:
    return file.startswith(_TORCH)


def is_ours(file: str) -> bool:
    return file.startswith(_OURS) and not file.startswith(os.path.join(_OURS, "passes", ""))


def may_hold_pass(file: str) -> bool:
    return not (is_standard(file) or is_ours(file) or file.startswith((*FX_CORE, _PATTERN_MATCHER)))


def _lies_beside(file: str, home: str) -> bool:
    folder = os.path.join(os.path.dirname(home), "")
    # These folders of torch mix passes with the compiler that runs them.
    if is_in_torch(home) and (home.startswith(_FX) or folder.removeprefix(_TORCH).count(os.sep) < 2):
        return file == home
    return file.startswith(folder) and library_of(file) == library_of(home)


@dataclass
class Ownership:
    # The files in which the passes and their base classes are defined, the passes' own first.
    homes: list[str] = field(default_factory=list)
    _framework: dict[str, tuple[str, ...]] = field(default_factory=dict)

    def settle_in(self, file: str) -> None:
        if file not in self.homes:
            self.homes.append(file)

    def is_own(self, file: str) -> bool:
        """Whether it lies in the folder of a pass, or below."""
        return may_hold_pass(file) and any(_lies_beside(file, home) for home in self.homes)

    def may_help(self, file: str) -> bool:
        """Whether it lies in the package of a pass, or in no installed package."""
        libraries = {"", *map(library_of, self.homes)}
        return self.is_own(file) or (may_hold_pass(file) and not is_in_torch(file) and library_of(file) in libraries)

    def is_framework(self, code: CodeType, scope: Mapping[str, Any]) -> bool:
        if code.co_filename not in self._framework:
            self._framework[code.co_filename] = framework_names(scope)
        return code.co_qualname.startswith(self._framework[code.co_filename])
