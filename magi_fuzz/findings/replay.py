"""Runs saved cases again, for `replay`, `show` and pytest."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from magi_fuzz.assumptions import outside_the_contract
from magi_fuzz.backends.registry import EAGER, backend_for, backend_named
from magi_fuzz.corpus.format import SavedCase
from magi_fuzz.corpus.store import read_case
from magi_fuzz.errors import Unavailable, UsageError
from magi_fuzz.findings.index import is_excused, is_own_failure
from magi_fuzz.oracles.difference import Difference
from magi_fuzz.oracles.kinds import KINDS
from magi_fuzz.settings import Settings, project_root
from magi_fuzz.trial.verdict import Case, Outcome, Suspect, Verdict
from magi_fuzz.workers.local import LocalHost
from magi_fuzz.workers.worker import LONGEST_EXPLAINING, Closing, Worker


@dataclass(frozen=True)
class Replayed:
    path: Path
    # passed, failed, xfailed, xpassed, skipped, undecided or error
    state: str
    message: str
    saved: SavedCase | None = None
    verdict: Verdict | None = None
    # The GPU on which an emulated finding has just been reproduced.
    confirmed_on: str = ""


@dataclass(frozen=True)
class Evidence:
    """What a report to a compiler's maintainers needs, as seen just now."""

    saved: SavedCase
    difference: Difference
    reference: str
    script: str
    versions: Mapping[str, str]


def assess(saved: SavedCase, verdict: Verdict, fail_on: Collection[str]) -> tuple[str, str]:
    """The state and message for a case that ran."""
    if verdict.outcome is Outcome.INVALID and not (verdict.both_raise and KINDS[saved.kind].needs_error):
        return "error", verdict.reason
    if verdict.outcome is Outcome.REFUSED or verdict.cannot_run_here:
        return "skipped", f"cannot be judged here: {verdict.reason}"
    if verdict.outcome is Outcome.UNDECIDED:
        return "undecided", f"cannot be judged: {verdict.reason}"
    if verdict.failure is None:
        gone = "the fault is gone, so the case can be marked fixed"
        return ("passed", "") if saved.status == "fixed" else ("xpassed" if saved.status == "known" else "passed", gone)
    failure = verdict.failure
    title = failure.difference.title
    if saved.status == "known" and is_own_failure(saved, failure):
        return "xfailed", f"known: {title}"
    excused = is_excused(failure.kind, failure.blame, bool(saved.found_while_fuzzing or failure.beneath), fail_on)
    if saved.status == "fixed" and (not excused or (failure.kind, failure.blame) == (saved.kind, saved.blame)):
        return "failed", f"regression: {title}"
    if excused:
        why = f"a {failure.kind.replace('-', ' ')}" if failure.is_excused else "blamed on the compiler"
        return "xfailed", f"{why}: {title}"
    return "failed", f"not the known {saved.kind} fault: {title}" if saved.status == "known" else title


class Replayer(Closing):
    """Keeps a worker for each project and backend, so that only the first case pays for starting one."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._hosts: dict[Path, LocalHost] = {}
        self._workers: dict[tuple[Path, bool, int], Worker] = {}
        self._device_is_there = False
        self._gpus: list[str] | None = None

    def close(self) -> None:
        for each in (*self._workers.values(), *self._hosts.values()):
            each.close()

    def worker(self, root: Path, backend: str = EAGER, hash_seed: int | None = None) -> Worker:
        if root not in self._hosts:
            self._hosts[root] = LocalHost(root, self._settings.memory)
        # The emulator's patches last as long as its process.
        is_emulator = bool(backend_named(backend).emulates)
        new = self._hosts[root].worker(backend, hash_seed=hash_seed or 0)
        worker = self._workers.setdefault((root, is_emulator, hash_seed or 0), new)
        if self._device_is_there and not is_emulator:
            worker.setup = replace(worker.setup, device=self._settings.device)
        for other in (each for (*_, seed), each in self._workers.items() if seed and each is not worker):
            other.close()
        if worker.needs_restart():
            worker.close()
        return worker

    def _worker_for(self, path: Path, case: Case) -> Worker:
        return self.worker(project_root(path.absolute().parent) or self._settings.root, case.backend, case.hash_seed)

    def script(self, suspect: Suspect, path: Path) -> str:
        """For a case that is, or will be, at `path`."""
        limits = self._settings.timeout, self._settings.memory
        return self._worker_for(path, suspect.case).jobs().script(suspect, path.absolute(), *limits)

    def gpus(self) -> list[str]:
        if self._gpus is None:
            self._gpus = [] if self._settings.device == "cpu" else self.worker(self._settings.root).jobs().gpus()
        return self._gpus

    def check_device(self) -> None:
        if self._settings.device not in ("auto", "cpu"):
            (worker := self.worker(self._settings.root)).jobs().devices(self._settings.device)
            self._device_is_there = ":" in self._settings.device
            worker.close()

    def placed(self, case: Case) -> Case:
        """The case as it runs here: an emulated one moves to a real GPU if there is one."""
        emulated = backend_named(case.backend).emulates
        if case.device == "cpu" and not emulated:
            return case
        if ":" in case.device:
            try:
                self.worker(self._settings.root).jobs().devices(case.device)
            except UsageError:
                raise Unavailable(f"it needs the device {case.device}") from None
            return case
        if not self.gpus():
            if case.device == "cpu":
                return case
            raise Unavailable("it needs a GPU" + (" and --device is cpu" if self._settings.device == "cpu" else ""))
        device = self._settings.device if self._settings.device.startswith("cuda:") else "cuda:0"
        precision = self.worker(self._settings.root).jobs().settings_for(device)
        if case.device != "cpu":
            return replace(case, device=device, torch_config={**precision, **case.torch_config})
        backend = backend_for(case.domain.artifact, emulated, device)
        return replace(case, backend=backend, device=device, torch_config=precision | case.inductor_settings)

    def replay(self, path: Path, explain: bool = False) -> Replayed:
        """With `explain`, an ignored case runs too."""
        try:
            saved = read_case(path)
        except UsageError as error:
            return Replayed(path, "error", str(error))
        if saved.kind in self._settings.waive and not explain:
            return Replayed(path, "skipped", f"{saved.kind} is waived", saved)
        if saved.status == "ignored" and not explain:
            return Replayed(path, "skipped", f"ignored: {saved.note}".removesuffix(": "), saved)
        try:
            scope = replace(self._settings.scope, waived=saved.case.scope.waived.union(self._settings.waive))
            case = replace(self.placed(saved.case), scope=scope)
            verdict = (worker := self._worker_for(path, case)).judge(case, self._settings.timeout, explain)
            broken = worker.jobs().broken(case) if verdict.failure and not verdict.failure.fatal else frozenset()
            if verdict.failure and (explain or broken):
                suspect = Suspect(case, verdict.failure)
                explanation = worker.explanation(suspect, LONGEST_EXPLAINING, self._settings.timeout)
                verdict = replace(verdict, failure=suspect.explained(explanation).failure)
                # A shrunk program may break an assumption that its fault does not need broken.
                if explanation and explanation.factors is not None and (broken := broken & set(explanation.needs)):
                    return Replayed(path, "skipped", outside_the_contract(broken), saved, verdict)
            # With its comparison gone, the fault would seem to be gone too.
            if not verdict.failure and saved.kind not in KINDS and saved.kind not in worker.jobs().kinds(case):
                raise UsageError(f"its kind is {saved.kind}, and no file that it names registers that")
        except Unavailable as reason:
            return Replayed(path, "skipped", str(reason), saved)
        except UsageError as error:
            return Replayed(path, "error", str(error), saved)
        state, message = assess(saved, verdict, self._settings.fail_on)
        confirmed_on = ""
        if saved.emulated and case.device != "cpu":
            gpu = self.gpus()[int(case.device.partition(":")[2])]
            confirmed_on = gpu if verdict.failure and verdict.failure.kind == saved.kind else ""
            if verdict.failure is None and state not in ("skipped", "undecided"):
                message = f"found under emulation, and does not happen on {gpu}"
        elif saved.emulated and verdict.failure:
            message += " (emulated)"
        return Replayed(path, state, message, saved, verdict, confirmed_on)

    def evidence(self, result: Replayed) -> Evidence:
        """Raises UsageError unless the compiler has just failed."""
        saved, failure = result.saved, result.verdict.failure if result.verdict else None
        if saved is None or failure is None:
            raise UsageError(f"there is nothing to report: {result.message or 'the fault is gone'}")
        if failure.blame != "compiler":
            raise UsageError(f"--issue is for a compiler's faults, and this one is blamed on {saved.case.target.name}")
        suspect = Suspect(self.placed(saved.case), failure)
        worker, script = self._worker_for(result.path, suspect.case), self.script(suspect, result.path)
        versions = worker.jobs().versions(suspect.case.device)
        return Evidence(saved, failure.difference, worker.jobs().reference(suspect), script, versions)


def exit_code(results: Collection[Replayed]) -> int:
    states = {result.state for result in results}
    if "error" in states:
        return 2
    if "failed" in states:
        return 1
    return 3 if states <= {"skipped"} or "undecided" in states else 0
