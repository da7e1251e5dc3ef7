"""The corpus as a run knows it. Another run, or a person, may change it at any time."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from magi_fuzz.backends.registry import backend_named
from magi_fuzz.corpus import store
from magi_fuzz.corpus.format import SavedCase
from magi_fuzz.errors import UsageError
from magi_fuzz.findings.index import Finding, FindingIndex, is_own_failure
from magi_fuzz.oracles.kinds import family
from magi_fuzz.reduce.identity import mechanism_of, signature
from magi_fuzz.settings import Settings
from magi_fuzz.trial.verdict import Case, Failure, Suspect
from magi_fuzz.workers.worker import LONGEST_EXPLAINING, Worker


def _may_share_mechanism(saved: SavedCase, suspect: Suspect) -> bool:
    """Before it is shrunk, a failure has more features than its fault needs."""
    case, failure = suspect.case, suspect.failure
    theirs = mechanism_of(saved.case, saved.kind, saved.origin.part)
    ours = mechanism_of(case, failure.kind, failure.origin.part)
    if theirs is None or ours is None:
        return False
    return theirs.matches(ours) or theirs.matches(replace(ours, features=ours.features & theirs.features))


def _could_be(saved: SavedCase, suspect: Suspect) -> bool:
    if suspect.failure.blame == "compiler":
        same_compiler = saved.case.target.compiler == suspect.case.target.compiler
        same_compiler &= backend_named(saved.case.backend).is_users == backend_named(suspect.case.backend).is_users
        is_alike = family(saved.kind) == family(suspect.failure.kind) or _may_share_mechanism(saved, suspect)
        return saved.blame == "compiler" and is_alike and same_compiler
    is_worth_the_wait = saved.kind != "hang" or suspect.failure.kind == "hang"
    return saved.blame == "pass" and saved.case.target == suspect.case.target and is_worth_the_wait


def where_it_was_met(saved: Case, met: Case) -> Case:
    """On the backend and device at hand, since that is where it could be met again."""
    backend = saved.backend if backend_named(saved.backend).is_portable else met.backend
    device = "cpu" if saved.device == "cpu" and backend == saved.backend else met.device
    scope = replace(met.scope, waived=met.scope.waived | saved.scope.waived)
    return replace(saved, backend=backend, device=device, scope=scope)


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_ino, status.st_mtime_ns


class SavedCases:
    def __init__(self, settings: Settings, index: FindingIndex) -> None:
        self._settings, self._index = settings, index
        self.problems: list[str] = []
        self._stamps: dict[Path, tuple[int, int]] = {}
        self._findings: dict[Path, Finding] = {}
        self._unsigned: dict[Finding, None] = {}
        self._unexplained: dict[Finding, Suspect] = {}
        self._signing = threading.Lock()

    @property
    def findings(self) -> list[Finding]:
        return list(self._findings.values())

    def refresh(self) -> bool:
        """Whether any case has come or changed since the last look."""
        corpus, stamps = self._settings.corpus, {}
        with self._index.lock:
            for path in store.case_files([corpus]) if corpus.is_dir() else ():
                with contextlib.suppress(OSError):
                    stamps[path] = _stamp(path)
            changed = [path for path, stamp in stamps.items() if self._stamps.get(path) != stamp]
            for path in self._findings.keys() - stamps.keys():
                self._index.forget(gone := self._findings.pop(path))
                self._unsigned.pop(gone, None)
                self._unexplained.pop(gone, None)
            self._stamps = stamps
            cases, problems = store.read_cases(changed)
            self.problems += problems
            for path, saved in cases.items():
                finding = self._findings.setdefault(path, Finding(saved, path, new=False))
                finding.saved, self._unsigned[finding] = saved, None
        return bool(changed)

    def _replayed(self, case: Case, worker: Worker) -> Failure | None:
        """Few faults depend on the hash seed, and another seed takes another process."""
        timeout, needs_another = self._settings.timeout, case.hash_seed not in (None, worker.setup.hash_seed)
        here = worker.judge(replace(case, hash_seed=None), timeout).failure if needs_another else None
        return here or worker.judge(case, timeout).failure

    def sign(self, suspect: Suspect, worker: Worker) -> None:
        """Replays the saved cases that this failure could be, to learn their signatures under today's code."""
        with self._signing:
            for finding in [each for each in list(self._unsigned) if _could_be(each.saved, suspect)]:
                saved = finding.saved
                # The failure in hand may have moved to a cheaper backend than the run's.
                is_of_the_run = saved.blame == "compiler" and saved.case.backend == self._settings.backend
                met = replace(suspect.case, backend=saved.case.backend) if is_of_the_run else suspect.case
                case = where_it_was_met(saved.case, met)
                if case.tests_nothing:
                    continue
                try:
                    failure = self._replayed(case, worker)
                except UsageError as error:
                    self.problems.append(f"cannot replay {finding.path}: {error}")
                    failure = None
                is_acknowledged = saved.status in ("known", "ignored")
                if failure is not None and (not is_acknowledged or is_own_failure(saved, failure)):
                    self._unexplained[finding] = Suspect(case, replace(failure, origin=saved.origin))
                    self._index.register(finding, self._unexplained[finding])
                if finding.saved is saved and (failure is not None or case.backend == saved.case.backend):
                    self._unsigned.pop(finding, None)
            self._explain_related(suspect, worker)

    def _explain_related(self, suspect: Suspect, worker: Worker) -> None:
        own = signature(suspect)
        for finding, replayed in list(self._unexplained.items()):
            if (theirs := signature(replayed)).shares_lines(own) or theirs.looks_like(own):
                explanation = worker.explanation(replayed, LONGEST_EXPLAINING, self._settings.timeout)
                with self._index.lock:
                    if self._unexplained.pop(finding, None):
                        self._index.forget(finding)
                        self._index.register(finding, replayed.explained(explanation))

    @contextlib.contextmanager
    def up_to_date(self, suspect: Suspect, worker: Worker) -> Iterator[None]:
        """Inside, the index knows every saved case that the failure could be, and nobody else saves one."""
        while True:
            self.sign(suspect, worker)  # outside the locks, since it can take a compile
            with store.locked(self._settings.corpus), self._index.lock:
                if not self.refresh():
                    yield
                    return

    def write(self, finding: Finding, script: str | None) -> None:
        """The script first, so that a case always has one."""
        if script is not None:
            store.write_whole(finding.path.with_suffix(".py"), script)
        store.write_case(finding.path, finding.saved)
        self._findings[finding.path], self._stamps[finding.path] = finding, _stamp(finding.path)
