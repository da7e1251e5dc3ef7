"""What a run could not finish: failures that it ended on, and cases on which magi-fuzz itself failed."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from pathlib import Path

from magi_fuzz.corpus import store
from magi_fuzz.corpus.format import SavedCase, dumps
from magi_fuzz.errors import InternalError
from magi_fuzz.oracles.difference import Difference
from magi_fuzz.settings import Settings
from magi_fuzz.trial.verdict import Failure, Phase, Suspect
from magi_fuzz.workers.messages import Plan


def _path(settings: Settings, folder: str, content: object, suffix: str) -> Path:
    """Never `.json`, so that in a corpus it is not taken for a finding."""
    name = hashlib.sha256(repr(content).encode()).hexdigest()[:6]
    return (settings.cache or settings.corpus) / folder / f"{name}{suffix}"


def as_saved(suspect: Suspect) -> SavedCase:
    difference = suspect.failure.difference
    words = difference.title, difference.expected, difference.actual
    return SavedCase("", suspect.case.on_any_gpu(), difference.kind, suspect.failure.blame, *words)


def keep(suspect: Suspect, settings: Settings) -> Path:
    saved = as_saved(suspect)
    store.write_case(path := _path(settings, "unconfirmed", dumps(saved), ".case"), saved)
    return path


def kept(settings: Settings, plan: Plan, problems: list[str]) -> Iterator[tuple[Path, Suspect]]:
    """Those of this run's targets."""
    cases, unreadable = store.read_cases(sorted(_path(settings, "unconfirmed", "", "").parent.glob("*.case")))
    problems += unreadable
    for path, saved in cases.items():
        theirs = saved.case.target
        if any(
            theirs == target.compiler or (theirs.stage == target.stage and {*theirs.passes} <= {*target.passes})
            for target in plan.targets
        ):
            difference = Difference(saved.kind, saved.title, saved.expected, saved.actual)
            yield path, Suspect(saved.case, Failure(difference, saved.blame, Phase.OURS))


def save_error(error: InternalError, settings: Settings) -> Path:
    case = f"\n{dumps(SavedCase('', error.case.on_any_gpu(), 'crash', 'pass', ''))}" if error.case else ""
    store.write_whole(path := _path(settings, "internal-errors", str(error), ".txt"), f"{error}{case}")
    return path
