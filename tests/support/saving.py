"""Saved cases for tests, in a project that holds planted.py."""

from dataclasses import replace

from faults import NEGATION

from magi_fuzz.corpus.format import SavedCase
from magi_fuzz.corpus.store import write_case
from magi_fuzz.trial.verdict import Case, TargetName


def save(project, name, status="new", number=0, kind="value", case=(), **fields):
    target = TargetName((f"planted.py:{name}",), "dynamo")
    saved = SavedCase(f"{number:06x}", replace(Case(NEGATION, target), **dict(case)), kind, "pass", "it is wrong")
    path = project / "corpus" / "planted" / f"{kind}-{saved.id}.json"
    write_case(path, replace(saved, status=status, found_while_fuzzing=target.passes, **fields))
    return path
