"""What the passes have been given in this process, for when a failure turns out to depend on it."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection
from dataclasses import replace

from magi_fuzz.trial.verdict import EarlierCalls, TargetName

# Of the first cases, which fill a cache, and of the latest.
_KEPT = 1000


class History:
    def __init__(self) -> None:
        self.length = 0
        self._first: list[tuple[int, TargetName, EarlierCalls]] = []
        self._latest: deque[tuple[int, TargetName, EarlierCalls]] = deque()
        # The calls between those, which a pass may have counted.
        self._forgotten: dict[TargetName, EarlierCalls] = {}

    def note(self, target: TargetName, earlier: EarlierCalls) -> None:
        (self._first if self.length < _KEPT else self._latest).append((self.length, target, earlier))
        self.length += 1
        if len(self._latest) > _KEPT:
            _, target, oldest = self._latest.popleft()
            count = sum(oldest.calls) + (self._forgotten[target].calls[0] if target in self._forgotten else 0)
            self._forgotten[target] = replace(oldest, calls=(count,))

    def before(self, length: int, passes: Collection[str]) -> tuple[EarlierCalls, ...]:
        """What any of these passes had been given when the history was this long."""
        entries = [*self._first, *((_KEPT, *each) for each in self._forgotten.items()), *self._latest]
        return tuple(earlier for at, target, earlier in entries if at < length and {*target.passes} & {*passes})


HISTORY = History()
