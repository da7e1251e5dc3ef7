"""Judges one program file, in place of the slots of a run."""

from __future__ import annotations

import math
import time
from collections.abc import Collection
from dataclasses import replace

from magi_fuzz.campaign.hash_seeds import Visitor
from magi_fuzz.campaign.state import Campaign
from magi_fuzz.errors import UsageError
from magi_fuzz.findings.triage import Allowance
from magi_fuzz.oracles.kinds import family
from magi_fuzz.program.data import ProgramFile
from magi_fuzz.settings import DEFAULT_BUDGET
from magi_fuzz.trial.tally import UNCONFIRMED, Tally
from magi_fuzz.trial.verdict import KERNEL, Case, Outcome, Suspect, TargetName, Verdict
from magi_fuzz.workers.worker import Host, Worker, WorkerDied

# Of the budget, what is kept for confirming the shrunk case.
_CONFIRMING_SHARE = 0.1
# For a pass with sets in its code.
_OTHER_HASH_SEEDS = 3


def _judge(campaign: Campaign, case: Case, worker: Worker, seen: Collection[str] = ()) -> tuple[Verdict, Tally]:
    """A failure of a kind that has been `seen` is the same one again."""
    verdict, tally, changes = worker.judge(case, campaign.settings.timeout), Tally(), list[Tally]()
    tally.count_case(verdict)
    if verdict.failure is not None and family(verdict.failure.kind) not in seen:
        # With no budget, a slow first compile is waited for, and only the shrinking is bounded.
        left = DEFAULT_BUDGET if campaign.deadline == math.inf else campaign.deadline - time.monotonic()
        deadline = time.monotonic() + left * (1 - _CONFIRMING_SHARE)
        # In case the budget ends first.
        campaign.progress.tallies[case.target] = tally + Tally.retraction(UNCONFIRMED)
        campaign.triage.handle(Suspect(case, verdict.failure), worker, Allowance(deadline), changes.append)
    return verdict, sum(changes, tally)


def _check_target(campaign: Campaign, path: str, target: TargetName, worker: Worker, backend: str) -> Tally:
    progress, device = campaign.progress, campaign.plan.devices[0]
    try:
        imported: Case | str = worker.call("read", path, target, device)
    except WorkerDied as death:
        raise UsageError(f"{path} {death}, with no compiler at all") from None
    failing, seen = progress.index.failing(), set()
    if isinstance(imported, Case):
        verdict, tally = _judge(campaign, replace(imported, backend=backend), worker)
        if progress.index.failing() > failing or (verdict.failure and verdict.failure.is_death):
            return tally
        seen = {family(verdict.failure.kind)} if verdict.failure and tally.decided else set()
    # A Program holds one graph, and so leaves out what Dynamo does around it.
    whole = Case(ProgramFile(path), target, backend, device, worker.call("settings_for", device))
    verdict, tally = _judge(campaign, whole, worker, seen)
    if isinstance(imported, str):
        progress.notes.append(f"{path} was judged whole and not shrunk, since it cannot be imported: {imported}")
    elif verdict.failure and family(verdict.failure.kind) not in seen:
        progress.notes.append(f"{path} was judged whole and not shrunk, since it fails only as it is written.")
    if verdict.outcome is Outcome.INVALID:
        raise UsageError(f"{path} cannot be judged: {verdict.reason}")
    if verdict.outcome in (Outcome.UNDECIDED, Outcome.REFUSED):
        progress.notes.append(f"{path} is {verdict.outcome.value} for {target}: {verdict.reason}")
    return tally


def _under_other_hash_seeds(campaign: Campaign, path: str, searcher: Worker) -> None:
    """The file stays one case, and only a failure changes its verdict."""
    progress = campaign.progress
    for visitor in [Visitor(searcher, 0, number) for number in range(_OTHER_HASH_SEEDS)]:
        with visitor.ready() as worker:
            for target in campaign.plan.targets if not progress.index.failing() else ():
                counted = progress.tallies[target]
                tally = _check_target(campaign, path, target, worker, "eager")
                progress.tallies[target] = tally if progress.index.failing() else counted


def check_file(campaign: Campaign, path: str, host: Host) -> None:
    searcher, compiler = campaign.prepare(host)
    with searcher, compiler:
        campaign.progress.workers = 1
        for target in campaign.plan.targets:
            if target.stage == KERNEL:
                raise UsageError("a program file has no kernel; use `magi-fuzz run` for stage kernel")
            campaign.progress.tallies[target] = _check_target(campaign, path, target, compiler, campaign.plan.backend)
        if campaign.plan.has_sets and not campaign.progress.index.failing():
            _under_other_hash_seeds(campaign, path, searcher)
