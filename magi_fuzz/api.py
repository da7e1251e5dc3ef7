"""For a user's own tests. Everything here runs in the caller's process, and saves nothing."""

from __future__ import annotations

import contextlib
import math
import os
import secrets
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import hypothesis
import torch._functorch.config
import torch._inductor.config

from magi_fuzz.backends import devices, precision, registry
from magi_fuzz.corpus.format import SavedCase
from magi_fuzz.domains.files.loading import import_file
from magi_fuzz.errors import FaultFound, NothingTested, UsageError
from magi_fuzz.findings.index import is_excused
from magi_fuzz.kir.kernel import Launch
from magi_fuzz.program.data import Program
from magi_fuzz.reduce.orders import ReduceOrder
from magi_fuzz.reduce.reducer import reduce
from magi_fuzz.report.cases import program_and_results, sentence
from magi_fuzz.search.guided import search_for
from magi_fuzz.search.orders import SearchOrder
from magi_fuzz.settings import Settings, load_settings
from magi_fuzz.stages.importing import import_calls
from magi_fuzz.targets.loading import name_pass
from magi_fuzz.trial.judge import Judge
from magi_fuzz.trial.tally import UNCONFIRMED, Tally
from magi_fuzz.trial.verdict import KERNEL, Case, Outcome, Phase, Suspect, TargetName, Verdict
from magi_fuzz.workers.planning import targets_of

_SHRINK_SECONDS = 30.0
_TURN_CASES = 40


@dataclass(frozen=True)
class Summary:
    seed: int
    cases: int
    fired: int
    compiled: int
    decided: int = 0
    undecided: int = 0
    refused: int = 0
    invalid: int = 0
    unbuilt: int = 0


def _targets(target: Any, settings: Settings) -> list[TargetName]:
    specs = settings.passes if isinstance(target, str) else (name_pass(target, settings.root),)
    return targets_of(specs, settings)


def _settings(target: Any, backend: str, **flags: Any) -> Settings:
    named = {"pass": target} if isinstance(target, str) else {}
    settings = load_settings({**named, "backend": backend, **flags}, configured=False)
    if settings.backend == "emulated-gpu":
        raise UsageError("the emulated GPU patches its process for good, so only the command line can use it")
    return replace(settings, device=devices.usable_devices(settings.device)[0])


@contextlib.contextmanager
def _torch_left_as_it_was(settings: Settings) -> Iterator[None]:
    earlier = precision.read()
    try:
        with torch._inductor.config.patch(compile_threads=1):
            devices.select(settings.device)
            registry.load_backend(str(settings.backend), settings.device, settings.root)
            yield
    finally:
        devices.select("cpu")
        if precision.read() != earlier:
            precision.restore(earlier)


def _counts(suspect: Suspect, settings: Settings) -> bool:
    failure = suspect.failure
    return not is_excused(failure.kind, failure.blame, bool(suspect.case.target.passes), settings.fail_on)


def _raise_for(suspect: Suspect, settings: Settings, seconds: float, remark: str = "") -> bool:
    """Returns True if the failure is excused, and False if the real pipeline does not show it."""
    if not _counts(suspect, settings):
        return True
    if suspect.failure.phase is not Phase.COMPILER:
        suspect = replace(suspect, case=replace(suspect.case, backend="eager"))
    order = ReduceOrder(suspect, frozenset(), seconds, settings.timeout)
    small = reduce(order, Judge(settings.root, settings.timeout)).suspect
    if small is not None and _counts(small, settings):
        difference, program = small.failure.difference, small.case.program
        saved = SavedCase("", small.case, difference.kind, small.failure.blame, difference.title)
        saved = replace(saved, expected=difference.expected, actual=difference.actual)
        message = f"{sentence(saved)}\n\n{program_and_results(saved)}{remark}"
        raise FaultFound(message, saved.kind, saved.blame, program)
    return small is not None


def _untested(name: str, tally: Tally) -> NothingTested:
    if tally.is_idle:
        return NothingTested(f"{name} changed none of {tally.cases:,} graphs; try another stage, or examples")
    reasons = "; ".join(f"{count:,}: {reason}" for reason, count in tally.reasons.most_common(3))
    return NothingTested(f"none of {tally.cases:,} cases of {name} got a verdict. {reasons}")


def fuzz(
    target: Any,
    *,
    stage: str | None = None,
    budget: float | str | None = None,
    cases: int | None = None,
    seed: int | None = None,
    examples: Sequence[str | os.PathLike[str]] = (),
    backend: str = "eager",
    device: str = "cpu",
    fail_on: Collection[str] = (),
) -> Summary:
    """Fuzzes a pass, a `Target` or a spec such as `"my_pass.py:run"`, for `budget` or for `cases`.

    Raises FaultFound with the shrunk program, and NothingTested if no case got a verdict.
    """
    __tracebackhide__ = True
    seed = secrets.randbelow(2**31) if seed is None else seed
    flags = {"stage": stage, "budget": budget, "cases": cases, "device": device, "fail-on": list(fail_on)}
    settings = _settings(target, backend, example=[os.fspath(each) for each in examples], **flags)
    judge, total, targets = Judge(settings.root, settings.timeout), Tally(), _targets(target, settings)
    for each in targets:
        order = SearchOrder(each, settings.device, f"{seed}/{each.stage}", {}, 0, 0, settings.timeout)
        order = replace(order, examples=settings.examples, for_compiler=settings.backend != "eager")
        end = time.monotonic() + (settings.budget or math.inf) / len(targets)
        limit = math.ceil(cases / len(targets)) if cases else math.inf
        with _torch_left_as_it_was(settings):
            search, tally = search_for(order, settings.root), Tally()
            while tally.cases < limit and (left := end - time.monotonic()) > 0:
                result = search.run(
                    replace(order, cases=int(min(_TURN_CASES, limit - tally.cases)), seconds=left), judge
                )
                tally, suspect = tally + result.tally, result.suspect
                for error in result.errors:
                    raise error
                if result.to_compile is not None:
                    case = replace(result.to_compile[0], backend=str(settings.backend))
                    tally += Tally.revision(result.to_compile[1], verdict := judge.real(case))
                    suspect = Suspect(case, verdict.failure) if verdict.failure else None
                if suspect and not _raise_for(suspect, settings, _SHRINK_SECONDS, f"\n\nFound with seed={seed}."):
                    tally += Tally.retraction(UNCONFIRMED)
        total += tally
    if not total.decided:
        raise _untested(targets[0].name, total)
    return Summary(seed, *(getattr(total, each.name) for each in fields(Summary)[1:]))


def check(
    program: Program | Launch,
    target: Any = None,
    *,
    stage: str | None = None,
    backend: str | None = None,
    device: str = "cpu",
    fail_on: Collection[str] = (),
    shrink: bool = False,
) -> bool:
    """Judges one program, and says whether the pass fired. With no pass, it judges the backend, by default Inductor.

    Raises FaultFound, and NothingTested if it cannot be judged. Under Hypothesis such an example is rejected instead.
    Leave `shrink` off there, since Hypothesis shrinks by itself.
    """
    __tracebackhide__ = True
    stage = KERNEL if isinstance(program, Launch) else stage
    backend = backend or ("inductor" if target is None else "eager")
    settings = _settings(target, backend, stage=stage, device=device, **{"fail-on": list(fail_on)})
    if target is None and settings.backend == "eager":
        raise UsageError("with no pass and no compiling backend there is nothing to check")
    judge, fired, doubt = Judge(settings.root, settings.timeout), False, ""
    for each in [TargetName((), stage).compiler] if target is None else _targets(target, settings):
        if (each.stage == KERNEL) != isinstance(program, Launch):
            raise UsageError(f"{each} cannot be given a {type(program).__name__}")
        case = Case(program, each, str(settings.backend), settings.device, precision.settings_for(settings.device))
        with _torch_left_as_it_was(settings):
            if isinstance(program, Program) and not judge.contract(case).gradients:
                case = replace(case, program=program.without_gradients())
            verdict: Verdict = (case.backend == "eager" and judge.direct(case, True)) or judge.real(case)
            if verdict.outcome is Outcome.INVALID:
                raise UsageError(f"the program cannot be judged: {verdict.reason}")
            seconds = _SHRINK_SECONDS if shrink else -1
            if verdict.failure and not _raise_for(Suspect(case, verdict.failure), settings, seconds):
                verdict = judge.real(case)
        if not verdict.is_decided and verdict.outcome is not Outcome.IDLE:
            doubt = (
                f"the program is {'refused' if verdict.outcome is Outcome.REFUSED else 'undecided'}: {verdict.reason}"
            )
        elif verdict.failure and _counts(Suspect(case, verdict.failure), settings):
            doubt = UNCONFIRMED
        fired |= verdict.fired
    if doubt:
        if hypothesis.currently_in_test_context():
            hypothesis.reject()
        raise NothingTested(doubt)
    return fired


def import_program(source: Callable[..., Any] | str | os.PathLike[str], *inputs: Any, dynamic: bool = False) -> Program:
    """A function or `nn.Module` with its inputs, or a program file, as a Program. Raises UsageError if that fails."""
    if callable(source):
        return import_calls(source, [inputs], dynamic)
    settings = load_settings({"file": os.fspath(source)}, configured=False)
    return import_file(str(settings.file), settings.root)
