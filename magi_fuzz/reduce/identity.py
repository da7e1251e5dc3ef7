"""When two failures are one fault. Worked out afresh by each run, and never saved."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

from magi_fuzz.backends.backend import AOT_AUTOGRAD, DYNAMO, PartKind
from magi_fuzz.backends.registry import backend_named
from magi_fuzz.oracles.kinds import family
from magi_fuzz.trial.verdict import Suspect, TargetName, stopped_midway


@dataclass(frozen=True)
class Signature:
    target: TargetName
    kind: str
    cause: str = ""
    # One rewrite can lack two guards. Needing a write, or losing a keyword, tells them apart most steadily.
    mutates: bool = False
    keywords: frozenset[str] = frozenset()
    # The program's ops and features, where nothing else says what went wrong.
    ops: frozenset[str] = frozenset()
    # The rule that fired: the pass's lines that edited the graph, and the ops that they added.
    rule: frozenset[object] = frozenset()
    before_inductor: bool = False
    # The user's backend, if the fault is its own.
    backend: str = ""

    def matches(self, other: Signature) -> bool:
        """A rule can take an extra step on one graph, such as erasing an operand that nothing else uses."""
        nested = self.rule <= other.rule or other.rule <= self.rule
        return nested and replace(self, rule=other.rule) == other


def _compiler_signature(suspect: Suspect) -> Signature:
    case, failure = suspect.case, suspect.failure
    target, part = case.target.compiler, failure.origin.part
    kind = family(failure.kind)
    # A setting covers the work of many passes and lowerings.
    if part and part.kind is not PartKind.SETTING and not failure.is_excused:
        return Signature(target, kind, str(part))
    if failure.is_excused or failure.difference.cause:
        return Signature(target, kind, failure.difference.cause)
    features = case.domain.features(case.program, case.inductor_settings)
    is_early = backend_named(case.backend).layer in (DYNAMO, AOT_AUTOGRAD)
    return Signature(target, kind, ops=features, before_inductor=is_early)


def signature(suspect: Suspect) -> Signature:
    """Meant for a shrunk case, in which everything left is needed for the failure."""
    failure, program, target = suspect.failure, suspect.case.program, suspect.case.target
    kind, cause, change = failure.kind, failure.difference.cause, failure.change
    if failure.blame == "compiler":
        suspect = suspect.in_own_lane() if failure.beneath else suspect
        backend = backend_named(suspect.case.backend)
        return replace(_compiler_signature(suspect), backend=backend.name if backend.is_users else "")
    if change.entry:  # one wrong entry shows as many kinds, and at each stage
        return Signature(replace(target, stage=None), kind if failure.is_excused else "", change.entry)
    if stopped_midway(failure) or failure.fatal or failure.difference.in_kernel:
        return Signature(target, kind, cause)
    rule = frozenset({*(change.lines - change.tidying), *change.added})
    mutates = suspect.case.domain.mutates(program)
    return Signature(target, kind, cause, mutates, change.lost_keywords, change.erased_whole, rule)


def bucket(suspect: Suspect, known: Iterable[Signature]) -> Signature:
    """A rough grouping of unshrunk cases, which decides how often to spend time shrinking one."""
    own = signature(suspect)
    if suspect.failure.blame == "pass" or not suspect.case.domain.has_general_features:
        return replace(own, ops=frozenset())
    # It goes with the known fault of the compiler that it has most in common with, if it holds all that that needs.
    alike = [each for each in known if each.ops and each.ops <= own.ops and replace(each, ops=own.ops) == own]
    return max(alike, key=lambda each: (len(each.ops), sorted(each.ops)), default=own)


def resembles(suspect: Suspect, known: Collection[Signature]) -> bool:
    """Whether shrinking might show the case to be one of these faults."""
    own = signature(suspect)
    if suspect.failure.blame == "compiler":
        return bucket(suspect, known) in known
    return any(
        each.matches(own) or (each.target == own.target and each.rule and each.rule <= own.rule) for each in known
    )
