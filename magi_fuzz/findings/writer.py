"""One failure's way into the corpus: a draft while it shrinks, and the finding at the end."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from magi_fuzz.backends.backend import AOT_AUTOGRAD, DYNAMO
from magi_fuzz.backends.registry import DYNAMO_ALONE, backend_named
from magi_fuzz.corpus import store
from magi_fuzz.corpus.format import SavedCase
from magi_fuzz.errors import UsageError
from magi_fuzz.findings.index import Finding, FindingIndex, is_excused
from magi_fuzz.findings.saved_cases import SavedCases
from magi_fuzz.reduce.identity import Signature, resembles, signature
from magi_fuzz.reduce.orders import Reduced
from magi_fuzz.settings import Settings
from magi_fuzz.trial.verdict import Case, Failure, Origin, Phase, Suspect
from magi_fuzz.workers.messages import Pending, Plan
from magi_fuzz.workers.worker import SHORT_TIMEOUT, Abandoned, Worker, WorkerDied

# Most cases are minimal sooner than this. Later drafts wait for so many times as long as the last one took.
_FIRST_DRAFT_SECONDS, _DRAFT_SPACING = 2.0, 8


class FindingWriter:
    """`met` is the failure as the search met it, `found_after` seconds into the run."""

    def __init__(
        self, settings: Settings, plan: Plan, index: FindingIndex, corpus: SavedCases, met: Case, found_after: float
    ) -> None:
        self._settings, self._plan, self._index, self._corpus = settings, plan, index, corpus
        self._met, self._found_after = met, found_after
        self.draft: Finding | None = None
        self._drafted: Suspect | None = None
        # The finding that it has saved, as a draft or for good.
        self.written: Finding | None = None
        # The smallest case so far, and the last that was considered for a draft.
        self.latest: Suspect | None = None
        self._considered: Suspect | None = None
        self._due = time.monotonic() + _FIRST_DRAFT_SECONDS

    def _is_beneath(self, case: Case) -> bool:
        """Whether the run tests a user's backend, and this case fails without it."""
        return backend_named(self._plan.backend).is_users and not backend_named(case.backend).is_users

    def list_as_met(self, finding: Finding) -> None:
        saved, settings = finding.saved, self._settings
        excused = is_excused(
            saved.kind, saved.blame, not settings.no_pass or self._is_beneath(saved.case), settings.fail_on
        )
        with self._index.lock:
            finding.fails_run = saved.status in ("new", "fixed") and not excused
            if finding not in self._index.met:
                finding.found_after = self._found_after
                self._index.met.append(finding)

    def may_be_known(self, suspect: Suspect) -> bool:
        """Saved before it is minimal, a known fault would fail the run as a new one."""
        with self._index.lock:
            drafts = [each for draft, each in self._index.drafts.items() if draft is not self.draft]
            return resembles(suspect, {*self._index.known(), *drafts})

    def note_progress(self, news: Pending) -> None:
        self.latest = news.best or self.latest
        with self._index.lock:
            if news.best and self in self._index.unconfirmed:
                self._index.unconfirmed[self] = news.best

    def while_shrinking(self, worker: Worker, news: Pending) -> None:
        self.note_progress(news)
        if (best := self.latest) is None or best is self._considered or (start := time.monotonic()) < self._due:
            return
        self._considered = best
        if self.draft is not None or not self.may_be_known(best):
            self.save(best, (), worker, is_final=False)
        self._due = time.monotonic() + max(_FIRST_DRAFT_SECONDS, _DRAFT_SPACING * (time.monotonic() - start))

    def save(
        self, suspect: Suspect, signatures: Sequence[Signature], worker: Worker, is_final: bool, cut_short: bool = True
    ) -> Finding | None:
        """Gives the finding that this is, which may be an earlier one, or None if a fresh process does not fail."""
        # Under seed 0 if that will do, since replaying takes a process for each seed.
        for hash_seed in dict.fromkeys((0, suspect.case.hash_seed or 0)):
            case = replace(suspect.case, hash_seed=hash_seed)
            with worker.fresh_for(case) as fresh:
                failure = fresh.judge(case, self._settings.timeout).failure
                if failure is not None and failure.kind == suspect.failure.kind:
                    confirmed = Suspect(case, replace(failure, origin=self._origin(case, suspect.failure, fresh)))
                    confirmed = confirmed.explained(suspect.failure.explanation)
                    return self._file(confirmed, (signature(confirmed), *signatures), fresh, is_final, cut_short)
        return None

    def _origin(self, case: Case, failure: Failure, worker: Worker) -> Origin:
        """Shrinking that was cut short has not bisected, but the case is on the cheapest backend that shows it."""
        layer = backend_named(case.backend).layer
        if failure.origin.layer or failure.phase is not Phase.COMPILER or case.target != case.target.compiler:
            return failure.origin
        alone = replace(case, backend=DYNAMO_ALONE)
        is_earlier = layer == AOT_AUTOGRAD and not failure.fatal and worker.judge(alone, self._settings.timeout).failure
        return Origin(DYNAMO if is_earlier else layer)

    def _file(
        self, suspect: Suspect, signatures: Sequence[Signature], worker: Worker, is_final: bool, cut_short: bool
    ) -> Finding | None:
        portable = replace(suspect, case=suspect.case.on_any_gpu().with_needed_imports())
        # A script's paths depend only on its folder.
        place = store.folder_for(self._settings.corpus, portable.case, suspect.failure.blame) / "script.py"
        script = worker.jobs().script(portable, place, self._settings.timeout, self._settings.memory)
        self._corpus.sign(suspect, worker)
        exit_code = None
        if self._index.match(signatures) in (None, self.draft):
            with contextlib.suppress(Abandoned):  # a confirmed finding is saved even so
                exit_code = self._try_script(portable, script, place, worker)
        # In one process every rank gets the graph of rank 0, which a pass that asks for its rank does not mean.
        if exit_code == 0 and suspect.failure.difference.rank is not None:
            return None
        with self._corpus.up_to_date(suspect, worker):
            finding = self._index.match(signatures)
            if finding is None or finding is self.draft:
                if self.draft is None and self._index.failing(drafts=False) >= (
                    self._settings.max_findings or math.inf
                ):
                    raise Abandoned
                finding = self.written = self._write(portable, script, suspect)
                finding.cut_short, finding.script_exit_code = cut_short, exit_code
                self._index.drafts[finding], self._drafted = signatures[0], suspect
            if is_final:
                self.settle(finding)
                self._index.also_known_as(finding, signatures)
        return finding

    def _try_script(self, suspect: Suspect, script: str, place: Path, worker: Worker) -> int:
        failure = suspect.failure
        if failure.kind == "hang" and failure.phase is Phase.PASS:  # the full wait has just been made
            script = worker.jobs().script(suspect, place, SHORT_TIMEOUT, self._settings.memory)
        with worker.fresh_for(suspect.case) as fresh:
            try:
                return fresh.jobs().run_script(suspect, script, place, self._settings.timeout)
            except WorkerDied:
                return 1 if failure.is_death else 2

    def _place(self, suspect: Suspect) -> tuple[str, Path]:
        """A draft keeps its file, to which another run may already refer, for as long as the name is true."""
        corpus, case, failure, draft = self._settings.corpus, suspect.case, suspect.failure, self.draft
        folder = store.folder_for(corpus, case, failure.blame)
        if draft and (draft.saved.kind, draft.path.parent) == (failure.kind, folder):
            return draft.saved.id, draft.path
        return store.new_path(corpus, case, failure.kind, failure.blame, self._met)

    def _write(self, suspect: Suspect, script: str, as_met: Suspect) -> Finding:
        """`as_met` is on the device at hand."""
        failure, difference = suspect.failure, suspect.failure.difference
        identifier, path = self._place(suspect)
        words = difference.title, difference.expected, difference.actual
        tested = self._met.target.passes or ((self._plan.backend,) if self._is_beneath(suspect.case) else ())
        saved = SavedCase(identifier, suspect.case, failure.kind, failure.blame, *words, tested)
        saved = replace(saved, versions=self._plan.versions, origin=failure.origin)
        finding = self.draft = self.draft or Finding(saved, path, new=True)
        # Someone may have marked the draft.
        finding.saved = replace(saved, status=finding.saved.status, note=finding.saved.note)
        earlier, finding.path, finding.suspect = finding.path, path, as_met
        self.list_as_met(finding)
        self._index.unconfirmed.pop(self, None)
        try:
            self._corpus.write(finding, script)
        except UsageError:
            finding.unsaved = True
            raise
        if earlier != path:
            store.remove_case(earlier)
        return finding

    def explained(self, finding: Finding, reduced: Reduced) -> Finding:
        """Of the finding that it has saved. That goes again if it turns out to have the cause of another."""
        assert reduced.suspect is not None
        with self._index.lock:
            self._index.forget(finding)
            other = self._index.match(reduced.signatures)
            if other is None or finding.saved.status != "new":
                self._index.register(other := finding, reduced.suspect)
            else:
                self._index.merge(finding, other)
                store.remove_case(finding.path)
            self._index.also_known_as(other, reduced.signatures)
        return other

    def settle(self, finding: Finding | None) -> Finding | None:
        """Ends the draft's time as one. It stands, unless the failure has turned out to be another finding."""
        draft, self.draft = self.draft, None
        if draft is None:
            return finding
        with self._index.lock:
            self._index.drafts.pop(draft, None)
            if finding is None or finding is draft or not finding.path.exists():
                if self._drafted is not None:
                    self._index.register(draft, self._drafted)
                return draft
            self._index.met.remove(draft)
            store.remove_case(draft.path)
        return finding
