"""Takes a failing case to a saved finding: recognise it, or shrink it and confirm it in a fresh process."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from magi_fuzz.campaign.findings import Bucket, Finding, Ledger, is_excused
from magi_fuzz.campaign.messages import Plan, Reduced, ReduceOrder
from magi_fuzz.campaign.worker import Abandoned, Worker, WorkerDied
from magi_fuzz.corpus import store
from magi_fuzz.corpus.format import SavedCase
from magi_fuzz.errors import UsageError
from magi_fuzz.program.data import Program
from magi_fuzz.settings import Settings
from magi_fuzz.trial.identity import bucket, family, is_same_failure, signature
from magi_fuzz.trial.pipelines import narrowed
from magi_fuzz.trial.verdict import KERNEL, Case, Phase, Suspect, TargetName

# Once a pass is known to hang, waiting out the full timeout for each smaller program would eat the budget.
SHORT_TIMEOUT = 0.25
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


class Triage:
    """`fresh` makes a new worker for a backend."""

    def __init__(self, settings: Settings, plan: Plan, fresh: Callable[[str], Worker], clock: Callable[[], float]):
        self._settings, self._plan, self._fresh, self._clock = settings, plan, fresh, clock
        self.ledger = Ledger()
        self.problems: list[str] = []
        # The targets whose pass has been proven to hang.
        self.hanging: set[TargetName] = set()
        self._unsigned: list[tuple[Path, SavedCase]] = []
        self._signing = threading.Lock()
        for path in store.case_files([settings.corpus]) if settings.corpus.is_dir() else ():
            try:
                self._unsigned.append((path, store.read_case(path)))
            except UsageError as error:
                self.problems.append(str(error))

    def handle(self, suspect: Suspect, worker: Worker, deadline: float, hurried: bool) -> None:
        """With `hurried`, only a failure unlike any before it is examined."""
        if not (suspect.case.target.passes or suspect.failure.difference.cause):
            suspect = self._cheapest(suspect, worker, keep_passes=False)  # the backend tells faults apart
        with self.ledger.lock:
            group = self.ledger.buckets.setdefault(bucket(suspect, self.ledger.known()), Bucket())
            group.seen += 1
            examine = group.seen >= group.examine_at and not (hurried and group.examined)
            if examine:
                group.examined += 1
                group.examine_at = math.ceil(group.seen * _BACKING_OFF[suspect.failure.blame])
        found_after = self._clock()
        if examine:
            try:
                group.finding = self._examine(suspect, worker, deadline) or group.finding
            except Abandoned:
                self.ledger.unexamined += group.finding is None
                raise
        if group.finding is not None:
            self._hit(group.finding, found_after)

    def _hit(self, finding: Finding, found_after: float) -> None:
        saved, settings = finding.saved, self._settings
        with self.ledger.lock:
            finding.hits += 1
            if finding not in self.ledger.met:
                excused = is_excused(saved.kind, saved.blame, not settings.no_pass, settings.fail_on)
                finding.found_after = found_after
                finding.fails_run = saved.status in ("new", "fixed") and not excused
                self.ledger.met.append(finding)

    def _examine(self, met: Suspect, worker: Worker, deadline: float, keep_passes: bool = False) -> Finding | None:
        fuzzed = met.case.target
        # A script and a reader both take the last call for the one that fails.
        if isinstance(met.case.program, Program) and not met.failure.fatal:
            program = replace(met.case.program, calls=met.case.program.calls[: met.failure.call + 1])
            met = replace(met, case=replace(met.case, program=program))
        suspect = self._narrowed(self._cheapest(met, worker, keep_passes), worker)
        self._sign_saved_cases(suspect, worker)
        reduced = self._reduce(suspect, worker, 0 if self._settings.no_shrink else deadline)
        # A smaller program may need fewer of a pipeline's passes.
        while reduced.suspect and (suspect := self._narrowed(reduced.suspect, worker)) is not reduced.suspect:
            self._sign_saved_cases(suspect, worker)
            reduced = self._reduce(suspect, worker, 0 if self._settings.no_shrink else deadline)
        cut_short = time.monotonic() > deadline
        if finding := self.ledger.match(reduced.signatures):
            return finding
        if reduced.suspect is not None:
            with self._fresh(reduced.suspect.case.backend) as fresh:
                failure = fresh.judge(reduced.suspect.case, self._settings.timeout).failure
            if failure is not None and failure.kind == reduced.suspect.failure.kind:
                failure = replace(failure, origin=reduced.suspect.failure.origin)
                finding = self._save(Suspect(reduced.suspect.case, failure), reduced, fuzzed, worker)
                finding.cut_short |= cut_short and finding.saved.case.program == reduced.suspect.case.program
                return finding
        if fuzzed.passes and not suspect.case.target.passes:
            # Importing a pass can patch the compiler, and the fresh process did not import it.
            return self._examine(met, worker, deadline, keep_passes=True)
        self.ledger.unconfirmed += 1
        return None

    def _timeout_for(self, kind: str, phase: Phase) -> float:
        return SHORT_TIMEOUT if kind == "hang" and phase is Phase.PASS else self._settings.timeout

    def _narrowed(self, suspect: Suspect, worker: Worker) -> Suspect:
        timeout = self._timeout_for(suspect.failure.kind, suspect.failure.phase)
        return narrowed(suspect, lambda case: worker.judge(case, timeout).failure)

    def _cheapest(self, suspect: Suspect, worker: Worker, keep_passes: bool) -> Suspect:
        if suspect.failure.phase is not Phase.COMPILER:
            suspect = replace(suspect, case=replace(suspect.case, backend="eager"))
        for change in _cheaper(suspect, keep_passes):
            case = change(suspect.case)
            try:
                failure = worker.judge(case, self._timeout_for(suspect.failure.kind, suspect.failure.phase)).failure
            except UsageError:  # the cheaper backend is not there
                continue
            if failure is not None and failure.kind == suspect.failure.kind:
                suspect = Suspect(case, failure)
        return suspect

    def _sign_saved_cases(self, suspect: Suspect, worker: Worker) -> None:
        """Replays the saved cases that this failure could be, to learn their signatures under today's code."""

        def related(saved: SavedCase) -> bool:
            if suspect.failure.blame == "compiler":
                same_compiler = saved.case.target.compiler == suspect.case.target.compiler
                return (
                    saved.blame == "compiler" and family(saved.kind) == family(suspect.failure.kind) and same_compiler
                )
            return saved.blame == "pass" and saved.case.target == suspect.case.target

        with self._signing:
            for path, saved in [entry for entry in self._unsigned if related(entry[1])]:
                # Each is tried on the backend and device at hand: that is where it could be met again.
                backend = saved.case.backend if saved.case.backend in ("eager", "aot-eager") else suspect.case.backend
                device = "cpu" if saved.case.device == "cpu" and backend == saved.case.backend else suspect.case.device
                case = replace(saved.case, backend=backend, device=device)
                if backend == "eager" and not case.target.passes:
                    continue
                try:
                    failure = worker.judge(case, self._timeout_for(saved.kind, Phase.PASS)).failure
                except UsageError as error:
                    self.problems.append(f"cannot replay {path}: {error}")
                    failure = None
                if failure is not None:
                    self._register(
                        Finding(saved, path, new=False), Suspect(case, replace(failure, origin=saved.origin))
                    )
                if failure is not None or backend == saved.case.backend:
                    self._unsigned.remove((path, saved))

    def _register(self, finding: Finding, suspect: Suspect) -> None:
        with self.ledger.lock:
            other = self.ledger.by_signature.get(signature(suspect))
            if other is None or (other.saved.status in ("new", "fixed") and not other.hits):
                self.ledger.by_signature[signature(suspect)] = finding
        if suspect.failure.kind == "hang" and suspect.failure.phase is Phase.PASS:
            self.hanging.add(suspect.case.target)

    def _reduce(self, suspect: Suspect, worker: Worker, deadline: float) -> Reduced:
        avoid: frozenset[str] = frozenset()
        timeout = self._timeout_for(suspect.failure.kind, suspect.failure.phase)
        while len(avoid) < _DEATHS_TOLERATED:
            try:
                order = ReduceOrder(suspect, self.ledger.known(), deadline, timeout, avoid)
                reduced: Reduced = worker.call("reduce", order)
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

    def _save(self, suspect: Suspect, reduced: Reduced, fuzzed: TargetName, worker: Worker) -> Finding:
        settings, failure = self._settings, suspect.failure
        signatures = (signature(suspect), *reduced.signatures)
        case = replace(suspect.case, device=suspect.case.device.partition(":")[0]).with_needed_imports()
        identifier, path = store.new_path(settings.corpus, case, failure.kind, failure.blame)
        script = worker.call("script", Suspect(case, failure), path.with_suffix(".py"), settings.timeout)
        with self.ledger.lock:
            finding = self.ledger.match(signatures)  # another thread may have got there first
            if finding is None:
                difference = failure.difference
                saved = SavedCase(
                    identifier,
                    case,
                    failure.kind,
                    failure.blame,
                    difference.title,
                    difference.expected,
                    difference.actual,
                    fuzzed.passes,
                    self._plan.versions,
                    origin=failure.origin,
                )
                store.write_whole(path.with_suffix(".py"), script)
                store.write_case(path, saved)
                finding = Finding(saved, path, new=True)
                self._register(finding, suspect)
            for each in signatures:
                self.ledger.by_signature.setdefault(each, finding)
        return finding
