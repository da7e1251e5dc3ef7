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

from magi_fuzz.assumptions import outside_the_contract
from magi_fuzz.backends import devices, precision, registry
from magi_fuzz.campaign.driver import Driver
from magi_fuzz.domains import domain_of
from magi_fuzz.domains.files.loading import import_file
from magi_fuzz.errors import FaultFound, NothingTested, UsageError
from magi_fuzz.findings.index import is_excused
from magi_fuzz.findings.leftovers import as_saved
from magi_fuzz.kir.kernel import Launch
from magi_fuzz.program.data import Program
from magi_fuzz.reduce.identity import can_be_explained
from magi_fuzz.reduce.orders import ReduceOrder
from magi_fuzz.report import why
from magi_fuzz.report.cases import program_and_results, sentence
from magi_fuzz.search.orders import SearchOrder, SearchResult
from magi_fuzz.settings import Settings, load_settings
from magi_fuzz.stages.importing_layers import import_calls
from magi_fuzz.targets.loading import name_pass
from magi_fuzz.trial.judge import Judge
from magi_fuzz.trial.tally import UNCONFIRMED, Tally
from magi_fuzz.trial.verdict import Case, Outcome, Suspect, TargetName, Verdict
from magi_fuzz.workers.planning import targets_of
from magi_fuzz.workers.service import Service
from magi_fuzz.workers.worker import timeout_for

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
    with _torch_left_as_it_was(settings):
        return targets_of(specs, settings, Judge(settings.root, settings.timeout), [])


def _lists(fail_on: Collection[str], assume: Collection[str], waive: Collection[str]) -> dict[str, Any]:
    given = {"fail-on": fail_on, "assume": assume, "waive": waive}
    return {flag: names if isinstance(names, str) else list(names) for flag, names in given.items()}


def _settings(target: Any, backend: str, **flags: Any) -> Settings:
    named = {"pass": target} if isinstance(target, str) else {}
    settings = load_settings({**named, "backend": backend, **flags}, configured=False)
    if registry.backend_named(str(settings.backend)).emulates:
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


class _InProcess(Driver):
    """Raises FaultFound for the first failure that the real pipeline confirms, and that is not excused."""

    def __init__(self, settings: Settings, shrink_seconds: float, remark: str = "") -> None:
        self._settings, self._seconds, self._remark = settings, shrink_seconds, remark
        self._service, self.tally = Service(settings.root), Tally()
        self.is_direct = False

    def _search(self, order: SearchOrder) -> SearchResult:
        result = self._service.search(order)
        for error in result.errors:
            raise error
        return result

    def _screen(self, cases: Sequence[Case]) -> list[Verdict]:
        judge = Judge(self._settings.root, self._settings.timeout)
        return [(self.is_direct and judge.direct(case, True)) or judge.real(case) for case in cases]

    def _count(self, target: TargetName, tally: Tally) -> None:
        self.tally += tally

    def _is_excused(self, suspect: Suspect) -> bool:
        failure = suspect.failure
        is_apart = suspect.case.target.blame == "pass" or bool(failure.beneath)
        return is_excused(failure.kind, failure.blame, is_apart, self._settings.fail_on)

    def _triage(self, suspect: Suspect, target: TargetName, was_handed_on: bool) -> None:
        if self._is_excused(suspect):
            return
        order = ReduceOrder(suspect.in_own_lane(), frozenset(), self._seconds, self._settings.timeout)
        if (small := self._service.reduce(order).suspect) is None:
            self.tally += Tally.retraction(UNCONFIRMED)
        elif not self._is_excused(small):
            if self._seconds > 0 and can_be_explained(small):
                small = small.explained(
                    self._service.explanation(small, self._seconds, timeout_for(small, self._settings.timeout))
                )
            saved, reasons = as_saved(small), why.text(small.failure, self._settings.root)
            message = "\n\n".join(filter(None, [sentence(saved), program_and_results(saved), reasons])) + self._remark
            raise FaultFound(message, saved.kind, saved.blame, small.case.program)

    def check(self, case: Case) -> Verdict:
        """On a directly built graph, unless that shows a failure which the real pipeline does not."""
        if broken := self._service.broken(case):
            return Verdict(Outcome.UNDECIDED, reason=outside_the_contract(broken))
        for self.is_direct in (not case.is_compiled, False):
            self.tally = Tally()
            (verdict,) = self.judge(case.target, [(case, None)])
            if not self.tally.reasons[UNCONFIRMED]:
                return verdict
        return Verdict(Outcome.UNDECIDED, reason=UNCONFIRMED, fired=verdict.fired)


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
    assume: Collection[str] = (),
    waive: Collection[str] = (),
) -> Summary:
    """Fuzzes a pass, a `Target` or a spec such as `"my_pass.py:run"`, for `budget` or for `cases`.

    Raises FaultFound with the shrunk program, and NothingTested if no case got a verdict.
    """
    __tracebackhide__ = True
    seed = secrets.randbelow(2**31) if seed is None else seed
    flags = {"stage": stage, "budget": budget, "cases": cases, "device": device, **_lists(fail_on, assume, waive)}
    settings = _settings(target, backend, example=[os.fspath(each) for each in examples], **flags)
    driver, targets = _InProcess(settings, _SHRINK_SECONDS, f"\n\nFound with seed={seed}."), _targets(target, settings)
    compiler = registry.backend_named(str(settings.backend))
    for each in targets:
        order = SearchOrder(each, settings.device, f"{seed}/{each.stage}", 0, 0, settings.timeout, scope=settings.scope)
        order = replace(order, examples=settings.examples, backend=compiler.name, for_compiler=bool(compiler.compiles))
        end = time.monotonic() + (settings.budget or math.inf) / len(targets)
        limit = driver.tally.cases + math.ceil(cases / len(targets)) if cases else math.inf
        with _torch_left_as_it_was(settings):
            while driver.tally.cases < limit and (left := end - time.monotonic()) > 0:
                driver.turn(replace(order, cases=int(min(_TURN_CASES, limit - driver.tally.cases)), seconds=left))
    total = driver.tally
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
    assume: Collection[str] = (),
    waive: Collection[str] = (),
    shrink: bool = False,
) -> bool:
    """Judges one program, and says whether the pass fired. With no pass, it judges the backend, by default Inductor.

    Raises FaultFound, and NothingTested if it cannot be judged. Under Hypothesis such an example is rejected instead.
    Leave `shrink` off there, since Hypothesis shrinks by itself.
    """
    __tracebackhide__ = True
    domain = domain_of(program)
    stage, backend = domain.stage or stage, backend or ("inductor" if target is None else registry.EAGER)
    settings = _settings(target, backend, stage=stage, device=device, **_lists(fail_on, assume, waive))
    driver, fired, doubt = _InProcess(settings, _SHRINK_SECONDS if shrink else -1), False, ""
    for each in [TargetName((), stage).compiler] if target is None else _targets(target, settings):
        case = Case(program, each, str(settings.backend), settings.device, precision.settings_for(settings.device))
        case = replace(case, scope=settings.scope)
        if case.tests_nothing:
            raise UsageError("with no pass and no compiling backend there is nothing to check")
        if each.domain is not domain:
            raise UsageError(f"{each} cannot be given a {type(program).__name__}")
        with _torch_left_as_it_was(settings):
            gradients = Judge(settings.root).contract(case).gradients
            verdict = driver.check(replace(case, program=domain.with_gradients(program, gradients)))
        if verdict.outcome is Outcome.INVALID:
            raise UsageError(f"the program cannot be judged: {verdict.reason}")
        if not verdict.is_decided and verdict.outcome is not Outcome.IDLE:
            word = "refused" if verdict.outcome is Outcome.REFUSED else "undecided"
            doubt = f"the program is {word}: {verdict.reason}"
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
