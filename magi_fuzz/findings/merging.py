"""Brings the cases of other corpora, such as those of CI shards, into this one, with one case for each fault."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from magi_fuzz.corpus import store
from magi_fuzz.corpus.format import SavedCase, dumps
from magi_fuzz.errors import UsageError
from magi_fuzz.findings.index import Finding, FindingIndex, is_own_failure
from magi_fuzz.findings.replay import Replayer
from magi_fuzz.findings.saved_cases import SavedCases
from magi_fuzz.oracles.kinds import KINDS
from magi_fuzz.reduce.identity import signature
from magi_fuzz.settings import Settings
from magi_fuzz.trial.verdict import Case, Failure, Suspect
from magi_fuzz.workers.worker import LONGEST_EXPLAINING, Worker, WorkerDied


@dataclass(frozen=True)
class Merged:
    source: Path
    # The case that now stands for it.
    path: Path
    is_added: bool
    remark: str = ""


def _content(saved: SavedCase) -> str:
    case = replace(saved.case, hash_seed=None, ramp_cotangents=False)
    return json.dumps(json.loads(dumps(SavedCase("", case, saved.kind, saved.blame, ""))), sort_keys=True)


def _reconciled(kept: SavedCase, other: SavedCase) -> tuple[SavedCase, str]:
    """What a person wrote in either survives."""
    status = other.status if kept.status == "new" else kept.status
    notes = kept.note, other.note
    note = next((whole for whole in notes if all(each in whole for each in notes)), "\n".join(notes))
    remarks = {
        f"now {status}": status != kept.status,
        "its note is taken over": note != kept.note,
        f"it stays {status}, and not {other.status}": other.status not in ("new", status),
    }
    confirmed_on = kept.confirmed_on or (other.confirmed_on if kept.case == other.case else "")
    return replace(kept, status=status, note=note, confirmed_on=confirmed_on), ", ".join(filter(remarks.get, remarks))


class _Merge:
    def __init__(self, settings: Settings, replayer: Replayer) -> None:
        self._settings, self._replayer, self._index = settings, replayer, FindingIndex()
        self.corpus = SavedCases(settings, self._index)
        self.corpus.refresh()
        self._by_content = {_content(finding.saved): finding for finding in self.corpus.findings}
        self._ids = {finding.saved.id for finding in self.corpus.findings}

    def _fold(self, source: Path, saved: SavedCase, into: Finding) -> Merged:
        reconciled, remark = _reconciled(into.saved, saved)
        if reconciled != into.saved:
            into.saved = reconciled
            self.corpus.write(into, None)
        self._by_content[_content(saved)] = into
        return Merged(source, into.path, False, remark)

    def _add(self, source: Path, saved: SavedCase, script: str | None) -> Finding:
        path = store.folder_for(self._settings.corpus, saved.case, saved.blame) / source.name
        if path.exists() or saved.id in self._ids:
            identifier, path = store.new_path(self._settings.corpus, saved.case, saved.kind, saved.blame, saved.case)
            saved = replace(saved, id=identifier)
        if script is None and source.with_suffix(".py").is_file():
            script = source.with_suffix(".py").read_text(encoding="utf-8-sig")
        self.corpus.write(finding := Finding(saved, path, new=True), script)
        self._by_content[_content(saved)] = finding
        self._ids.add(saved.id)
        return finding

    def _failure(self, saved: SavedCase, case: Case, worker: Worker) -> Failure | None:
        """The case was confirmed when it was saved, so the same failure needs no second real capture."""
        if not (case.is_compiled or KINDS[saved.kind].is_death or case.earlier):
            with contextlib.suppress(WorkerDied):
                failure = worker.jobs().suspicion(case, self._settings.timeout)
                if failure and (failure.kind, failure.difference.title) == (saved.kind, saved.title):
                    return failure
        return worker.judge(case, self._settings.timeout).failure

    def take(self, source: Path, saved: SavedCase) -> Merged:
        if same := self._by_content.get(_content(saved)):
            return self._fold(source, saved, same)
        try:
            case = self._replayer.placed(saved.case)
            worker = self._replayer.worker(self._settings.root, case.backend, case.hash_seed)
            failure, why_not = self._failure(saved, case, worker), "it does not fail here"
        except UsageError as error:
            failure, why_not = None, str(error)
        if failure is None:
            remark = "" if saved.status == "fixed" else f"it was compared by its text alone, since {why_not}"
            return Merged(source, self._add(source, saved, None).path, True, remark)
        suspect = Suspect(case, replace(failure, origin=saved.origin))
        self.corpus.sign(suspect, worker)
        suspect = suspect.explained(worker.explanation(suspect, LONGEST_EXPLAINING, self._settings.timeout))
        # A fixed case guards against a regression, whatever else shows the same fault.
        if saved.status != "fixed" and (alike := self._index.match([signature(suspect)])):
            return self._fold(source, saved, alike)
        # A script finds the pass by a relative path, which may not hold in its new place.
        folder = store.folder_for(self._settings.corpus, saved.case, saved.blame)
        script = self._replayer.script(suspect, folder / source.name) if case == saved.case else None
        finding = self._add(source, saved, script)
        if saved.status in ("new", "fixed") or is_own_failure(saved, failure):
            self._index.register(finding, suspect)
        return Merged(source, finding.path, True)


def merge_cases(cases: Mapping[Path, SavedCase], settings: Settings, problems: list[str]) -> Iterator[Merged]:
    """The smallest go first, and so speak for their faults. Unusable cases of the corpus are added to `problems`."""
    store.require_writable(settings.corpus, "the corpus")
    # Locked throughout, so that the corpus is read only once.
    with Replayer(settings) as replayer, store.locked(settings.corpus):
        merge = _Merge(settings, replayer)
        for source in sorted(cases, key=lambda path: cases[path].case.size or 0):
            yield merge.take(source, cases[source])
        problems += merge.corpus.problems
