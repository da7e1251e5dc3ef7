"""What goes into a trial and what comes out. Plain data, which crosses between processes."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, IntEnum

from magi_fuzz.kir.kernel import Launch
from magi_fuzz.kir.traversal import node_names, statements
from magi_fuzz.oracles.difference import Difference
from magi_fuzz.oracles.kinds import KINDS
from magi_fuzz.program.data import Program, ProgramFile

KERNEL = "kernel"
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
    def compiler(self) -> TargetName:
        """What is left to test without the passes."""
        return TargetName((), KERNEL if self.stage == KERNEL else None)

    def __str__(self) -> str:
        compiler = "Triton" if self.stage == KERNEL else "torch.compile"
        return f"{self.name} at {self.stage}" if self.passes else compiler


@dataclass(frozen=True)
class EarlierCalls:
    """A program whose graphs the pass was given before the one that it gets wrong."""

    program: Program | Launch
    # How many times each of its graphs was given.
    calls: tuple[int, ...]


@dataclass(frozen=True)
class Case:
    program: Program | ProgramFile | Launch
    target: TargetName
    backend: str = "eager"
    device: str = "cpu"
    settings: Mapping[str, bool | int] = field(default_factory=dict)
    # Specs, beside the target's, whose modules define the program's custom ops.
    imports: tuple[str, ...] = ()
    # The PYTHONHASHSEED that it runs under. With None, any.
    hash_seed: int | None = None
    # For a pass that keeps state. Such a case needs a process in which the pass has not run.
    earlier: tuple[EarlierCalls, ...] = ()
    # As in format 1 of the corpus, every backward pass starts from 1, 2, 3, 1, 2, 3.
    ramp_cotangents: bool = False

    @property
    def inductor_settings(self) -> dict[str, bool | int]:
        return {name: value for name, value in self.settings.items() if "._inductor." in name}

    @property
    def is_called_again(self) -> bool:
        """Whether the compiled program may get a second call."""
        return isinstance(self.program, ProgramFile) or (
            isinstance(self.program, Program) and len(self.program.calls) > 1
        )

    def on_any_gpu(self) -> Case:
        """As it is saved."""
        return replace(self, device="cuda") if self.device.startswith("cuda:") else self

    def with_needed_imports(self) -> Case:
        programs = (self.program, *(each.program for each in self.earlier))
        is_needed = any(isinstance(program, Program) and program.has_custom_ops for program in programs)
        return self if is_needed else replace(self, imports=())

    @property
    def size(self) -> int | None:
        """The program's steps, or the kernel's statements."""
        program = self.program
        if isinstance(program, ProgramFile):
            return None
        return len(list(statements(program.kernel.body)) if isinstance(program, Launch) else program.all_steps)

    @property
    def op_names(self) -> frozenset[str]:
        if isinstance(self.program, Launch):
            return node_names(self.program.kernel)
        if isinstance(self.program, ProgramFile):
            return frozenset({self.program.path})
        return frozenset(step.name for step in self.program.all_steps)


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
    part: str = ""

    def __str__(self) -> str:
        return f"{self.layer}, {self.part}" if self.part else self.layer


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

    @property
    def kind(self) -> str:
        return self.difference.kind

    @property
    def is_death(self) -> bool:
        """Whether it left no result to judge."""
        return KINDS[self.difference.symptom or self.kind].is_death

    @property
    def is_excused(self) -> bool:
        return self.difference.is_excused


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
    # For `show`: each graph before and after the pass, and the generated kernels.
    graphs: tuple[tuple[str, str], ...] = ()
    kernels: tuple[str, ...] = ()
    # The sorts of call that the pass rewrote.
    sorts: frozenset[Hashable] = frozenset()
    # The parts of the compiler that ran, in order, if they were watched.
    parts: tuple[str, ...] = ()
    # The global state of torch that the pass changed, which was put back.
    disturbed: tuple[str, ...] = ()
    # It is undecided because this machine or backend cannot run it.
    cannot_run_here: bool = False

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
