"""Judges one program file, in place of the slots of a run."""

from __future__ import annotations

import math
import time
from dataclasses import replace

from magi_fuzz.campaign.messages import Tally
from magi_fuzz.campaign.state import Campaign
from magi_fuzz.campaign.triage import Allowance
from magi_fuzz.campaign.worker import Host, Worker, WorkerDied
from magi_fuzz.errors import UsageError
from magi_fuzz.program.data import ProgramFile
from magi_fuzz.settings import DEFAULT_BUDGET
from magi_fuzz.trial.verdict import KERNEL, Case, Outcome, Suspect, TargetName, Verdict

# Of the budget, what is kept for confirming the shrunk case.
_CONFIRMING_SHARE = 0.1


def _judge(campaign: Campaign, case: Case, worker: Worker) -> Verdict:
    settings = campaign.settings
    verdict = worker.judge(case, settings.timeout)
    if verdict.failure is not None:
        # With no budget, a slow first compile is waited for, and only the shrinking is bounded.
        left = DEFAULT_BUDGET if campaign.deadline == math.inf else campaign.deadline - time.monotonic()
        deadline = time.monotonic() + left * (1 - _CONFIRMING_SHARE)
        campaign.triage.handle(Suspect(case, verdict.failure), worker, Allowance(deadline))
    return verdict


def _check_target(campaign: Campaign, path: str, target: TargetName, worker: Worker) -> None:
    plan, progress = campaign.plan, campaign.progress
    device = plan.devices[0]
    try:
        imported: Case | str = worker.call("read", path, target, device)
    except WorkerDied as death:
        raise UsageError(f"{path} {death}, with no compiler at all") from None
    hits = progress.ledger.hits()
    if isinstance(imported, Case):
        verdict = _judge(campaign, replace(imported, backend=plan.backend), worker)
    # A Program holds one graph, and so leaves out what Dynamo does around it.
    if progress.ledger.hits() == hits:
        whole = Case(ProgramFile(path), target, plan.backend, device, worker.call("settings_for", device))
        verdict = _judge(campaign, whole, worker)
        if isinstance(imported, str):
            progress.notes.append(f"{path} was judged whole and not shrunk, since it cannot be imported: {imported}")
        elif verdict.failure:
            progress.notes.append(f"{path} was judged whole and not shrunk, since it fails only as it is written.")
    if verdict.outcome is Outcome.INVALID:
        raise UsageError(f"{path} cannot be judged: {verdict.reason}")
    tally = Tally()
    if verdict.outcome in (Outcome.UNDECIDED, Outcome.REFUSED):
        progress.notes.append(f"{path} is {verdict.outcome.value} for {target}: {verdict.reason}")
    tally.count_case(verdict)
    campaign.count(target, tally)


def check_file(campaign: Campaign, path: str, host: Host) -> None:
    searcher, compiler = campaign.prepare(host)
    with searcher, compiler:
        campaign.progress.workers = 1
        for target in campaign.plan.targets:
            if target.stage == KERNEL:
                raise UsageError("a program file has no kernel; use `magi-fuzz run` for stage kernel")
            _check_target(campaign, path, target, compiler)
