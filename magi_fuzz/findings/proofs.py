"""What `magi-fuzz guards` has learnt of each guard, and the saving of its proofs."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from magi_fuzz.corpus import store
from magi_fuzz.corpus.format import SavedCase
from magi_fuzz.findings.leftovers import as_saved
from magi_fuzz.guards.records import Forcing, Guard
from magi_fuzz.settings import Settings
from magi_fuzz.trial.verdict import Suspect
from magi_fuzz.workers.messages import Plan
from magi_fuzz.workers.worker import Worker

NEEDED, NOT_SHOWN, UNREACHED = RESULTS = ("needed", "not-shown", "unreached")


@dataclass
class GuardRecord:
    is_reached: bool = False
    # Whether it ever had the value that it would be forced from.
    has_blocked: bool = False
    # Whether it has been forced at all.
    is_tried: bool = False
    # With it forced: the cases on which that made a difference, and the pass fired.
    cases_fired: int = 0
    proof: Suspect | None = None
    # The case that holds the proof, or an earlier one of the same guard.
    path: Path | None = None

    @property
    def result(self) -> str:
        return NEEDED if self.proof else NOT_SHOWN if self.is_reached else UNREACHED


@dataclass
class GuardIndex:
    """Shared by a run's threads."""

    records: dict[Guard, GuardRecord] = field(default_factory=dict)
    turns: Counter[Forcing] = field(default_factory=Counter)
    lock: threading.Lock = field(default_factory=threading.Lock)

    def least_tried(self, openings: Iterable[Forcing]) -> Forcing | None:
        """It is counted as tried. One that has let no case through gets a third of the turns that the others do."""

        def effort(forcing: Forcing) -> tuple[int, Forcing]:
            return self.turns[forcing] * (1 if self.records[forcing.guard].cases_fired else 3), forcing

        with self.lock:
            forcing = min((each for each in openings if not self.records[each.guard].proof), key=effort, default=None)
            self.turns.update(filter(None, [forcing]))
        return forcing


def save_proof(guard: Guard, proof: Suspect, settings: Settings, plan: Plan, worker: Worker) -> Path:
    """As a `fixed` case, unless the corpus has one for this guard. Guards that one program proves share its case."""
    proof = replace(proof, case=replace(proof.case.on_any_gpu().with_needed_imports(), hash_seed=None))
    note = f"It needs `{guard.text}` in {guard.function}."
    folder = store.folder_for(settings.corpus, proof.case, "pass")
    script = worker.jobs().script(proof, folder / "script.py", settings.timeout, settings.memory)
    with store.locked(settings.corpus):
        cases, _ = store.read_cases(sorted(folder.glob("*.json")))
        fixed = {
            path: each
            for path, each in cases.items()
            if each.status == "fixed" and each.case.target == proof.case.target
        }
        for path, saved in sorted(fixed.items(), key=lambda item: note not in item[1].note):
            if note in saved.note:
                return path
            if (saved.kind, saved.case.program) == (proof.failure.kind, proof.case.program):
                store.write_case(path, replace(saved, note=f"{saved.note} {note}".strip()))
                return path
        identifier, path = store.new_path(settings.corpus, proof.case, proof.failure.kind, "pass", proof.case)
        new: SavedCase = replace(as_saved(proof), id=identifier, status="fixed", note=note, versions=plan.versions)
        store.write_whole(path.with_suffix(".py"), script)
        store.write_case(path, replace(new, found_while_fuzzing=proof.case.target.passes))
    return path
