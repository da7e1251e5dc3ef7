"""When two failures are one fault. Worked out afresh by each run, and never saved."""

from __future__ import annotations

from dataclasses import dataclass

from magi_fuzz.trial.verdict import Failure, Phase, Suspect, Target


@dataclass(frozen=True)
class Signature:
    target: Target
    kind: str
    cause: str = ""
    rewrite: frozenset[str] = frozenset()
    edits: frozenset[tuple[str, int]] = frozenset()
    # One rewrite can lack two guards. Needing a write is the sign that tells them apart most steadily.
    mutates: bool = False
    ops: frozenset[str] = frozenset()


def signature(suspect: Suspect) -> Signature:
    """Meant for a shrunk case, in which everything left is needed for the failure."""
    failure, program = suspect.failure, suspect.case.program
    kind, cause = failure.kind, failure.difference.cause
    ops = frozenset(step.name.rstrip("_") for step in program.steps)
    if failure.blame == "compiler":
        return Signature(Target(), kind, cause, ops=frozenset() if cause or kind == "signed-zero" else ops)
    target = suspect.case.target
    if failure.fatal or kind == "hang":
        return Signature(target, kind, cause, ops=ops)
    if failure.phase is Phase.PASS and kind == "crash":
        return Signature(target, kind, cause)
    return Signature(target, kind, cause, failure.rewrite, failure.edits, program.mutates)


def bucket(suspect: Suspect) -> Signature:
    """A rough grouping of unshrunk cases, which decides how often to spend time shrinking one."""
    exact = signature(suspect)
    return Signature(exact.target, exact.kind, exact.cause, exact.rewrite, exact.edits, exact.mutates)


def is_same_failure(candidate: Failure, original: Failure) -> bool:
    """Whether a smaller program's failure is still the one being shrunk."""
    alike = (candidate.kind, candidate.difference.cause) == (original.kind, original.difference.cause)
    return alike and candidate.fatal == original.fatal and has_same_origin(candidate, original)


def has_same_origin(candidate: Failure, original: Failure) -> bool:
    stopped_midway = original.phase is Phase.PASS and original.kind in ("crash", "hang")
    return candidate.blame == original.blame and (stopped_midway or candidate.edits <= original.edits)
