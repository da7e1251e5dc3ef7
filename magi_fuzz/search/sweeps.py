"""The calls that a pass looks for are swept, argument by argument, before they are varied at random."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Iterator

from magi_fuzz.domains.tensor_programs.steps import Results, part_of
from magi_fuzz.generators.choices import Choices
from magi_fuzz.generators.variation.sweep import swept
from magi_fuzz.program.data import Program
from magi_fuzz.search.aim import plain_name_of
from magi_fuzz.stages.stage import Stage
from magi_fuzz.targets.dictionary import Dictionary
from magi_fuzz.targets.mentions import Use
from magi_fuzz.tuning import TUNING

# A longer program is cut down to the calls that are swept, although the pass may then no longer fire.
_SHORT = 6


class Sweeps:
    def __init__(self, choices: Choices, stage: Stage, dictionary: Dictionary) -> None:
        self._choices, self._stage = choices, stage
        self._matched = set(map(plain_name_of, dictionary.ops[Use.MATCHED]))
        self._firings = 0
        self._open: deque[Iterator[Program]] = deque()
        # Each op that has been swept, with the matched ops that fed it.
        self._done: set[tuple[str, ...]] = set()

    def __bool__(self) -> bool:
        return bool(self._open)

    def note_firing(self, program: Program) -> None:
        self._firings += 1
        # Spelling a program costs as much as a quick case, and new calls soon stop coming.
        is_due = self._firings <= TUNING.spelled_firings or self._firings % TUNING.spelled_firings == 0
        if not (self._matched and is_due) or len(self._done) >= TUNING.most_sweeps:
            return
        if (spelled := self._stage.in_aten(program)) is None:
            return
        steps = spelled.steps
        matched = [at for at, step in enumerate(steps) if plain_name_of(step.name) in self._matched]
        for at in reversed(matched):
            feeders = [each for each in matched if set(steps[each].defines) & set(steps[at].reads)]
            is_fed_on = any(set(steps[at].defines) & set(steps[each].reads) for each in matched)
            key = tuple(steps[each].op for each in (*feeders, at))
            if key not in self._done and (feeders or not is_fed_on):
                self._done.add(key)
                part, positions = spelled, [at, *feeders]
                if len(steps) > _SHORT:
                    part = part_of(spelled, Results(spelled), [*feeders, at])
                    positions = list(range(len(part.steps)))[::-1]
                self._open.append(itertools.chain([part], swept(self._choices, part, positions)))

    def next(self) -> Program | None:
        """The open sweeps take turns."""
        while self._open:
            if program := next(self._open[0], None):
                self._open.rotate(-1)
                return program
            self._open.popleft()
        return None
