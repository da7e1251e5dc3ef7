"""What a pass rewrites is swept, one change at a time, before it is varied at random."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from magi_fuzz.domains.factors import Tier
from magi_fuzz.domains.tensor_programs.neighbours import factors
from magi_fuzz.domains.tensor_programs.steps import Results, part_of
from magi_fuzz.generators.choices import Choices
from magi_fuzz.generators.resizing import with_other_sizes
from magi_fuzz.generators.variation.sweep import squared, swept
from magi_fuzz.program.data import Program
from magi_fuzz.search.aim import plain_name_of
from magi_fuzz.search.seeds import shorter
from magi_fuzz.search.sweeps.comparisons import ComparisonWatch, granting
from magi_fuzz.search.sweeps.surroundings import surroundings
from magi_fuzz.stages.stage import Stage
from magi_fuzz.targets.dictionary import Dictionary
from magi_fuzz.targets.mentions import Use
from magi_fuzz.trial.verdict import Verdict
from magi_fuzz.tuning import TUNING

# A longer program is cut down to the calls that are swept, although the pass may then no longer fire.
_SHORT = 6
_TRIMMING_TRIES = 60


def _rewritten(verdict: Verdict) -> set[str]:
    return {plain_name_of(each[0]) for each in verdict.call_features if isinstance(each, tuple)}


def _in_turns(groups: Iterable[Iterable[Any]]) -> Iterator[Any]:
    return filter(None, itertools.chain.from_iterable(itertools.zip_longest(*groups)))


class Sweeps:
    """`fits` says whether a program is valid and within the contract."""

    def __init__(self, choices: Choices, stage: Stage, dictionary: Dictionary, fits: Callable[[Program], bool]) -> None:
        self._choices, self._stage, self._fits = choices, stage, fits
        self._matched = set(map(plain_name_of, dictionary.ops[Use.MATCHED]))
        self._firings = self._trimmed = 0
        self._open: deque[Iterator[Program]] = deque()
        # Each op that has been swept, with the matched ops that fed it; and the ops of each short program that has.
        self._calls_done: set[tuple[str, ...]] = set()
        self._programs_done: set[tuple[str, ...]] = set()
        self._ops_rewritten: set[str] = set()
        # The program that was given out last, and the verdicts on those that are being trimmed.
        self._latest: Program | None = None
        self._verdicts: dict[int, Verdict | None] = {}
        self.comparisons = ComparisonWatch(dictionary)

    def __bool__(self) -> bool:
        return bool(self._open)

    def _first_fitting(self, ways: Iterable[Iterable[Program]], old: Program) -> Iterator[Program]:
        seen = {repr(old)}
        for programs in ways:
            fresh = (each for each in programs if repr(each) not in seen)
            if (found := next(filter(self._fits, fresh), None)) is not None:
                seen.add(repr(found))
                yield found

    def note(self, program: Program, verdict: Verdict, has_new_code: bool) -> None:
        if id(program) in self._verdicts:
            self._verdicts[id(program)] = verdict
        if not verdict.fired or program is self._latest:
            return
        self._firings += 1
        rewritten = _rewritten(verdict)
        # Spelling a program costs as much as a quick case, and new calls soon stop coming.
        if self._firings <= TUNING.spelled_firings or self._firings % TUNING.spelled_firings == 0:
            self._sweep_schemas(program, self._matched or rewritten)
        is_plain = len(program.calls) == 1 and not (program.dynamic or any(step.blocks for step in program.steps))
        is_news = has_new_code or self._firings == 1 or not rewritten <= self._ops_rewritten
        has_room = len(self._programs_done) < TUNING.most_sweeps and self._trimmed < TUNING.most_trimmed_for_sweeps
        if is_plain and is_news and has_room and verdict.failure is None and len(self._verdicts) < 2:
            wanted = min(rewritten - self._ops_rewritten, default=None)
            self._ops_rewritten |= {wanted} if wanted else set()
            self._trimmed += 1
            self._open.append(self._sweep_program(program, wanted))

    def note_comparisons(self, program: Program) -> None:
        """After a run under `comparisons`."""
        wishes, self.comparisons.wishes = self.comparisons.wishes, []
        ways = (each for wish in wishes for each in granting(self._choices, program, *wish))
        self._open.appendleft(itertools.islice(self._first_fitting(ways, program), TUNING.most_wishes_granted))

    def _sweep_schemas(self, program: Program, ops: set[str]) -> None:
        if not ops or len(self._calls_done) >= TUNING.most_sweeps or not (spelled := self._stage.in_aten(program)):
            return
        steps = spelled.steps
        matched = [at for at, step in enumerate(steps) if plain_name_of(step.name) in ops]
        for at in reversed(matched):
            feeders = [each for each in matched if set(steps[each].defines) & set(steps[at].reads)]
            is_fed_on = any(set(steps[at].defines) & set(steps[each].reads) for each in matched)
            key = tuple(steps[each].op for each in (*feeders, at))
            if key not in self._calls_done and (feeders or not is_fed_on):
                self._calls_done.add(key)
                part, positions = spelled, [at, *feeders]
                if len(steps) > _SHORT:
                    part = part_of(spelled, Results(spelled), [*feeders, at])
                    positions = list(range(len(part.steps)))[::-1]
                self._open.append(filter(self._fits, itertools.chain([part], swept(self._choices, part, positions))))

    def _sweep_program(self, program: Program, wanted: str | None) -> Iterator[Program]:
        """First it is made as short as it can be while the pass still rewrites the wanted op."""
        tries, start = 0, None
        while program is not start:
            for candidate in filter(self._fits, itertools.islice(shorter(start := program), _TRIMMING_TRIES - tries)):
                tries, self._verdicts[id(candidate)] = tries + 1, None
                yield candidate
                verdict = self._verdicts.pop(id(candidate))
                if verdict and verdict.fired and (wanted is None or wanted in _rewritten(verdict)):
                    program, ops = candidate, _rewritten(verdict)
                    self._ops_rewritten |= ops if len(candidate.steps) <= _SHORT else set()
                    break
        if (key := tuple(step.name for step in program.steps)) not in self._programs_done:
            self._programs_done.add(key)
            yield from itertools.islice(self._first_fitting(self._changes(program), program), TUNING.longest_sweep)

    def _changes(self, program: Program) -> Iterator[Sequence[Program] | Iterator[Program]]:
        """For each, the ways to make it. With all sizes equal, many a wrong axis still fits."""

        def also_squared(programs: Iterable[Program]) -> Iterator[Program]:
            yield from (programs := list(programs))
            yield from (other for each in programs for other in squared(self._choices, each))

        if self._stage.builds_symbols:
            yield [with_other_sizes(self._choices, program)]
        found = [each for each in factors(program) if each.value or each.tier is not Tier.STRUCTURE]
        neighbours = [[also_squared(other.programs) for other in each.neighbours] for each in found]
        around = [([each] for each in group) for group in surroundings(program)]
        yield from _in_turns([*neighbours, *around, *around])

    def next(self) -> Program | None:
        """The open sweeps take turns."""
        while self._open:
            if program := next(self._open[0], None):
                self._open.rotate(-1)
                self._latest = program
                return program
            self._open.popleft()
        return None
