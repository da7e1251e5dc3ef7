"""What a run has done, while it lasts and after."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from magi_fuzz.campaign.findings import Ledger
from magi_fuzz.campaign.messages import Plan, Tally
from magi_fuzz.errors import InternalError, UsageError
from magi_fuzz.settings import Settings
from magi_fuzz.trial.verdict import TargetName


@dataclass
class Progress:
    settings: Settings
    started: float = field(default_factory=time.monotonic)
    plan: Plan | None = None
    workers: int = 0
    tallies: defaultdict[TargetName, Tally] = field(default_factory=lambda: defaultdict(Tally))
    # For each file of a target's passes, the lines that no case has reached.
    unreached: defaultdict[TargetName, dict[str, frozenset[int]]] = field(default_factory=lambda: defaultdict(dict))
    ledger: Ledger = field(default_factory=Ledger)
    notes: list[str] = field(default_factory=list)
    seconds: float = 0.0
    interrupted: bool = False
    # What ended the run after fuzzing had begun.
    error: UsageError | InternalError | None = None

    @property
    def total(self) -> Tally:
        return sum(list(self.tallies.values()), Tally())

    @property
    def idle_passes(self) -> list[str]:
        fired: Counter[str] = Counter()
        for target in self.plan.targets if self.plan else ():
            if target.passes:
                fired[target.name] += self.tallies[target].fired
        return [name for name, count in fired.items() if not count]

    @property
    def exit_code(self) -> int:
        if self.interrupted:
            return 130
        if self.error is not None:
            return 2
        if self.ledger.failing():
            return 1
        tested = self.total.compiled if self.settings.no_pass else self.total.cases
        if self.settings.file and self.total.refused == self.total.cases:
            return 3
        return 3 if not tested or self.idle_passes else 0
