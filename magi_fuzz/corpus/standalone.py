"""Makes a script stand alone. What it imports from inside magi-fuzz is replaced by a copy of the source."""

from __future__ import annotations

import ast
import functools
import inspect
import re
import symtable
import sys
import textwrap
from collections import defaultdict
from collections.abc import Collection
from importlib import import_module
from typing import Any

from magi_fuzz.errors import UsageError

PUBLIC = ("magi_fuzz", "magi_fuzz.kir", "magi_fuzz.passes", "magi_fuzz.repro")


def is_ours(module: str) -> bool:
    return module.partition(".")[0] == "magi_fuzz"


def _lines_of(statement: Any) -> slice:
    first = min(each.lineno for each in (statement, *getattr(statement, "decorator_list", ())))
    return slice(first - 1, statement.end_lineno)


def _globals(text: str) -> list[symtable.Symbol]:
    tables = [symtable.symtable(text, "", "exec")]
    for table in tables:
        tables += table.get_children()
    return [symbol for table in tables for symbol in table.get_symbols() if symbol.is_global()]


@functools.lru_cache(64)
def _bindings(file: str) -> dict[str, list[str]]:
    """For each global name, the statements that bind it. An import of several names is split."""
    found, lines = defaultdict(list), file.split("\n")
    for statement in ast.parse(file).body:
        texts = ["\n".join(lines[_lines_of(statement)])]
        if isinstance(statement, ast.Import | ast.ImportFrom):
            texts = [f"{texts[0].partition('import ')[0]}import {ast.unparse(alias)}" for alias in statement.names]
        for text, symbol in [(each, symbol) for each in texts for symbol in _globals(each)]:
            if symbol.is_assigned() or symbol.is_imported():
                found[symbol.get_name()].append(text)
    return found


def _trimmed(text: str, methods: Collection[str] | None) -> str:
    """Without annotations, which would need more definitions, and with only the given methods."""
    lines, (top,) = text.split("\n"), ast.parse(text).body
    members = top.body if isinstance(top, ast.ClassDef) else []
    for node in members[::-1] if methods is not None else ():
        if isinstance(node, ast.FunctionDef) and node.name not in ("__init__", *(methods or ())):
            del lines[_lines_of(node).start - 1 : node.end_lineno]  # with the blank line before it
            return _trimmed("\n".join(lines), methods)
    for each in sorted(ast.walk(top), key=lambda each: -getattr(each, "lineno", 0)):
        if isinstance(each, ast.FunctionDef) and each.returns:
            for argument in ast.walk(each.args):
                vars(argument).update(annotation=None)
            header = f"{' ' * each.col_offset}def {each.name}({ast.unparse(each.args)}):"
            lines[each.lineno - 1 : each.returns.end_lineno] = [header]
        elif isinstance(each, ast.AnnAssign) and each not in members:
            lines[each.lineno - 1] = re.sub(r": .+? = ", " = ", lines[each.lineno - 1], count=1)
    return "\n".join(lines)


class Copier:
    """Of magi-fuzz's classes, it copies only the methods that are among `attributes`."""

    def __init__(self, attributes: Collection[str]) -> None:
        self._attributes = attributes
        # Each comes after those that it needs.
        self.definitions: dict[str, str] = {}
        self._meanings: dict[str, str] = {}
        # Such as {"import torch": {}, "from typing import": {"Any"}}.
        self._imports = defaultdict[str, set[str]](set)

    def use(self, function: Any) -> str:
        """Its name in the script. A method becomes a function, and the data of its object constants."""

        def member(match: re.Match[str]) -> str:
            if inspect.ismethod(value := getattr(function.__self__, match[1])):
                return self.use(value)
            self.definitions[match[1].upper()] = f"{match[1].upper()} = {value!r}"
            return match[1].upper()

        text = textwrap.dedent(inspect.getsource(function)).rstrip()
        if inspect.ismethod(function):
            text = re.sub(r"\bself\.(\w+)", member, re.sub(r"\(self(, )?", "(", text, count=1))
        self._define(function.__name__, text, function)
        return str(function.__name__)

    def resolved(self, script: str) -> str:
        """The script without its imports, and without the functions that it does not use."""
        lines, used = script.split("\n"), {each.get_name() for each in _globals(script) if each.is_referenced()}
        for each in ast.parse(script).body[::-1]:
            if isinstance(each, ast.Import | ast.ImportFrom) or getattr(each, "name", "main") not in used:
                del lines[_lines_of(each)]
        own = _bindings(body := "\n".join(lines))
        for name in own:
            self._claim(name, "the script's own")
        return self._resolve(body, None, {name: found for name, found in _bindings(script).items() if name not in own})

    def _claim(self, name: str, meaning: str) -> bool:
        is_new = name not in self._meanings
        if self._meanings.setdefault(name, meaning) != meaning:
            raise UsageError(f"a repro script would have two things called {name}; rename yours")
        return is_new

    def _define(self, name: str, text: str, home: Any) -> None:
        """`home` is the module that has the definition, or anything else from that file."""
        if self._claim(name, text):
            methods = self._attributes if is_ours(getattr(home, "__module__", home.__name__)) else None
            self.definitions[name] = self._resolve(_trimmed(text, methods), home)

    def _resolve(self, text: str, home: Any, bindings: dict[str, list[str]] | None = None) -> str:
        """Gives the script each global that the text reads."""
        bindings = bindings or _bindings("".join(inspect.findsource(home)[0]))
        for name in dict.fromkeys(each.get_name() for each in _globals(text) if each.is_referenced()):
            for statement in bindings.get(name, ()):
                match statement.split(maxsplit=3):
                    case ["import", module, *alias]:
                        self._imports[statement if alias or module in text else f"import {name}"] = set()
                    case ["from", module, "import", imported] if not is_ours(module):
                        self._claim(name, imported)
                        self._imports[f"from {module} import"].add(imported)
                    case ["from", module, "import", _]:
                        text = self._resolve_ours(name, import_module(module), text)
                    case _:
                        self._define(name, statement, home)
        return text

    def _resolve_ours(self, name: str, module: Any, text: str) -> str:
        if inspect.ismodule(value := getattr(module, name)):  # `control.cond` becomes `cond`
            return re.sub(rf"(?<![\w.]){name}\.(\w+)", lambda match: self._resolve(match[1], value), text)
        for public in map(import_module, PUBLIC):
            if name in public.__all__ and getattr(public, name) is value:
                self._claim(name, name)
                self._imports[f"from {public.__name__} import"].add(name)
                return text
        self._resolve(name, module)
        return text

    def imports(self, group: str) -> str:
        """Those of the `standard` library, of `others` or of `ours`, in the order of isort."""
        lines = []
        for head in sorted(self._imports, key=lambda head: (head.startswith("from"), head)):
            top = re.split(r"[. ]", head)[1]
            if group == ("standard" if top in sys.stdlib_module_names else "ours" if is_ours(top) else "others"):
                names = sorted(self._imports[head], key=lambda name: (not name.isupper(), name))
                lines.append(f"{head} {', '.join(names)}".rstrip())
        return "\n".join(lines)
