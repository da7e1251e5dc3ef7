"""Which instructions of a pass ran, and from where they were called."""

from __future__ import annotations

import functools
import hashlib
import inspect
import sys
import zlib
from collections.abc import Collection
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

import torch.fx

from magi_fuzz.targets.dictionary import Dictionary
from magi_fuzz.targets.ownership import FX_CORE
from magi_fuzz.targets.reached import Reached, SourceFile

# A feature is the number of a context, shifted, plus an instruction's offset or what a function returned.
_SHIFT = 20
_RETURNED_FALSE = (1 << _SHIFT) - 2
_DEEPEST = 8


@functools.cache
def _digest(file: str) -> str:
    return hashlib.sha256(Path(file).read_bytes()).hexdigest() if Path(file).is_file() else ""


def _label(frame: Any, depth: int) -> int:
    """For a context, a number that is the same in every process."""
    places = [(frame.f_code.co_qualname, frame.f_code.co_firstlineno)]
    for _ in range(min(depth, 2)):
        frame = frame.f_back
        places.append((frame.f_code.co_qualname, frame.f_lasti))
    return zlib.crc32(repr((depth, places)).encode())


class Coverage:
    """Instructions, and not lines, since a guard is often many conditions on one line.

    One helper serves many guards, so it counts apart for each pair of callers and each depth of recursion.
    """

    def __init__(self, dictionary: Dictionary) -> None:
        self._dictionary = dictionary
        self.code = {id(each): each for each in dictionary.code}
        self._foreign: dict[int, CodeType] = {}
        # The functions of libraries to which the pass hands its graph. Their lines are not followed.
        self.delegates: set[str] = set()
        self._contexts: dict[tuple[int, ...], int] = {}
        self._owners: list[CodeType] = []
        self._labels: list[int] = []
        self.features: set[int] = set()

    def _meet(self, frame: FrameType) -> bool:
        """Whether code that reading the pass did not find is its own, as in a module that it imports by name."""
        code, caller = frame.f_code, frame.f_back
        if caller is None or id(caller.f_code) not in self.code:
            return False
        if code.co_flags & inspect.CO_OPTIMIZED and self._dictionary.learn(code, frame.f_globals, caller.f_code):
            self.code |= {id(each): each for each in (*self._dictionary.code, code)}
            return True
        if not code.co_filename.startswith("<"):  # a graph's own code is new each time
            self._foreign[id(code)] = code
        # Calling these is no more than editing, reading or rebuilding a graph.
        if not (code.co_filename.startswith(FX_CORE) or self._dictionary.ownership.is_framework(code, frame.f_globals)):
            given = [frame.f_locals.get(name) for name in code.co_varnames[: code.co_argcount] if name != "self"]
            if any(issubclass(type(each), torch.fx.Graph | torch.fx.GraphModule) for each in given):
                self.delegates.add(code.co_qualname)
        return False

    def __enter__(self) -> None:
        own, foreign, contexts, owners, add = self.code, self._foreign, self._contexts, self._owners, self.features.add

        def on_call(frame: FrameType, event: str, argument: Any) -> Any:
            if id(frame.f_code) in foreign or not (id(frame.f_code) in own or self._meet(frame)):
                return None
            sites: list[int] = []
            caller = frame.f_back
            while caller is not None and id(caller.f_code) in own and len(sites) < _DEEPEST:
                sites.append(id(caller.f_code) + caller.f_lasti)
                caller = caller.f_back
            if (key := (id(frame.f_code), len(sites), *sites[:2])) not in contexts:
                contexts[key] = len(owners) << _SHIFT
                owners.append(frame.f_code)
                self._labels.append(_label(frame, len(sites)))
            context = contexts[key]

            def on_instruction(frame: FrameType, event: str, argument: Any) -> Any:
                add(context + (_RETURNED_FALSE + argument if type(argument) is bool else frame.f_lasti))
                return on_instruction

            frame.f_trace_lines, frame.f_trace_opcodes = False, True
            return on_instruction

        self._previous = sys.gettrace()
        sys._getframe().f_trace_opcodes = True  # or Python 3.12 reports no instructions
        sys.settrace(on_call)

    def __exit__(self, *_: object) -> None:
        sys.settrace(self._previous)

    def instruction(self, feature: int) -> tuple[CodeType, int]:
        """The offset of a returned bool lies beyond the code."""
        return self._owners[feature >> _SHIFT], feature & ((1 << _SHIFT) - 1)

    def files(self, features: Collection[int]) -> dict[str, SourceFile]:
        unreached, every = self.unreached(features), self.unreached(())
        return {file: SourceFile(_digest(file), lines, lines - unreached[file]) for file, lines in every.items()}

    def reached(self) -> Reached:
        stable = (self._labels[each >> _SHIFT] << _SHIFT | self.instruction(each)[1] for each in self.features)
        return Reached(frozenset(stable), self.files(self.features), frozenset(self.delegates))

    def unreached(self, features: Collection[int]) -> dict[str, frozenset[int]]:
        """For each file, the lines in the pass's own functions that none of the features lies on.

        The files of the passes come first. Helpers elsewhere in the package have other callers, and are left out.
        """
        offsets: dict[int, set[int]] = {}
        for code, offset in map(self.instruction, features):
            offsets.setdefault(id(code), set()).add(offset)
        ownership = self._dictionary.ownership
        files = [*ownership.homes, *sorted({code.co_filename for code in self.code.values()})]
        lines: dict[str, set[int]] = {file: set() for file in files if ownership.is_own(file)}
        reached: set[tuple[str, int | None]] = set()
        for key, code in self.code.items():
            # They ran when the pass was built, before any case.
            if code.co_name in ("__init__", "__post_init__", "__init_subclass__") or code.co_filename not in lines:
                continue
            for start, end, line in code.co_lines():
                if line is not None and line != code.co_firstlineno:
                    lines[code.co_filename].add(line)
                if not offsets.get(key, set()).isdisjoint(range(start, end)):
                    reached.add((code.co_filename, line))
        return {file: frozenset(n for n in each if (file, n) not in reached) for file, each in lines.items() if each}
