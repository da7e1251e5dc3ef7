"""What a pass rewrites is swept, one change at a time, before it is varied at random."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any

from magi_fuzz.domains.factors import Neighbour, Tier
from magi_fuzz.domains.tensor_programs.neighbours import arguments, factors, inputs
from magi_fuzz.domains.tensor_programs.steps import Results, part_of
from magi_fuzz.generators.choices import Choices
from magi_fuzz.generators.resizing import with_other_sizes
from magi_fuzz.generators.variation.sweep import enlarged, squared, swept
from magi_fuzz.program.data import Program
from magi_fuzz.search.aim import plain_name_of
from magi_fuzz.search.seeds import shorter
from magi_fuzz.search.sweeps.comparisons import ComparisonWatch, granting
from magi_fuzz.search.sweeps.surroundings import SURROUNDINGS, with_sizes_asked
from magi_fuzz.stages.stage import Stage
from magi_fuzz.targets.dictionary import Dictionary
from magi_fuzz.targets.mentions import Use
from magi_fuzz.trial.verdict import Outcome, Verdict
from magi_fuzz.tuning import TUNING

# A longer program is cut down to the calls that are swept, although the pass may then no longer fire.
_SHORT = 6
_TRIMMING_TRIES, _OPEN_AT_ONCE = 40, 3
# What a walk changes, with its weight.
_WALKED = {
    arguments.arguments: 8,
    inputs.shapes: 3,
    inputs.layouts: 2,
    inputs.dtypes: 2,
    inputs.single_shapes: 2,
    arguments.ops: 1,
}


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
        self._unopened: deque[Iterator[Program]] = deque()
        self._open: deque[Iterator[Program]] = deque()
        self._later: deque[Iterator[Program]] = deque()
        # Each op that has been swept, with the matched ops that fed it; and the ops of each short program that has.
        self._calls_done: set[tuple[str, ...]] = set()
        self._programs_done: set[tuple[str, ...]] = set()
        self._ops_rewritten: set[str] = set()
        # The program that was given out last, and the verdicts on those that are being trimmed.
        self._latest: Program | None = None
        self._verdicts: dict[int, Verdict | None] = {}
        self.comparisons = ComparisonWatch(dictionary)
        # Programs to run once more, under `comparisons`.
        self.to_watch: deque[Program] = deque()
        self._watched = 0

    def watch(self, program: Program) -> None:
        self._watched += 1
        self.to_watch += [program] if self._watched <= TUNING.most_comparison_runs else []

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
        if has_new_code and self._matched and not program.dynamic:
            self._watch_calls(program)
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
        if is_plain and is_news and has_room and verdict.failure is None:
            wanted = min(rewritten - self._ops_rewritten, default=None)
            self._ops_rewritten |= {wanted} if wanted else set()
            self._trimmed += 1
            self._unopened.append(self._sweep_program(program, wanted))

    def note_comparisons(self, program: Program) -> None:
        """After a run under `comparisons`."""
        wishes, self.comparisons.wishes = self.comparisons.wishes, []
        ways = (each for wish in wishes for each in granting(self._choices, program, *wish))
        self._open.appendleft(itertools.islice(self._first_fitting(ways, program), TUNING.most_wishes_granted))

    def _watch_calls(self, program: Program) -> None:
        """Each matched call by itself. Its operands are then inputs, whose sizes and dtypes can be changed."""
        if self._watched < TUNING.most_comparison_runs and (spelled := self._stage.in_aten(program)):
            results = Results(spelled)
            matched = {
                step.op: at for at, step in enumerate(spelled.steps) if plain_name_of(step.name) in self._matched
            }
            for alone in filter(self._fits, (part_of(spelled, results, [at]) for at in list(matched.values())[:3])):
                self.watch(alone)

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
                self._open.append(self._sweep_calls(part, positions))

    def _sweep_calls(self, program: Program, positions: list[int]) -> Iterator[Program]:
        verdict = (yield from self._tried(program)) if self._fits(program) else None
        if verdict and verdict.fired and len(program.steps) == len(positions):
            self._later.append(self._walk(program))
        yield from self._then_later(filter(self._fits, swept(self._choices, program, positions)))
        # Last, since a fault with symbolic sizes may take the rest of a short run to shrink.
        yield from self._first_fitting(self._asking_sizes(program), program) if verdict and verdict.fired else ()

    def _then_later(self, programs: Iterator[Program]) -> Iterator[Program]:
        yield from itertools.islice(programs, TUNING.first_changes)
        self._later.append(itertools.islice(programs, TUNING.later_changes))

    def _sweep_program(self, program: Program, wanted: str | None) -> Iterator[Program]:
        """First it is made as short as it can be while the pass still rewrites the wanted op."""
        if len(self._programs_done) >= TUNING.most_sweeps:
            return
        tries, start = 0, None
        while program is not start:
            for candidate in filter(self._fits, itertools.islice(shorter(start := program), _TRIMMING_TRIES - tries)):
                tries, verdict = tries + 1, (yield from self._tried(candidate))
                if verdict and verdict.fired and (wanted is None or wanted in _rewritten(verdict)):
                    program, ops = candidate, _rewritten(verdict)
                    self._ops_rewritten |= ops if len(candidate.steps) <= _SHORT else set()
                    break
        if (key := tuple(step.name for step in program.steps)) not in self._programs_done:
            self._programs_done.add(key)
            self.watch(program)
            self._later.append(self._walk(program))
            self._sweep_schemas(program, self._matched or self._ops_rewritten)
            yield from self._then_later(self._first_fitting(self._changes(program), program))

    def _ways(self, neighbour: Neighbour) -> Iterator[Program]:
        """With all sizes equal, many a wrong axis still fits."""
        yield from neighbour.programs
        yield from (other for each in neighbour.programs for other in squared(self._choices, each))

    def _asking_sizes(self, program: Program) -> Iterator[list[Program]]:
        return ([with_other_sizes(self._choices, each)] for each in filter(self._fits, with_sizes_asked(program)))

    def _changes(self, program: Program) -> Iterator[Iterable[Program]]:
        """For each, the ways to make it. Every factor gets a first other value before any gets a second."""
        if self._stage.builds_symbols or len(self._programs_done) <= TUNING.captured_symbolic_sweeps:
            yield [with_other_sizes(self._choices, program)]
            yield from self._asking_sizes(program)
        found = [each for each in factors(program) if each.value or each.tier is not Tier.STRUCTURE]
        neighbours = [[self._ways(other) for other in each.neighbours] for each in found]
        around = [([each] for each in group(program)) for group in SURROUNDINGS]
        yield from _in_turns([*neighbours, *around, *around])

    def _some_change(self, program: Program) -> Iterable[Program]:
        choices = self._choices
        if choices.chance(0.35):
            return choices.shuffled(list(itertools.islice(choices.pick(SURROUNDINGS)(program), 40)))[:3]
        found = list(choices.weighted(list(_WALKED), list(_WALKED.values()))(program))
        # An author forgets the arguments that are usually left at their defaults.
        factor = choices.weighted(found, [1 if each.is_notable else 3 for each in found]) if found else None
        others = [each for each in factor.neighbours if not each.may_mask] if factor else []
        return (way for other in choices.shuffled(others)[:3] for way in other.programs)

    def _walk(self, start: Program) -> Iterator[Program]:
        """Changes pile up for as long as the pass still fires, since many faults take two at once."""
        program = start
        for number in range(TUNING.longest_walk):
            is_over = number % TUNING.changes_piled == 0 or len(program.steps) > len(start.steps) + 3
            program = start if is_over else program
            # Larger inputs leave room for other bounds and steps.
            is_enlarged = is_over and self._choices.chance(0.5)
            ways = enlarged(self._choices, start) if is_enlarged else self._some_change(program)
            for changed in self._first_fitting([ways], program):
                verdict = yield from self._tried(changed)
                program = changed if verdict and verdict.fired and verdict.outcome is Outcome.PASSED else program

    def _tried(self, program: Program) -> Generator[Program, None, Verdict | None]:
        self._verdicts[id(program)] = None
        yield program
        return self._verdicts.pop(id(program), None)

    def next(self) -> Program | None:
        """Each sweep gets most cases while it is new, and the open ones take turns."""
        if self._unopened and len(self._open) < _OPEN_AT_ONCE:
            self._open.append(self._unopened.popleft())
        is_new = bool(self._open) and self._choices.chance(TUNING.sweep_share)
        sweeps = self._open if is_new else self._later if self._choices.chance(TUNING.later_sweep_share) else deque()
        while sweeps:
            sweep = sweeps.popleft()
            if program := next(sweep, None):
                sweeps.append(sweep)
                self._latest = program
                return program
        return None
