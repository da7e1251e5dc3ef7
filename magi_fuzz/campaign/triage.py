"""Takes a failing case to a saved finding: recognise it, or shrink it and confirm it in a fresh process."""

from __future__ import annotations

import functools
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from magi_fuzz.campaign.filing import Filing
from magi_fuzz.campaign.findings import Bucket, Finding, Ledger
from magi_fuzz.campaign.messages import Plan, Reduced, ReduceOrder
from magi_fuzz.campaign.saved_cases import SavedCases, timeout_for
from magi_fuzz.campaign.worker import Abandoned, HostLost, Worker, WorkerDied
from magi_fuzz.errors import UsageError
from magi_fuzz.program.data import Program
from magi_fuzz.settings import Settings
from magi_fuzz.trial.identity import bucket, is_same_failure, signature
from magi_fuzz.trial.pipelines import narrowed
from magi_fuzz.trial.verdict import KERNEL, Case, Phase, Suspect

_DEATHS_TOLERATED = 5
# How much rarer the examining of like failures grows. A compile makes each look far dearer.
_BACKING_OFF = {"pass": 1.25, "compiler": 2.0}


def _without_passes(case: Case) -> Case:
    """Their modules may still be needed, for the program's custom ops."""
    imports = (*case.imports, *(spec for spec in case.target.passes if ":" in spec))
    return replace(case, target=case.target.compiler, imports=imports).with_needed_imports()


def _cheaper(suspect: Suspect, keep_passes: bool) -> Iterator[Callable[[Case], Case]]:
    """Changes that would make a failure cheaper to replay."""
    if suspect.failure.phase is Phase.COMPILER:
        needs_no_pass = suspect.failure.blame == "compiler" or suspect.failure.fatal
        if suspect.case.target.passes and needs_no_pass and not keep_passes:
            yield _without_passes
        if suspect.case.backend in ("inductor", "emulated-gpu") and suspect.case.target.stage != KERNEL:
            yield lambda case: replace(case, backend="aot-eager")
    if suspect.case.device != "cpu":
        yield lambda case: replace(case, device="cpu", settings=case.inductor_settings)


@dataclass(frozen=True)
class Allowance:
    """The time that one failure may have."""

    deadline: float
    # Only a failure unlike any before it is examined.
    hurried: bool = False
    # The deadline is the run's own, and may be very near.
    ends_run: bool = False


class Triage:
    def __init__(self, settings: Settings, plan: Plan, ledger: Ledger, clock: Callable[[], float]) -> None:
        self._settings, self._plan, self._ledger, self._clock = settings, plan, ledger, clock
        self.corpus = SavedCases(settings, ledger)
        self.corpus.refresh()

    def handle(self, suspect: Suspect, worker: Worker, allowance: Allowance) -> None:
        if not (suspect.case.target.passes or suspect.failure.difference.cause):
            suspect = self._cheapest(suspect, worker, keep_passes=False)  # the backend tells faults apart
        ledger = self._ledger
        with ledger.lock:
            group = ledger.buckets.setdefault(bucket(suspect, ledger.known()), Bucket())
            group.seen += 1
            examine = group.seen >= group.examine_at and not (allowance.hurried and group.examined)
            if examine:
                group.examined += 1
                group.examine_at = math.ceil(group.seen * _BACKING_OFF[suspect.failure.blame])
        filing = Filing(self._settings, self._plan, ledger, self.corpus, suspect.case, self._clock())
        finding = None
        try:
            finding = self._examine(suspect, worker, allowance, filing) if examine else None
        except HostLost:
            group.examined = group.examine_at = 0
            raise
        except Abandoned:
            ledger.unexamined += group.finding is None and filing.draft is None
            raise
        finally:
            with ledger.lock:
                group.finding = filing.settle(finding) or group.finding
                if group.finding is not None:
                    group.finding.hits += 1
                    filing.list_as_met(group.finding)

    def _examine(
        self, met: Suspect, worker: Worker, allowance: Allowance, filing: Filing, keep_passes: bool = False
    ) -> Finding | None:
        # A script and a reader both take the last call for the one that fails.
        if isinstance(met.case.program, Program) and not met.failure.fatal:
            program = replace(met.case.program, calls=met.case.program.calls[: met.failure.call + 1])
            met = replace(met, case=replace(met.case, program=program))
        suspect = self._narrowed(self._cheapest(met, worker, keep_passes), worker)
        reduced = self._reduce(suspect, worker, allowance, filing)
        # A smaller program may need fewer of a pipeline's passes.
        while reduced.suspect and (suspect := self._narrowed(reduced.suspect, worker)) is not reduced.suspect:
            reduced = self._reduce(suspect, worker, allowance, filing)
        cut_short = time.monotonic() > allowance.deadline and not self._settings.no_shrink
        if (finding := self._ledger.match(reduced.signatures)) and finding is not filing.draft:
            return finding
        if reduced.suspect is not None:
            if cut_short and allowance.ends_run and filing.may_be_known(reduced.suspect):
                raise Abandoned
            if finding := filing.save(reduced.suspect, reduced.signatures, worker, is_final=True, cut_short=cut_short):
                return finding
        if met.case.target.passes and not suspect.case.target.passes:
            # Importing a pass can patch the compiler, and the fresh process did not import it.
            return self._examine(met, worker, allowance, filing, keep_passes=True)
        if filing.draft is None:
            self._ledger.note_flaky(reduced.suspect or met)
        if reduced.suspect is not None:
            worker.close()  # an earlier case may have left something behind in it
        return None

    def _timeout_for(self, suspect: Suspect) -> float:
        return timeout_for(suspect.failure.kind, suspect.failure.phase, self._settings)

    def _narrowed(self, suspect: Suspect, worker: Worker) -> Suspect:
        timeout = self._timeout_for(suspect)
        return narrowed(suspect, lambda case: worker.judge(case, timeout).failure)

    def _cheapest(self, suspect: Suspect, worker: Worker, keep_passes: bool) -> Suspect:
        if suspect.failure.phase is not Phase.COMPILER:
            suspect = replace(suspect, case=replace(suspect.case, backend="eager"))
        for change in _cheaper(suspect, keep_passes):
            case = change(suspect.case)
            try:
                failure = worker.judge(case, self._timeout_for(suspect)).failure
            except UsageError:  # the cheaper backend is not there
                continue
            if failure is not None and failure.kind == suspect.failure.kind:
                suspect = Suspect(case, failure)
        return suspect

    def _reduce(self, suspect: Suspect, worker: Worker, allowance: Allowance, filing: Filing) -> Reduced:
        self.corpus.sign(suspect, worker)
        avoid: frozenset[str] = frozenset()
        timeout, meanwhile = self._timeout_for(suspect), functools.partial(filing.while_shrinking, worker)
        while len(avoid) < _DEATHS_TOLERATED:
            seconds = -1 if self._settings.no_shrink else allowance.deadline - time.monotonic()
            try:
                order = ReduceOrder(suspect, self._ledger.known(), seconds, timeout, avoid)
                reduced: Reduced = worker.call("reduce", order, meanwhile=meanwhile)
                return reduced
            except WorkerDied as death:
                if death.suspect is None:
                    break
                # A failure that kills its worker shrinks one death at a time.
                if suspect.failure.fatal and is_same_failure(death.suspect.failure, suspect.failure):
                    suspect = death.suspect
                else:
                    avoid |= {repr(death.suspect.case.program)}
        return Reduced(suspect, (signature(suspect),))
