"""Finds where a pass fires in a model. Each try is a case of the search, so a fault shows on the way."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Generator, Iterator, Sequence

from magi_fuzz.domains.tensor_programs.cutting import WIDTH, Windows, downsized, elements_of
from magi_fuzz.program.data import Program
from magi_fuzz.tuning import TUNING

# Gives programs to try, and in the end an answer.
Tries = Generator[Program, None, int]
# The steps on either side of a pattern that its seed keeps.
_SURROUNDINGS = 2


def is_light(model: Program) -> bool:
    return elements_of(model) <= TUNING.most_elements_run


class Neighbourhoods:
    """`found` is told each small program around a place where the pass fires."""

    def __init__(self, models: Sequence[Program], found: Callable[[Program], None]) -> None:
        self._found, self._patterns = found, set[tuple[str, ...]]()
        self._tries = itertools.chain.from_iterable(map(self._search, models))
        self._tried: Program | None = None
        self._fired = False

    def next(self) -> Program | None:
        self._tried = next(self._tries, None)
        self._fired = False
        return self._tried

    def note(self, program: Program, fired: bool) -> None:
        self._fired |= fired and program is self._tried

    def _search(self, model: Program) -> Iterator[Program]:
        windows, known = Windows(model), len(self._patterns)

        def small(window: range) -> Program:
            return downsized(windows.part(window))

        # The pattern may be longer than a window, or need the model's own sizes.
        for width, cut in ((WIDTH, small), (3 * WIDTH, small), *([(WIDTH, windows.part)] if is_light(model) else [])):
            for window in windows.covering(width) if len(self._patterns) == known else ():
                yield from self._search_window(model, window, cut)
        if is_light(model):
            yield model

    def _search_window(self, model: Program, window: range, cut: Callable[[range], Program]) -> Iterator[Program]:
        start, stop = window.start, window.stop
        for _ in range(TUNING.sites_in_a_window):
            if start >= stop or len(self._patterns) >= TUNING.most_neighbourhoods:
                return
            yield cut(range(start, stop))
            if not self._fired:
                return
            end = yield from self._last_firing(stop, start, lambda at, start=start: cut(range(start, at)))
            start = yield from self._last_firing(start, end, lambda at, end=end: cut(range(at, end)))
            if (pattern := tuple(step.op for step in model.steps[start:end])) not in self._patterns:
                self._patterns.add(pattern)
                self._found(cut(range(start, end)))
                self._found(cut(range(start - _SURROUNDINGS, end + _SURROUNDINGS)))
            start += 1

    def _last_firing(self, firing: int, idle: int, cut: Callable[..., Program]) -> Tries:
        """Bisects for one end of a run of steps."""
        while abs(firing - idle) > 1:
            yield cut(middle := (firing + idle) // 2)
            firing, idle = (middle, idle) if self._fired else (firing, middle)
        return firing
