"""When two failures are one fault. Worked out afresh by each run, and never saved."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any

from magi_fuzz.backends.backend import AOT_AUTOGRAD, DYNAMO, INDUCTOR, Part, PartKind
from magi_fuzz.backends.registry import backend_named
from magi_fuzz.oracles.kinds import KINDS, family, shows_alike
from magi_fuzz.trial.verdict import Case, Suspect, TargetName, stopped_midway

# A pass that rebuilds the whole graph runs many lines, of which a few depend on what else the graph holds.
_LINES_FOR_EACH_STRAY = 6
_MOST_STEPS_EXPLAINED = 24
# So many programs have these features that they tie no two faults together.
_EVERYDAY = frozenset({"write", "view", "to", "constant", "gradients", "symbols", "scalars"})
# Each of these does one thing, where a pass of Inductor's does many.
_NARROW = (PartKind.PATTERN, PartKind.DECOMPOSITION, PartKind.LOWERING)


def _are_nested(first: frozenset[Any], second: frozenset[Any]) -> bool:
    return first <= second or second <= first


@dataclass(frozen=True)
class Mechanism:
    """What a shrunk fault of the compiler's comes of, whichever kind it shows as."""

    # A weak spot that is one cause, in all its forms.
    name: str = ""
    part: Part | None = None
    features: frozenset[str] = frozenset()
    before_inductor: bool = False

    def matches(self, other: Mechanism) -> bool:
        if self.name or other.name:
            return self.name == other.name
        if self.part and other.part:
            return self.part == other.part and (self.part.kind in _NARROW or "write" in self.features & other.features)
        # A write turns a wrong alias into a wrong value.
        is_alike = self.features - {"write"} == other.features - {"write"} and bool(self.features - _EVERYDAY)
        return is_alike and self.before_inductor == other.before_inductor


@dataclass(frozen=True)
class Signature:
    target: TargetName
    kind: str
    cause: str = ""
    # What tells two faults of one rewrite apart before they are explained: needing a write, or losing a keyword.
    mutates: bool = False
    keywords: frozenset[str] = frozenset()
    # The program's ops and features, where nothing else says what went wrong.
    ops: frozenset[str] = frozenset()
    # The rule that fired: the pass's lines that edited the graph, and the ops that they added.
    rule: frozenset[object] = frozenset()
    before_inductor: bool = False
    # The user's backend, if the fault is its own.
    backend: str = ""

    # The lines alone; or, if the pass did not finish, where it stops.
    lines: frozenset[object] = frozenset()
    stops: frozenset[str] = frozenset()
    # What the fault depends on, once it has been explained.
    factors: frozenset[str] | None = None
    mechanism: Mechanism | None = None

    def looks_like(self, other: Signature) -> bool:
        """A rule can take an extra step on one graph, such as erasing an operand that nothing else uses."""
        is_same_compiler = (self.target, self.backend) == (other.target, other.backend)
        if is_same_compiler and self.mechanism and other.mechanism and self.mechanism.matches(other.mechanism):
            return True
        unlike = {name: getattr(other, name) for name in ("rule", "lines", "stops", "factors", "mechanism")}
        return _are_nested(self.rule, other.rule) and replace(self, **unlike) == other

    def shares_lines(self, other: Signature) -> bool:
        is_alike = self.target == other.target and self.target.blame == "pass" and bool(self.lines) == bool(other.lines)
        common, fewer = len(self.lines & other.lines), min(len(self.lines), len(other.lines))
        if self.stops or other.stops:
            return is_alike and not self.stops.isdisjoint(other.stops)
        return is_alike and common >= fewer - fewer // _LINES_FOR_EACH_STRAY

    def matches(self, other: Signature) -> bool:
        """Explained faults are one if they have the same lines and conditions, whatever op or kind shows them."""
        if self.factors is None or other.factors is None:
            return self.looks_like(other)
        if self.factors or other.factors:
            is_alike = bool(self.factors and other.factors) and _are_nested(self.factors, other.factors)
        else:
            is_alike = shows_alike(self.kind, other.kind) and _are_nested(self.rule, other.rule)
        return is_alike and self.shares_lines(other)


def mechanism_of(case: Case, kind: str, part: Part | None) -> Mechanism | None:
    """None where the kind or the error is all that tells it from other faults."""
    if KINDS[kind].is_excused or not case.domain.has_general_features:
        return None
    features = case.domain.features(case.program, case.inductor_settings)
    if {"write", "shared inputs"} <= features:
        return Mechanism("a write to inputs that share storage")
    if KINDS[kind].is_death:
        return None
    part = None if part and part.kind is PartKind.SETTING else part
    # Inductor gives each output the strides that tracing predicts, and tracing is wrong about those of many ops.
    if kind == "stride" and backend_named(case.backend).layer == INDUCTOR and not part and "write" not in features:
        return Mechanism("strides that tracing predicts")
    if kind == "stride" and backend_named(case.backend).layer == AOT_AUTOGRAD and not part and "write" in features:
        return Mechanism("a write that is replaced by an op with another layout")
    return Mechanism("", part, features, backend_named(case.backend).layer in (DYNAMO, AOT_AUTOGRAD))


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


def signature(suspect: Suspect, is_shrunk: bool = True) -> Signature:
    """Meant for a shrunk case, in which everything left is needed for the failure."""
    failure, program, target = suspect.failure, suspect.case.program, suspect.case.target
    kind, cause, change = failure.kind, failure.difference.cause, failure.change
    if failure.blame == "compiler":
        suspect = suspect.in_own_lane() if failure.beneath else suspect
        backend = backend_named(suspect.case.backend)
        # A user's backend has weak spots of its own.
        is_comparable = is_shrunk and not (backend.is_users or failure.difference.in_stream)
        mechanism = mechanism_of(suspect.case, kind, failure.origin.part) if is_comparable else None
        return replace(
            _compiler_signature(suspect), backend=backend.name if backend.is_users else "", mechanism=mechanism
        )
    if change.entry:  # one wrong entry shows as many kinds, and at each stage
        return Signature(replace(target, stage=None), kind if failure.is_excused else "", change.entry)
    if failure.fatal or failure.difference.in_kernel:
        return Signature(target, kind, cause)
    # An excused kind must never speak for another, and an unstable pass is so whatever else is wrong with it.
    is_apart = failure.is_excused or kind == "unstable"
    factors = None if is_apart or failure.explanation is None else failure.explanation.factors
    if stopped_midway(failure):
        stops = {cause or kind, *(failure.explanation.other_stops if failure.explanation else ())}
        return Signature(target, kind, cause, stops=frozenset(stops), factors=factors)
    lines, mutates = change.lines - change.tidying, suspect.case.domain.mutates(program)
    own = Signature(target, kind, cause, mutates, change.lost_keywords, change.erased_whole, lines | change.added)
    return replace(own, lines=lines, factors=factors)


def can_be_explained(suspect: Suspect) -> bool:
    """Neighbours are judged in one process, which a fatal fault would end and a pass with state would spoil."""
    case, failure = suspect.case, suspect.failure
    is_small = case.size is not None and case.size <= _MOST_STEPS_EXPLAINED
    return failure.blame == "pass" and is_small and not (failure.fatal or failure.needs_error or case.earlier)


def bucket(suspect: Suspect, known: Iterable[Signature]) -> Signature:
    """A rough grouping of unshrunk cases, which decides how often to spend time shrinking one."""
    own = signature(suspect, is_shrunk=False)
    if suspect.failure.blame == "pass" or not suspect.case.domain.has_general_features:
        return replace(own, ops=frozenset())
    # It goes with the known fault of the compiler that it has most in common with, if it holds all that that needs.
    plain = (replace(each, mechanism=None) for each in known)
    alike = [each for each in plain if each.ops and each.ops <= own.ops and replace(each, ops=own.ops) == own]
    return max(alike, key=lambda each: (len(each.ops), sorted(each.ops)), default=own)


def resembles(suspect: Suspect, known: Collection[Signature]) -> bool:
    """Whether shrinking might show the case to be one of these faults."""
    own = signature(suspect)
    if suspect.failure.blame == "compiler":
        return any(map(own.looks_like, known)) or any(map(bucket(suspect, known).looks_like, known))
    return any(
        each.looks_like(own) or (each.target == own.target and each.rule and each.rule <= own.rule) for each in known
    )
