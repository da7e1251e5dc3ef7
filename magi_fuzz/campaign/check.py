"""Judges one program file, in place of the slots of a run."""

from __future__ import annotations

import contextlib
import functools
import math
import time
from collections.abc import Sequence
from dataclasses import replace

from magi_fuzz.assumptions import outside_the_contract
from magi_fuzz.backends.registry import EAGER
from magi_fuzz.campaign.driver import Driver
from magi_fuzz.campaign.hash_seeds import HashSeedWorker
from magi_fuzz.campaign.state import Campaign
from magi_fuzz.errors import UsageError
from magi_fuzz.fields import plain_name
from magi_fuzz.findings.triage import TimeLimit
from magi_fuzz.oracles.kinds import KINDS, family
from magi_fuzz.program.data import ProgramFile
from magi_fuzz.settings import DEFAULT_BUDGET
from magi_fuzz.trial.tally import UNCONFIRMED, Tally
from magi_fuzz.trial.verdict import Case, Outcome, Suspect, TargetName, Verdict
from magi_fuzz.workers.worker import Host, Worker, WorkerDied

# Of the budget, what is kept for confirming the shrunk case.
_CONFIRMING_SHARE = 0.1
# For a pass with sets in its code.
_OTHER_HASH_SEEDS = 3


class _FileCheck(Driver):
    """One target on one file. Its tally is that of the last case, since the file is one case however it is judged."""

    def __init__(self, campaign: Campaign, worker: Worker) -> None:
        self._campaign, self._worker, self._tally = campaign, worker, Tally()
        # The families of the failures so far. One of these is the same failure again.
        self._seen: set[str] = set()
        self._is_in_one_graph = False

    def _screen(self, cases: Sequence[Case]) -> list[Verdict]:
        self._tally = Tally()
        return [self._worker.judge(case, self._campaign.settings.timeout) for case in cases]

    def _count(self, target: TargetName, tally: Tally) -> None:
        self._tally += tally

    def _triage(self, suspect: Suspect, target: TargetName, was_handed_on: bool) -> None:
        campaign = self._campaign
        if family(suspect.failure.kind) in self._seen:
            return
        # With no budget, a slow first compile is waited for, and only the shrinking is bounded.
        left = DEFAULT_BUDGET if campaign.deadline == math.inf else campaign.deadline - time.monotonic()
        limit = TimeLimit(time.monotonic() + left * (1 - _CONFIRMING_SHARE))
        campaign.progress.tallies[target] = self._tally + Tally.retraction(UNCONFIRMED)  # in case the budget ends first
        if not suspect.case.domain.is_self_contained and (graph := self._failing_graph(suspect, limit)):
            self._is_in_one_graph, suspect = True, graph
        campaign.triage.handle(suspect, self._worker, limit, functools.partial(self._count, target))

    def _failing_graph(self, whole: Suspect, limit: TimeLimit) -> Suspect | None:
        """Of a file with graph breaks, a graph that fails in the same way by itself, and so can be shrunk."""
        settings, failure = self._campaign.settings, whole.failure
        if failure.fatal or settings.no_shrink:
            return None
        with contextlib.suppress(WorkerDied):
            for case in self._worker.jobs().graphs(whole.case, settings.timeout):
                if time.monotonic() > limit.deadline:
                    break
                found = self._worker.judge(case, settings.timeout).failure
                is_alike = found and (found.blame, found.difference.cause) == (failure.blame, failure.difference.cause)
                if (
                    found
                    and is_alike
                    and (family(found.kind) == family(failure.kind) or found.kind in KINDS[failure.kind].caused_by)
                ):
                    return Suspect(case, found)
        return None

    def run(self, file: ProgramFile, target: TargetName, backend: str) -> Tally:
        progress, device, jobs = self._campaign.progress, self._campaign.plan.devices[0], self._worker.jobs()
        path, scope = file.path, self._campaign.settings.scope
        whole = Case(file, target, backend, device, jobs.settings_for(device), scope=scope)
        try:
            imported = jobs.read(whole, self._campaign.settings.timeout)
        except WorkerDied as death:
            if death.suspect is None:
                raise UsageError(f"{path} {death}, with no compiler at all") from None
            imported = death.suspect.case
        failing = progress.index.failing()
        if isinstance(imported, Case):
            if broken := jobs.broken(imported):
                return Tally.of(Verdict(Outcome.UNDECIDED, reason=outside_the_contract(broken)))
            (verdict,) = self.judge(target, [(replace(imported, backend=backend), None)])
            if progress.index.failing() > failing or (verdict.failure and verdict.failure.is_death):
                return self._tally
            self._seen = {family(verdict.failure.kind)} if verdict.failure and self._tally.decided else set()
        # A Program holds one graph, and so leaves out what Dynamo does around it.
        (verdict,) = self.judge(target, [(whole, None)])
        if verdict.outcome is Outcome.INVALID:
            jobs.require_eager(file)
            raise UsageError(f"{path} cannot be judged: {verdict.reason}")
        if self._is_in_one_graph:
            progress.notes.append(f"The fault lies in one of the graphs of {path}, which is what was shrunk.")
        elif isinstance(imported, str):
            progress.notes.append(f"{path} was judged whole, since it cannot be imported: {imported}")
        elif verdict.failure and family(verdict.failure.kind) not in self._seen:
            progress.notes.append(f"{path} was judged whole, since it fails only as it is written.")
        if verdict.outcome is Outcome.IDLE and target not in progress.silences:
            with contextlib.suppress(WorkerDied):  # it has its verdict, and only the reason is lost
                silence = jobs.silence(path, whole, self._campaign.settings.timeout)
                progress.silences[target] = {path: silence} if silence else {}
        if verdict.outcome in (Outcome.UNDECIDED, Outcome.REFUSED):
            progress.notes.append(f"{path} is {verdict.outcome.value} for {target}: {verdict.reason}")
        return self._tally


def _tally(campaign: Campaign, worker: Worker, files: Sequence[ProgramFile], target: TargetName, backend: str) -> Tally:
    return sum((_FileCheck(campaign, worker).run(file, target, backend) for file in files), Tally())


def _under_other_hash_seeds(campaign: Campaign, files: Sequence[ProgramFile], searcher: Worker) -> None:
    """The file stays one case, and only a failure changes its verdict."""
    progress = campaign.progress
    for other in [HashSeedWorker(searcher, 0, number) for number in range(_OTHER_HASH_SEEDS)]:
        with other.ready() as worker:
            for target in campaign.plan.targets if not progress.index.failing() else ():
                counted = progress.tallies[target]
                tally = _tally(campaign, worker, files, target, EAGER)
                progress.tallies[target] = tally if progress.index.failing() else counted


def _programs_in(campaign: Campaign, path: str, worker: Worker) -> list[ProgramFile]:
    try:
        found = worker.jobs().programs_in(path, campaign.settings.fullgraph)
    except WorkerDied as death:
        raise UsageError(f"{path} {death}, with no compiler at all") from None
    used = campaign.plan.backend
    for asked in sorted({plain_name(name) for _, name in found if name} - {used}):
        campaign.progress.notes.append(f"{path} compiles with {asked}, and was judged with {used}. See --backend.")
    return [file for file, _ in found]


def check_file(campaign: Campaign, path: str, host: Host) -> None:
    searcher, compiler = campaign.prepare(host)
    with searcher, compiler:
        campaign.progress.workers = 1
        for target in campaign.plan.targets:
            if stage := target.domain.stage:
                raise UsageError(f"a program file has no {target.domain.key}; use `magi-fuzz run` for stage {stage}")
        files = _programs_in(campaign, path, compiler)
        for target in campaign.plan.targets:
            campaign.progress.tallies[target] = _tally(campaign, compiler, files, target, campaign.plan.backend)
        if campaign.plan.has_sets and not campaign.progress.index.failing():
            _under_other_hash_seeds(campaign, files, searcher)
