"""Explains the fault of each zoo pass, times that, and checks what is said on programs that explaining never saw.

python benchmarks/explanations.py [--only NAME,NAME] [--witnesses] [--samples 20] [--seed 1]

The program is the first that a seeded search fails on, shrunk; with `--witnesses`, or if there is none, the zoo's own.

"Right" is checked on fresh random values, and for a sentence with "only when" also on random dtypes, sizes and ranks.
"Wrong" and "Any" are checked on fresh values, and on random dtypes, sizes and ranks where those are said not to matter.
"""

from __future__ import annotations

import argparse
import contextlib
import math
import statistics
import time
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from zoo_score import PARTS, index_of

from magi_fuzz import assumptions, import_program
from magi_fuzz.assumptions.checks import broken_by
from magi_fuzz.domains.tensor_programs.rules import is_valid
from magi_fuzz.generators.choices import Rejected, SeededChoices
from magi_fuzz.generators.programs import Options
from magi_fuzz.generators.variation import inputs as edits
from magi_fuzz.program.data import Program
from magi_fuzz.reduce.conditions import Result, Varied, sentence_for
from magi_fuzz.reduce.explainer import Explainer
from magi_fuzz.reduce.orders import ReduceOrder
from magi_fuzz.reduce.reducer import reduce
from magi_fuzz.report import why
from magi_fuzz.search.orders import SearchOrder
from magi_fuzz.search.scheduler import Scheduler
from magi_fuzz.trial.judge import Judge
from magi_fuzz.trial.verdict import Case, Outcome, Suspect, TargetName

_ZOO = Path(__file__).resolve().parent / "zoo"
_EDITS = {"dtype": [edits.other_dtype], "shape": [edits.other_size, edits.other_rank]}
_SPECIAL = (assumptions.FINITE, assumptions.MODERATE, assumptions.NONEMPTY)
# Some passes are also wrong on infinities, which is not the fault that the index describes.
_FINITE = assumptions.Scope(frozenset({assumptions.FINITE}))
_MOST_CASES, _DRAWS = 3000, 12


def shrunk(target: TargetName, witness: Path, judge: Judge, seed: int | None) -> Suspect:
    order, suspect = SearchOrder(target, "cpu", str(seed), 1, math.inf, judge.timeout, scope=_FINITE), None
    scheduler = Scheduler(order, judge.root)
    for _ in range(0 if seed is None else _MOST_CASES):
        if (suspect := scheduler.run(order, judge).suspect) and not suspect.failure.is_excused:
            break
    else:
        case = Case(import_program(witness), target)
        suspect = Suspect(case, judge.real(case).failure)
    case = reduce(ReduceOrder(suspect, frozenset(), 60, judge.timeout), judge).suspect.case
    return Suspect(case, judge.real(case).failure)


class Sampler:
    def __init__(self, suspect: Suspect, judge: Judge, count: int) -> None:
        self._case, self._judge, self._choices = suspect.case, judge, SeededChoices("samples")
        self._count = count if judge.direct(suspect.case) else max(2, count // 7)
        self._ruled_out = set(_SPECIAL) - broken_by(suspect.case.program, frozenset(), _SPECIAL)
        self._needs = frozenset(suspect.failure.explanation.needs)
        self.judged = 0

    def _edited(self, program: Program, kinds: list[Any]) -> Iterator[Program]:
        """Each call alike, but for one that has several, only on other values."""
        for _ in range(self._count):
            with contextlib.suppress(Rejected):
                changed = program
                for edit in [self._choices.pick(kinds)] if kinds and len(program.calls) == 1 else []:
                    changed = edit(self._choices, program, Options())
                singles = (replace(changed, calls=(call,)) for call in changed.calls)
                calls = [edits.other_values(self._choices, each, Options()).calls[0] for each in singles]
                changed = replace(changed, calls=tuple(calls))
                if is_valid(changed) and not broken_by(changed, frozenset(), self._ruled_out):
                    yield changed

    def _fails(self, program: Program) -> bool | None:
        case = replace(self._case, program=program)
        verdict = self._judge.direct(case) or self._judge.real(case, False)
        self.judged += 1
        if verdict.outcome not in (Outcome.PASSED, Outcome.FAILED):
            return None
        return verdict.failure is not None and not verdict.failure.is_excused

    def wrongly_right(self, program: Program, kinds: list[Any]) -> Program | None:
        return next((each for each in self._edited(program, kinds) if self._fails(each)), None)

    def wrongly_wrong(self, program: Program, kinds: list[Any]) -> Program | None:
        """One that fires, and is right on its own values and on all that are drawn for it."""
        for each in self._edited(program, kinds) if kinds else [program]:
            if broken_by(each, frozenset(), self._needs) == self._needs and self._fails(each) is False:
                draws = (other for _ in range(_DRAWS) for other in self._edited(each, []))
                if not any(map(self._fails, draws)):
                    return each
        return None


def refutations(suspect: Suspect, found: list[Varied], sampler: Sampler) -> Iterator[tuple[str, Program]]:
    conditions = suspect.failure.explanation.conditions
    needed = {each.factor.name.split()[-1] for each in found if each.is_needed}
    for varied in (each for each in found if each.is_needed and sentence_for(each) in conditions):
        sentence = sentence_for(varied)
        others = [edit for name, kinds in _EDITS.items() if name not in needed for edit in kinds]
        for trial in varied.gave(Result.RIGHT):
            if program := sampler.wrongly_right(trial.program, others if "only when" in sentence else []):
                yield sentence, program
        for trial in varied.gave(Result.WRONG):
            if program := sampler.wrongly_wrong(trial.program, []):
                yield sentence, program
    for sentence in (each for each in conditions if each.startswith("Any ")):
        for name in (name for name in _EDITS if name in sentence.replace(",", "").split()):
            if program := sampler.wrongly_wrong(suspect.case.program, _EDITS[name]):
                yield f"{sentence} ({name})", program


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only")
    parser.add_argument("--witnesses", action="store_true")
    parser.add_argument("--samples", type=int, default=20)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    seconds, refuted, judged = [], [], 0
    for part in (PARTS["unaided"], PARTS["later"]):
        for name, row in index_of(part).items():
            if options.only and name not in options.only.split(","):
                continue
            folder, judge = _ZOO / part.folder, Judge(_ZOO, 0.25 if row["symptom"] == "hang" else 10)
            target = TargetName((f"{part.folder}/{name}.py:run",), row["stage"])
            seed = None if options.witnesses else options.seed
            suspect = shrunk(target, folder.parent / "witness" / f"{name}.py", judge, seed)
            start, explainer = time.monotonic(), Explainer(suspect, judge, math.inf)
            suspect = suspect.explained(explainer.explain())
            seconds.append(time.monotonic() - start)
            print(f"\n{name} ({seconds[-1]:.1f} s): {row['fault']}")
            lines = [*suspect.case.domain.lines(suspect.case.program, "cpu"), why.text(suspect.failure, _ZOO)]
            print("\n".join(f"    {line}" for line in "\n".join(lines).splitlines() if line))
            print(f"    told by: {', '.join(sorted(suspect.failure.explanation.factors))}", flush=True)
            sampler = Sampler(suspect, judge, options.samples)
            for sentence, program in refutations(suspect, explainer.found, sampler) if options.samples else ():
                refuted.append(name)
                print(f"  REFUTED: {sentence}\n{program}")
            judged += sampler.judged
    print(f"\nExplaining took a median of {statistics.median(seconds):.2f} s, and at most {max(seconds):.1f} s.")
    print(f"{judged:,} sampled programs refuted sentences about {len(set(refuted))} of {len(seconds)} passes.")


if __name__ == "__main__":
    main()
