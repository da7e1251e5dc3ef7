"""What goes into a trial and what comes out. Plain data, which crosses between processes."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, IntEnum
from typing import Any

from magi_fuzz.assumptions import Scope
from magi_fuzz.backends.backend import Part
from magi_fuzz.backends.registry import EAGER, backend_named
from magi_fuzz.domains import domain_at, domain_of
from magi_fuzz.domains.domain import Domain
from magi_fuzz.oracles.difference import Difference
from magi_fuzz.oracles.kinds import KINDS
from magi_fuzz.targets.reached import Reached

NEEDS_LOWERING = "the graph holds a lowering pattern, which only Inductor can run"


@dataclass(frozen=True)
class TargetName:
    """Passes applied in order at a stage. With none, the compiler itself is the target."""

    passes: tuple[str, ...] = ()
    stage: str | None = None

    @property
    def name(self) -> str:
        return ",".join(self.passes) or "compiler"

    @property
    def blame(self) -> str:
        """Whose faults a run of this target looks for."""
        return "pass" if self.passes else "compiler"

    @property
    def domain(self) -> Domain[Any]:
        return domain_at(self.stage)

    @property
    def compiler(self) -> TargetName:
        """What is left to test without the passes."""
        return TargetName((), self.domain.stage)

    def __str__(self) -> str:
        return f"{self.name} at {self.stage}" if self.passes else self.domain.compiler


@dataclass(frozen=True)
class EarlierCalls:
    """A program whose graphs the pass was given before the one that it gets wrong."""

    program: Any
    # How many times each of its graphs was given.
    calls: tuple[int, ...]


@dataclass(frozen=True)
class Case:
    # Of any domain.
    program: Any
    target: TargetName
    backend: str = EAGER
    device: str = "cpu"
    # Settings of torch, by their full names.
    torch_config: Mapping[str, bool | int] = field(default_factory=dict)
    # Specs, beside the target's, whose modules define the program's custom ops.
    imports: tuple[str, ...] = ()
    # The PYTHONHASHSEED that it runs under. With None, any.
    hash_seed: int | None = None
    # For a pass that keeps state. Such a case needs a process in which the pass has not run.
    earlier: tuple[EarlierCalls, ...] = ()
    # As in format 1 of the corpus, every backward pass starts from 1, 2, 3, 1, 2, 3.
    ramp_cotangents: bool = False
    scope: Scope = field(default_factory=Scope)

    @property
    def inductor_settings(self) -> dict[str, bool | int]:
        return {name: value for name, value in self.torch_config.items() if "._inductor." in name}

    @property
    def domain(self) -> Domain[Any]:
        return domain_of(self.program)

    @property
    def is_compiled(self) -> bool:
        """Whether it goes on from the pass lane to a compiler."""
        return bool(backend_named(self.backend).compiles)

    @property
    def tests_nothing(self) -> bool:
        return not (self.target.passes or self.is_compiled)

    @property
    def is_called_again(self) -> bool:
        return self.domain.is_called_again(self.program)

    def on_any_gpu(self) -> Case:
        """As it is saved."""
        return replace(self, device="cuda") if self.device.startswith("cuda:") else self

    def with_needed_imports(self) -> Case:
        programs = (self.program, *(each.program for each in self.earlier))
        return self if any(map(self.domain.has_custom_ops, programs)) else replace(self, imports=())

    @property
    def size(self) -> int | None:
        """The program's steps, or the kernel's statements."""
        return self.domain.size(self.program)

    @property
    def op_names(self) -> frozenset[str]:
        return self.domain.op_names(self.program)


class Phase(IntEnum):
    """Whose code is running, and so who is blamed if the process dies."""

    OURS = 0
    PASS = 1
    REWRITTEN = 2
    COMPILER = 3
    # A target's `before` or `accepts`.
    SETUP = 4


@dataclass(frozen=True)
class Change:
    """What a pass did to a program's graphs. Ops are named without their spelling or overload."""

    # The pass's lines that led to an edit.
    lines: frozenset[tuple[str, int]] = frozenset()
    before: frozenset[str] = frozenset()
    after: frozenset[str] = frozenset()
    # The ops that there are more of afterwards, and the keywords that there are fewer of.
    added: frozenset[str] = frozenset()
    lost_keywords: frozenset[str] = frozenset()
    # Of `lines`, those that erased what the rewrite left unused. Whether they run depends on the surroundings.
    tidying: frozenset[tuple[str, int]] = frozenset()
    # Of a target that is made of independent entries, the one to blame.
    entry: str = ""
    # For people: the line to look at first, and the calls that went and came. If the pass stopped, where and on what.
    main_line: tuple[str, int] | None = None
    rewrite: str = ""

    @property
    def erased_whole(self) -> frozenset[str]:
        """The ops of a graph that the pass emptied. With nothing around them, they are the fault."""
        return frozenset() if self.after or self.lost_keywords else self.before


@dataclass(frozen=True)
class Origin:
    """Where in torch.compile a fault lies."""

    # Dynamo, AOTAutograd or Inductor
    layer: str = ""
    # The pattern, pass, setting, decomposition or lowering without which the fault is gone.
    part: Part | None = None

    def __str__(self) -> str:
        return f"{self.layer}, {self.part}" if self.part else self.layer


@dataclass(frozen=True)
class Explanation:
    """What a pass's fault depends on, as far as the programs around its shrunk one show."""

    # Sentences.
    conditions: tuple[str, ...] = ()
    # The assumptions that would each rule it out.
    needs: tuple[str, ...] = ()
    # How the nearest program that is rewritten rightly differs.
    right_for: str = ""
    # The factors that tell it from other faults of the same lines. None if time ran out before they were all tried.
    factors: frozenset[str] | None = None
    # If the pass crashes: the other places at which it does so with the same factors.
    other_stops: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Failure:
    difference: Difference
    blame: str
    phase: Phase
    change: Change = Change()
    # Seen in the graph's own results, where torch's wrappers around the graph cover it up.
    in_graph: bool = False
    # It took the process with it.
    fatal: bool = False
    # The index of the program's call that showed it.
    call: int = 0
    origin: Origin = Origin()
    # How long the history of its process was when the case began.
    history_length: int = 0
    # For a case with a user's backend, the backend of torch's own whose failure this is.
    beneath: str = ""
    explanation: Explanation | None = None

    @property
    def kind(self) -> str:
        return self.difference.kind

    @property
    def is_death(self) -> bool:
        """Whether it left no result to judge."""
        return KINDS[self.difference.symptom or self.kind].is_death

    @property
    def needs_error(self) -> bool:
        """Whether eager rejects its program."""
        return KINDS[self.kind].needs_error

    @property
    def is_excused(self) -> bool:
        return self.difference.is_excused


def is_same_failure(candidate: Failure, original: Failure) -> bool:
    """Whether a smaller program's failure is still the one being shrunk."""
    alike = (candidate.kind, candidate.difference.cause) == (original.kind, original.difference.cause)
    return alike and candidate.fatal == original.fatal and has_same_origin(candidate, original)


def has_same_origin(candidate: Failure, original: Failure) -> bool:
    new, old = candidate.change, original.change
    same_rule = new.lines - new.tidying <= old.lines and new.added <= old.after and new.erased_whole <= old.before
    same_place = (candidate.blame, candidate.beneath, new.entry) == (original.blame, original.beneath, old.entry)
    return same_place and (same_rule or stopped_midway(original))


def stopped_midway(failure: Failure) -> bool:
    return failure.phase is Phase.PASS and KINDS[failure.kind].is_death


class Outcome(Enum):
    PASSED = "passed"
    FAILED = "failed"
    # The pass left the graph as it was.
    IDLE = "idle"
    UNDECIDED = "undecided"
    # torch.compile says that it does not support the program.
    REFUSED = "refused"
    # Eager refuses the program, or leaves it undefined.
    INVALID = "invalid"
    # Its graph takes a real capture, which the search did not think worth the time.
    UNBUILT = "unbuilt"


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    failure: Failure | None = None
    reason: str = ""
    fired: bool = False
    compiled: bool = False
    # For `show`: each graph before and after the pass, and the code that the compiler generated.
    graphs: tuple[tuple[str, str], ...] = ()
    generated_code: tuple[str, ...] = ()
    # Of the calls that the pass rewrote.
    call_features: frozenset[Hashable] = frozenset()
    # The parts of the compiler that ran, in order, if they were watched.
    parts: tuple[Part, ...] = ()
    # The global state of torch that the pass changed, which was put back.
    disturbed: tuple[str, ...] = ()
    # It is undecided because this machine or backend cannot run it.
    cannot_run_here: bool = False
    # What ran of a user's backend, if that was watched.
    reached: Reached = field(default_factory=Reached)
    # It is invalid because eager raises, and the code under test raises too, as it should.
    both_raise: bool = False

    @property
    def is_decided(self) -> bool:
        """A signed zero says nothing about what could not be judged beside it."""
        return self.outcome in (Outcome.PASSED, Outcome.FAILED) and not self.reason

    @property
    def is_worth_compiling(self) -> bool:
        return self.outcome is Outcome.PASSED or (self.fired and self.reason == NEEDS_LOWERING)


@dataclass(frozen=True)
class Suspect:
    """A failing case that has yet to be confirmed."""

    case: Case
    failure: Failure

    def explained(self, explanation: Explanation | None) -> Suspect:
        return replace(self, failure=replace(self.failure, explanation=explanation))

    def in_own_lane(self) -> Suspect:
        """With no compiler, unless that is where it failed, and with no user's backend if the fault lies beneath it."""
        if self.failure.beneath:
            return Suspect(replace(self.case, backend=self.failure.beneath), replace(self.failure, beneath=""))
        return self if self.failure.phase is Phase.COMPILER else replace(self, case=replace(self.case, backend=EAGER))
