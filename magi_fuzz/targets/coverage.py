"""Which instructions of a pass ran, and from where they were called."""

from __future__ import annotations

import sys
from collections.abc import Collection
from types import CodeType, FrameType
from typing import Any

# A feature is the number of a context, shifted, plus an instruction's offset or what a function returned.
_SHIFT = 20
_RETURNED_FALSE = (1 << _SHIFT) - 2
_DEEPEST = 8


class Coverage:
    """Instructions, and not lines, since a guard is often many conditions on one line.

    One helper serves many guards, so it counts apart for each pair of callers and each depth of recursion.
    """

    def __init__(self, code: Collection[CodeType]) -> None:
        self._code = {id(each): each for each in code}
        self._contexts: dict[tuple[int, ...], int] = {}
        self._owners: list[CodeType] = []
        self.features: set[int] = set()

    def __enter__(self) -> None:
        own, contexts, owners, add = self._code, self._contexts, self._owners, self.features.add

        def on_call(frame: FrameType, event: str, argument: Any) -> Any:
            if id(frame.f_code) not in own:
                return None
            sites: list[int] = []
            caller = frame.f_back
            while caller is not None and id(caller.f_code) in own and len(sites) < _DEEPEST:
                sites.append(id(caller.f_code) + caller.f_lasti)
                caller = caller.f_back
            if (key := (id(frame.f_code), len(sites), *sites[:2])) not in contexts:
                contexts[key] = len(owners) << _SHIFT
                owners.append(frame.f_code)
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

    def unreached(self, features: Collection[int]) -> dict[str, frozenset[int]]:
        """For each file, the lines in the pass's functions that none of the features lies on."""
        offsets: dict[int, set[int]] = {}
        for feature in features:
            offsets.setdefault(id(self._owners[feature >> _SHIFT]), set()).add(feature & ((1 << _SHIFT) - 1))
        lines: dict[str, set[int]] = {}
        reached: set[tuple[str, int | None]] = set()
        for key, code in self._code.items():
            # They ran when the pass was built, before any case.
            if code.co_name in ("__init__", "__post_init__"):
                continue
            for start, end, line in code.co_lines():
                if line is not None and line != code.co_firstlineno:
                    lines.setdefault(code.co_filename, set()).add(line)
                if not offsets.get(key, set()).isdisjoint(range(start, end)):
                    reached.add((code.co_filename, line))
        return {file: frozenset(n for n in numbers if (file, n) not in reached) for file, numbers in lines.items()}
