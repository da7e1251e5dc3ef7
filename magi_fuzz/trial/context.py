"""What the lanes share during one trial."""

from __future__ import annotations

import contextlib
import re
import textwrap
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

import torch

from magi_fuzz.backends.devices import is_out_of_memory, missing_kernel, select
from magi_fuzz.backends.inductor_settings import for_inductor, graph_caches
from magi_fuzz.backends.precision import apply_settings
from magi_fuzz.backends.registry import backend_named
from magi_fuzz.domains.domain import Runnable
from magi_fuzz.errors import DevicePoisoned, InternalError, UsageError, full_disk
from magi_fuzz.oracles import references, structure
from magi_fuzz.oracles.behaviour import Comparison, differences
from magi_fuzz.oracles.difference import Difference, Undecided
from magi_fuzz.oracles.observation import Cotangent, Observation, cotangent, observe, ramp_cotangent, remembering
from magi_fuzz.program import placement
from magi_fuzz.program.checked import is_complaint
from magi_fuzz.program.defined import UndefinedBehaviour
from magi_fuzz.stages.pipeline import Compiler, causes
from magi_fuzz.targets import coverage, edits
from magi_fuzz.targets.coverage import Coverage
from magi_fuzz.targets.loading import import_all, load_pass
from magi_fuzz.trial.contract import contract_of
from magi_fuzz.trial.verdict import Case, Outcome, Phase

# Told the case, whose code runs next, and how many seconds it may take.
Watch = Callable[[Case, Phase, float], None]
_LONGEST_MESSAGE = 160
# What differs from one call to the next in a message: its sizes, values and dtypes.
_PARTICULARS = re.compile(
    r"\[.*\]|[-\d.]+|\b(c10::|torch\.)?(unsigned |signed |complex)?"
    r"(b?float|double|half|u?int|long|short|char|byte|bool)\w*",
    re.IGNORECASE,
)
_LAYOUT = ("alias", "stride")
# Our code that runs in the middle of the user's, and calls none of theirs.
_INSTRUMENTS = {coverage.__file__, edits.__file__, structure.__file__}


def unwatched(case: Case, phase: Phase, seconds: float) -> None:
    pass


class Failed(Exception):
    def __init__(self, difference: Difference, phase: Phase, in_graph: bool = False) -> None:
        self.difference, self.phase, self.in_graph = difference, phase, in_graph
        # The index of the program's call that showed it, once that is known.
        self.call: int | None = None


class NoVerdict(Exception):
    def __init__(self, outcome: Outcome, reason: object, cannot_run_here: bool = False) -> None:
        self.outcome, self.reason, self.cannot_run_here = outcome, first_line(reason), cannot_run_here


class EagerRaises(NoVerdict):
    def __init__(self, error: Exception) -> None:
        super().__init__(Outcome.INVALID, f"eager raises {type(error).__name__}: {error}")
        # Whether the code under test has been seen to raise too.
        self.is_shared = False


def first_line(message: object) -> str:
    """Cut to its first sentence, or at a word, if it is long."""
    line = next(iter(str(message).strip()[:2000].splitlines()), "")
    if len(line) > _LONGEST_MESSAGE:
        line = line.partition(". ")[0]
    return textwrap.shorten(line, _LONGEST_MESSAGE, placeholder=" ...").removesuffix(".")


def crash(subject: str, error: BaseException, cause: str = "") -> Difference:
    kind = type(error).__name__
    title = f"{subject} raises {kind}: {first_line(error)}".removesuffix(": ")
    # An interpreter adds where the node was traced, which is in our code.
    said = str(error).partition("\nOriginal traceback:")[0].strip()[:600]
    return Difference("crash", title, "no error", f"{kind}: {said}", cause=f"{kind} {cause}".strip())


def raised_at(error: BaseException, wanted: Callable[[str], bool]) -> traceback.FrameSummary | None:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if wanted(frame.filename)]
    return frames[-1] if frames else None


def _is_our_fault(error: BaseException) -> bool:
    """A pass that uses up the stack or the memory may do so at a moment when an instrument is running."""
    files = (frame.f_code.co_filename for frame, _ in traceback.walk_tb(error.__traceback__))
    is_plain = isinstance(error, Exception) and not isinstance(error, RecursionError | MemoryError)
    return is_plain and not _INSTRUMENTS.isdisjoint(files)


def screen(error: BaseException) -> None:
    """Raises if the error says nothing about the code under test, or if the process is no longer usable."""
    placement.require_usable(error)
    for cause in causes(error):
        if isinstance(cause, Failed | NoVerdict | UsageError | InternalError | DevicePoisoned):
            raise cause
        if full := full_disk(cause):
            raise full
        if _is_our_fault(cause):
            raise InternalError.from_error(cause)
        if is_out_of_memory(cause):
            raise NoVerdict(Outcome.UNDECIDED, "out of memory")
        if reason := missing_kernel(cause):
            raise NoVerdict(Outcome.UNDECIDED, reason, cannot_run_here=True)


@dataclass(frozen=True)
class TrialOptions:
    root: Path
    timeout: float = 10.0
    watch: Watch = unwatched
    # Takes note of what the passes run.
    coverage: Coverage | None = None
    # Kinds of difference that are not looked for.
    ignored: frozenset[str] = frozenset()
    # Whether a fixed tolerance stands in for the rounding oracle. A failure is then only a reason to look closer.
    is_rough: bool = False


@dataclass
class Context:
    """Making one takes the device, and imports what the case needs. Raises UsageError."""

    case: Case
    options: TrialOptions
    # Extra seconds for the phases that include a compile.
    allowance: float = 0.0
    undecided: str = ""
    # The index of the call being judged.
    call: int = 0
    # Whether to go on after a difference. Any trial goes on after a signed zero, which is seldom the worst.
    exhaustive: bool = False
    found: list[Failed] = field(default_factory=list)
    phase: Phase = field(default=Phase.OURS, init=False)
    # Those that have yet to be compared with their references.
    _kernel_calls: list[references.KernelCall] = field(default_factory=list, init=False)

    def __post_init__(self) -> None:
        case, root = self.case, self.options.root
        select(case.device)
        self.passes = [load_pass(spec, root) for spec in case.target.passes]
        self.contract = contract_of(self.passes, case.target.stage, case.scope)
        import_all(case.imports, root)
        case.domain.load(case.program, root)
        apply_settings(case.torch_config)  # after those imports, which may have set others
        self.enter(Phase.OURS)

    @cached_property
    def runnable(self) -> Runnable:
        case = self.case
        return case.domain.runnable(case.program, case.device, self.options.root, self.contract.gradients)

    def run_eagerly(self, call: int) -> Observation:
        return self.observe(self.runnable.eager, self.runnable.arguments(call))

    @property
    def cotangent(self) -> Cotangent:
        return remembering(ramp_cotangent if self.case.ramp_cotangents else cotangent)

    def observe(self, function: Callable[..., Any], arguments: Sequence[Any]) -> Observation:
        return observe(function, arguments, self.cotangent)

    def traced(self, backend: Compiler, reset: bool = True) -> Callable[..., Any]:
        """The program, as the stage hands it to `backend`. Without `reset`, earlier programs stay compiled."""
        if reset:
            torch._dynamo.reset()
        else:  # all programs have one name, under which Dynamo remembers the sizes that it has seen
            torch._dynamo.pgo.reset_code_state()
        dynamic, whole = self.runnable.dynamic, self.case.domain.may_break_graph(self.case.program)
        return self.runnable.through(lambda function: self.contract.stage.trace(function, backend, dynamic, whole))

    @contextlib.contextmanager
    def configured(self) -> Iterator[None]:
        """Around a whole lane, since AOTAutograd reads Inductor's settings too."""
        case = self.case
        settings = {
            **case.domain.inductor_config(case.program),
            **self.contract.inductor,
            **for_inductor(case.torch_config),
        }
        with contextlib.ExitStack() as stack:
            if backend_named(case.backend).is_stock_inductor:
                stack.enter_context(graph_caches(on=case.is_called_again and not self.passes))
            if settings:
                stack.enter_context(torch._inductor.config.patch(settings))
            yield

    def enter(self, phase: Phase) -> None:
        self.phase = phase
        self.options.watch(self.case, phase, self.options.timeout + (0 if phase is Phase.PASS else self.allowance))

    @contextlib.contextmanager
    def running(self, phase: Phase) -> Iterator[None]:
        previous = self.phase
        self.enter(phase)
        with references.recording(self._kernel_calls if phase is Phase.REWRITTEN else []):
            yield
        placement.synchronize(self.case.device)
        self.enter(previous)  # not on an error: if that is fatal, the phase says whose it was

    @contextlib.contextmanager
    def reference(self) -> Iterator[None]:
        """Around code that runs the program as written, whose errors mean that there is nothing to compare with."""
        try:
            with references.recording(self._kernel_calls):
                yield
            placement.synchronize(self.case.device)
        except Exception as error:
            screen(error)
            raise EagerRaises(error) from error

    def eagerly(self) -> Observation | EagerRaises:
        """On the call being judged."""
        try:
            with self.reference():
                return self.run_eagerly(self.call)
        except EagerRaises as refusal:
            return refusal

    def error_of(self, function: Callable[..., Any]) -> Exception | None:
        """On the call being judged, and with no backward pass. If that ends the process, nobody is blamed."""
        self.enter(Phase.OURS)
        try:
            function(*self.runnable.arguments(self.call))
            placement.synchronize(self.case.device)
        except Exception as error:
            screen(error)
            return error
        return None

    def require_error(self, refusal: EagerRaises, tested: Callable[..., Any], phase: Phase) -> NoReturn:
        """Raises Failed if eager rejects the call and `tested` returns, and otherwise `refusal`."""
        error = self.error_of(self.runnable.eager)
        if error is None or not is_complaint(error):
            raise refusal
        if self.error_of(tested) is not None:
            refusal.is_shared = True
            raise refusal
        said = crash("eager", error)
        title, cause = f"the call returns, although {said.title}", _PARTICULARS.sub("", first_line(error))
        raise Failed(Difference("missing-error", title, said.actual, "no error", cause=cause), phase)

    def compare(
        self,
        expected: Observation,
        actual: Observation,
        rerun: Callable[[], Observation],
        parameters: tuple[str, ...] | None = None,
        fused: bool = False,
        rank: int | None = None,
    ) -> None:
        """Raises Failed. With `parameters`, a graph is being judged apart from the program."""
        contract, names = self.contract, parameters or self.runnable.parameters
        phase = Phase.COMPILER if fused else Phase.REWRITTEN
        if self._kernel_calls and not fused:
            self._compare_kernels()
        left_to_inductor = contract.stage.is_lowered and not fused
        waived = self.options.ignored.union(contract.waived, ["stride"] if left_to_inductor or rank is not None else [])
        # Such a stage has changed these already, and the pass lane has judged what the pass did to them.
        waived = waived.union(_LAYOUT if fused and self.passes and not contract.stage.follows_eager else ())
        fused = fused or left_to_inductor
        comparison = Comparison(expected, actual, names, rerun, fused, waived, contract.rtol, contract.atol)
        comparison.is_rough = self.options.is_rough
        comparison.copied = self.runnable.state if contract.stage.holds_weights and parameters is None else ()
        for difference in differences(comparison):
            if rank is not None:
                difference = replace(difference, title=f"on rank {rank}, {difference.title}", rank=rank)
            failed = Failed(difference, phase, in_graph=parameters is not None)
            failed.call = self.call
            if not self.exhaustive and not difference.is_excused:
                raise failed
            self.found.append(failed)
        if comparison.undecided is not None:
            self.undecided = first_line(comparison.undecided)

    def _compare_kernels(self) -> None:
        calls, self._kernel_calls = self._kernel_calls, []
        try:
            found = references.kernel_fault(calls, self.contract.rtol, self.contract.atol)
        except Undecided as reason:
            self.undecided = first_line(reason)
        else:
            if found and found.kind not in self.contract.waived:
                raise Failed(found, Phase.REWRITTEN)

    def require_same_meaning(self, eager: Observation, captured: Observation, rerun: Callable[[], Observation]) -> None:
        comparison = Comparison(eager, captured, self.runnable.parameters, rerun, fused=True, waived=_LAYOUT)
        if found := next((each for each in differences(comparison) if not each.is_excused), None):
            raise NoVerdict(Outcome.REFUSED, f"stage {self.contract.stage.name} itself changes a {found.kind}")

    def require_defined(self) -> None:
        try:
            self.case.domain.check_defined(self.case.program, lambda: self.run_eagerly(self.call).outputs)
        except UndefinedBehaviour as reason:
            raise NoVerdict(Outcome.INVALID, f"eager leaves this undefined: {reason}") from None
        except Exception as error:
            screen(error)
            raise EagerRaises(error) from None
