"""Why a pass did not fire on a program that its author gave."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace

from magi_fuzz.backends.registry import EAGER
from magi_fuzz.targets.conditions import ConditionWatch
from magi_fuzz.targets.loading import Pass, load_pass
from magi_fuzz.targets.reached import Silence
from magi_fuzz.trial.judge import Judge
from magi_fuzz.trial.verdict import Case, Outcome


def example_names(files: Sequence[str], passes: Sequence[Pass]) -> list[str]:
    """In the order of `load_examples`."""
    return [
        *files,
        *(
            os.fspath(example) if isinstance(example, str | os.PathLike) else f"its example {number}"
            for each in passes
            for number, example in enumerate(each.target.examples, start=1)
        ),
    ]


def explain_silence(example: str, case: Case, judge: Judge) -> Silence | None:
    """None if the pass does fire, in the real pipeline."""
    passes = [load_pass(spec, judge.root) for spec in case.target.passes]
    watch = ConditionWatch(judge.subject(case.target).hints(passes))
    verdict = replace(judge, coverage=watch).real(replace(case, backend=EAGER), check_stability=False, explain=True)
    if verdict.outcome is not Outcome.IDLE:
        return None
    return Silence(example, tuple(dict.fromkeys(before for before, _ in verdict.graphs)), watch.conditions())
