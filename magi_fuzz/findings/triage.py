"""Takes a failing case to a saved finding: recognise it, or shrink it and confirm it in a fresh process."""

from __future__ import annotations

import contextlib
import functools
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from operator import attrgetter

from magi_fuzz.backends.registry import backend_named
from magi_fuzz.errors import InternalError, UsageError
from magi_fuzz.findings.index import Bucket, Finding, FindingIndex
from magi_fuzz.findings.saved_cases import SavedCases
from magi_fuzz.findings.writer import FindingWriter
from magi_fuzz.reduce.identity import bucket, signature
from magi_fuzz.reduce.orders import Reduced, ReduceOrder
from magi_fuzz.reduce.pipelines import narrowed
from magi_fuzz.settings import Settings
from magi_fuzz.trial.tally import UNCONFIRMED, Tally
from magi_fuzz.trial.verdict import Case, EarlierCalls, Phase, Suspect, is_same_failure
from magi_fuzz.tuning import TUNING
from magi_fuzz.workers.messages import NO_DEVICE, Plan
from magi_fuzz.workers.worker import LONGEST_EXPLAINING, Abandoned, HostLost, Worker, WorkerDied, timeout_for

_DEATHS_TOLERATED = 12
# Even at the end of a run, which has some grace.
_LEAST_EXPLAINING = 1.5
# Where a worker took its history with it, the pass is given the failing program this often first.
_GUESSED_CALLS = 500
# Another device or backend may well crash for a reason of its own.
_MANNER = attrgetter("kind", "difference.cause", "fatal")


def _without_passes(case: Case) -> Case:
    """Their modules may still be needed, for the program's custom ops."""
    imports = (*case.imports, *(spec for spec in case.target.passes if ":" in spec))
    return replace(case, target=case.target.compiler, imports=imports).with_needed_imports()


def _on_host(case: Case) -> Case:
    return replace(case, device="cpu", torch_config=case.inductor_settings)


def _cheaper(suspect: Suspect, keep_passes: bool) -> Iterator[Callable[[Case], Case]]:
    """Changes that would make a failure cheaper to replay."""
    case, failure = suspect.case, suspect.failure
    if failure.phase is Phase.COMPILER:
        if (failure.blame == "compiler" or failure.fatal) and case.target != case.target.compiler and not keep_passes:
            yield _without_passes
        backend = backend_named(case.backend)
        # The judge has already tried what lies beneath a user's backend, unless the worker died.
        for name in backend.cheaper if failure.fatal or not backend.is_users else ():
            if case.domain.artifact in backend_named(name).compiles:
                yield functools.partial(replace, backend=name)
    if case.device != "cpu":
        yield _on_host


@dataclass(frozen=True)
class TimeLimit:
    """The time that one failure may have."""

    deadline: float
    # Only a failure unlike any before it is examined.
    hurried: bool = False
    # The deadline is the run's own, and may be very near.
    ends_run: bool = False


class Triage:
    def __init__(self, settings: Settings, plan: Plan, index: FindingIndex, clock: Callable[[], float]) -> None:
        self._settings, self._plan, self._index, self._clock = settings, plan, index, clock
        self.corpus = SavedCases(settings, index)
        self.corpus.refresh()
        # The longest that it has taken to find that a pass's failure fails nothing.
        self.longest_harmless = 0.0

    def handle(
        self, suspect: Suspect, worker: Worker, limit: TimeLimit, count: Callable[[Tally], None] = lambda _: None
    ) -> None:
        """The case has been counted as decided, and `count` is told if it is not."""
        start, finding = time.monotonic(), None
        suspect = replace(suspect, case=replace(suspect.case, hash_seed=worker.setup.hash_seed))
        try:
            finding = self._file(suspect, worker, limit)
        finally:
            failure, is_target = suspect.failure, suspect.failure.blame == suspect.case.target.blame
            if finding is not None and not finding.fails_run and failure.is_death and is_target:
                count(Tally.retraction(f"the {finding.saved.status} {finding.saved.kind} {finding.saved.id}"))
            elif finding is None and not failure.is_excused and not self._index.failing():
                count(Tally.retraction(UNCONFIRMED))
        if failure.blame == "pass" and not failure.is_excused and not (finding and finding.fails_run):
            self.longest_harmless = max(self.longest_harmless, time.monotonic() - start)

    def _file(self, suspect: Suspect, worker: Worker, limit: TimeLimit) -> Finding | None:
        index = self._index
        writer = FindingWriter(self._settings, self._plan, index, self.corpus, suspect.case, self._clock())
        index.unconfirmed[writer] = suspect
        if suspect.case.target.blame == "compiler" and not suspect.failure.difference.cause:
            suspect = self._cheapest(suspect, worker, keep_passes=False)  # the backend tells faults apart
        with index.lock:
            group = index.buckets.setdefault(bucket(suspect, index.known()), Bucket())
            group.seen += 1
            examine = group.seen >= group.examine_at and not (limit.hurried and group.examined)
            if examine:
                group.examined += 1
                backoff = TUNING.pass_backoff if suspect.failure.blame == "pass" else TUNING.compiler_backoff
                group.examine_at = math.ceil(group.seen * backoff)
            if group.finding is not None or not examine:
                del index.unconfirmed[writer]
        finding = None
        try:
            finding = self._examine(suspect, worker, limit, writer) if examine else None
            index.unconfirmed.pop(writer, None)
        except HostLost:
            group.examined = group.examine_at = 0
            index.unconfirmed.pop(writer, None)
            raise
        finally:
            with index.lock:
                group.finding = writer.settle(finding) or group.finding
                if group.finding is not None:
                    group.finding.hits += 1
                    writer.list_as_met(group.finding)
        return group.finding

    def _examine(
        self, met: Suspect, worker: Worker, limit: TimeLimit, writer: FindingWriter, keep_passes: bool = False
    ) -> Finding | None:
        life = None if met.failure.fatal else worker.life
        # A script and a reader both take the last call for the one that fails.
        if not met.failure.fatal:
            program = met.case.domain.up_to_call(met.case.program, met.failure.call)
            met = replace(met, case=replace(met.case, program=program))
        if met.case.earlier:
            return self._with_history([met.case], worker, limit, writer)
        suspect = self._narrowed(self._cheapest(met, worker, keep_passes), worker)
        reduced = self._reduce(suspect, worker, limit, writer)
        # A smaller program may need fewer of a pipeline's passes.
        while reduced.suspect and (suspect := self._narrowed(reduced.suspect, worker)) is not reduced.suspect:
            reduced = self._reduce(suspect, worker, limit, writer)
        is_minimal = time.monotonic() <= limit.deadline and not (self._settings.no_shrink or reduced.is_known)
        if is_minimal and reduced.suspect and self._index.has_related(reduced.signatures[0]):
            reduced = self._explained(reduced, worker, limit)
        cut_short = time.monotonic() > limit.deadline and not self._settings.no_shrink
        if (finding := self._index.match(reduced.signatures)) and finding is not writer.draft:
            self._index.also_known_as(finding, [each for each in reduced.signatures if each.factors is not None])
            return finding
        if reduced.suspect is not None:
            if cut_short and limit.ends_run and writer.may_be_known(reduced.suspect):
                raise Abandoned
            if finding := self._saved(reduced, worker, limit, writer, cut_short and not is_minimal):
                return finding
        if suspect.case.target.blame != met.case.target.blame:
            # Importing a pass can patch the compiler, and the fresh process did not import it.
            return self._examine(met, worker, limit, writer, keep_passes=True)
        if writer.draft is not None or reduced.is_imitation:
            return None
        # A hang is shrunk with a short timeout, and so may have become a program that is only slow.
        is_hang = met.failure.kind == "hang"
        if is_hang and met.case.target not in self._index.hanging:
            finding = writer.save(met, (), worker, is_final=True)
        elif met.failure.blame == "pass" and not is_hang and met.case.domain.is_self_contained:
            cases = self._after_their_histories(met, reduced.suspect, worker if worker.life == life else None)
            finding = self._with_history(cases, worker, limit, writer)
        if finding is None:
            self._index.note_flaky(reduced.suspect or met)
        if reduced.suspect is not None:
            worker.close()  # an earlier case may have left something behind in it
        return finding

    def _explained(self, reduced: Reduced, worker: Worker, limit: TimeLimit) -> Reduced:
        assert reduced.suspect is not None
        seconds = min(max(limit.deadline - time.monotonic(), _LEAST_EXPLAINING), LONGEST_EXPLAINING)
        try:
            return reduced.explained(worker.explanation(reduced.suspect, seconds, self._settings.timeout))
        except InternalError as error:  # it is still a finding
            self._index.note_error(error)
            return reduced

    def _saved(
        self, reduced: Reduced, worker: Worker, limit: TimeLimit, writer: FindingWriter, cut_short: bool
    ) -> Finding | None:
        """And only then explained, unless that was needed to tell it from another finding."""
        assert reduced.suspect is not None
        self._index.explaining.add(writer)
        try:
            finding = writer.save(reduced.suspect, reduced.signatures, worker, is_final=True, cut_short=cut_short)
            is_due = reduced.suspect.failure.explanation is None and not (cut_short or self._settings.no_shrink)
            if finding and finding is writer.written and finding.suspect and is_due:
                with contextlib.suppress(Abandoned):
                    saved = Reduced(finding.suspect, (signature(finding.suspect), *reduced.signatures))
                    if (explained := self._explained(saved, worker, limit)) is not saved:
                        return writer.explained(finding, explained)
            return finding
        finally:
            self._index.explaining.discard(writer)

    def _after_their_histories(self, met: Suspect, small: Suspect | None, worker: Worker | None) -> list[Case]:
        """On the host, since a GPU cannot be used after a fork. `worker` is None if it has lost its history."""
        cases = []
        for suspect, length in ((small, None), (met, met.failure.history_length)):
            if suspect is not None:
                case, guess = suspect.case, EarlierCalls(suspect.case.program, (_GUESSED_CALLS,))
                earlier = worker.jobs().history(length, case.target.passes) if worker else (guess,)
                cases.append(replace(_on_host(suspect.in_own_lane().case), earlier=earlier))
        return cases

    def _with_history(
        self, cases: list[Case], worker: Worker, limit: TimeLimit, writer: FindingWriter
    ) -> Finding | None:
        seconds = -1 if self._settings.no_shrink else limit.deadline - time.monotonic()
        with worker.fresh_for(cases[-1], device=NO_DEVICE) as fresh:
            try:
                suspect = fresh.jobs(writer.note_progress).shortest_history(cases, seconds, self._settings.timeout)
            except WorkerDied as death:
                suspect = death.suspect
            except UsageError:  # the pass cannot be loaded without a GPU
                suspect = None
        cut_short = time.monotonic() > limit.deadline
        return writer.save(suspect, (), worker, is_final=True, cut_short=cut_short) if suspect else None

    def _narrowed(self, suspect: Suspect, worker: Worker) -> Suspect:
        timeout = timeout_for(suspect, self._settings.timeout)
        return narrowed(suspect, lambda case: worker.judge(case, timeout).failure)

    def _cheapest(self, suspect: Suspect, worker: Worker, keep_passes: bool) -> Suspect:
        suspect = suspect.in_own_lane()
        for change in _cheaper(suspect, keep_passes):
            case = change(suspect.case)
            try:
                failure = worker.judge(case, timeout_for(suspect, self._settings.timeout)).failure
            except UsageError:  # the cheaper backend is not there
                continue
            if failure is not None and _MANNER(failure) == _MANNER(suspect.failure):
                suspect = Suspect(case, failure).in_own_lane()
        return suspect

    def _reduce(self, suspect: Suspect, worker: Worker, limit: TimeLimit, writer: FindingWriter) -> Reduced:
        self.corpus.sign(suspect, worker)
        avoid: frozenset[str] = frozenset()
        timeout, meanwhile = (
            timeout_for(suspect, self._settings.timeout),
            functools.partial(writer.while_shrinking, worker),
        )
        while len(avoid) < _DEATHS_TOLERATED:
            seconds = -1 if self._settings.no_shrink else limit.deadline - time.monotonic()
            try:
                order = ReduceOrder(suspect, self._index.known(), seconds, timeout, avoid)
                return worker.jobs(meanwhile).reduce(order)
            except InternalError as error:  # what it had reached is still a finding
                self._index.note_error(error)
                suspect = writer.latest or suspect
                break
            except WorkerDied as death:
                deadly = death.suspect.case if death.suspect else death.case
                # A failure that kills its worker shrinks one death at a time.
                if death.suspect and suspect.failure.fatal and is_same_failure(death.suspect.failure, suspect.failure):
                    suspect = death.suspect
                elif deadly is None or repr(deadly.program) in avoid:
                    break
                else:
                    suspect, avoid = writer.latest or suspect, avoid | {repr(deadly.program)}
        return Reduced(suspect, (signature(suspect),))
