"""A fuzzing run: one thread for each slot, each driving its workers through both lanes."""

from __future__ import annotations

import contextlib
import math
import threading
import time
from collections.abc import Callable

from magi_fuzz.backends.registry import EAGER
from magi_fuzz.campaign.check import check_file
from magi_fuzz.campaign.guard_slot import GuardSlot
from magi_fuzz.campaign.progress import Progress
from magi_fuzz.campaign.slot import Slot
from magi_fuzz.campaign.state import GRACE_SECONDS, Campaign
from magi_fuzz.corpus.store import remove_stale_drafts, require_writable
from magi_fuzz.errors import InternalError, UsageError, classified
from magi_fuzz.findings import leftovers
from magi_fuzz.reduce.identity import resembles
from magi_fuzz.settings import Settings
from magi_fuzz.workers.gpu_memory import fitted
from magi_fuzz.workers.local import OneMachine
from magi_fuzz.workers.worker import Abandoned, Fleet, Host, HostLost

_TICK_SECONDS = 0.1
# How long the slots get to notice a stop. One that waits for torch to load is left behind.
_WINDING_DOWN_SECONDS = 0.6
# How long a run goes on with no worker at all, since a cluster may restart or add one.
_PATIENCE_SECONDS = 120.0


def _fleet(settings: Settings) -> Fleet:
    if settings.cluster is None:
        return OneMachine(settings)
    try:
        from magi_fuzz.workers.cluster.coordinator import Cluster
    except ModuleNotFoundError as error:
        raise UsageError(f"--cluster needs Dask: pip install distributed ({error})") from None
    return Cluster(settings)


class _Dispatcher:
    """Gives slots to each host as it comes."""

    def __init__(self, campaign: Campaign, fleet: Fleet) -> None:
        self._campaign, self._fleet = campaign, fleet
        self._slots: list[threading.Thread] = []

    def in_thread(self, work: Callable[[], None]) -> threading.Thread:
        def guarded() -> None:
            try:
                work()
            except Abandoned:
                pass
            except Exception as error:
                if not self._campaign.stop.is_set():  # after a stop, workers and folders go from under the threads
                    self._campaign.progress.error = classified(error)
                    self._campaign.stop.set()

        thread = threading.Thread(target=guarded, daemon=True)
        thread.start()
        return thread

    @property
    def _running(self) -> int:
        return sum(thread.is_alive() for thread in self._slots)

    @property
    def _is_winding_down(self) -> bool:
        return bool(self._slots) and self._campaign.out_of_time(-self._campaign.reserve())

    def _seat(self, host: Host, wanted: int | None) -> None:
        campaign = self._campaign
        if campaign.settings.file is not None:
            check_file(campaign, campaign.settings.file, host)
            campaign.stop.set()
            return
        prepared = None if campaign.progress.plan else campaign.prepare(host)
        seats = host.seats(campaign.plan.devices, wanted)
        seats = fitted(seats, campaign.room, campaign.progress.notes) if prepared else seats
        campaign.progress.workers = max(campaign.progress.workers, self._running + len(seats))
        for device in seats:
            number, backends = len(self._slots), (EAGER, campaign.plan.backend)
            searcher, compiler = prepared or (campaign.worker(host, each, device, number) for each in backends)
            slot = (GuardSlot if campaign.settings.guards else Slot)(campaign, number, device, searcher, compiler)
            self._slots.append(self.in_thread(slot.run))
            prepared = None

    def dispatch(self) -> None:
        campaign, most, last_busy = self._campaign, self._campaign.settings.workers, time.monotonic()
        waiting: list[Host] = []
        while not campaign.out_of_time() and (self._running or (campaign.cases_left and not self._is_winding_down)):
            waiting += self._fleet.newcomers(campaign.progress.notes)
            while waiting and self._running < (most or math.inf):
                with contextlib.suppress(HostLost):
                    self._seat(waiting.pop(0), most and most - self._running)
            if self._running:
                last_busy = time.monotonic()
            elif time.monotonic() - last_busy > _PATIENCE_SECONDS:
                raise UsageError(f"the cluster has had no usable worker for {_PATIENCE_SECONDS:g} s")
            campaign.stop.wait(_TICK_SECONDS)
        if not (self._slots or campaign.stop.is_set()) and campaign.settings.cluster:
            raise UsageError("the budget ended before the cluster had a usable worker")
        for thread in self._slots:
            thread.join()


def _check_places(settings: Settings) -> None:
    require_writable(settings.corpus, "the corpus")
    if settings.cache:
        require_writable(settings.cache, "the search cache")
    for file in (settings.json, settings.junit, settings.markdown):
        if file and (file.is_file() or not file.exists()):
            require_writable(file.parent, "the summary")


def _save_leftovers(progress: Progress) -> None:
    settings, index = progress.settings, progress.index
    with index.lock:
        unconfirmed = [each for each in index.unconfirmed.values() if not each.failure.is_excused]
        errors, failing = list(index.errors.values()), index.failing()
    if failing >= (settings.max_findings or math.inf):
        unconfirmed = []
    elif failing:  # the run is red anyway, and each worker has most likely met the same faults
        unconfirmed = [each for each in unconfirmed if not resembles(each, index.known())]
    progress.unconfirmed = [(suspect, None) for suspect in unconfirmed]
    if not settings.file:
        progress.unconfirmed = [(suspect, leftovers.keep(suspect, settings)) for suspect in unconfirmed]
    if errors and progress.error is None:
        lines = [f"Saved in {leftovers.save_error(error, settings)} (times met: {count})" for error, count in errors]
        progress.error = InternalError("\n".join([str(errors[0][0]), *lines]))


def run(settings: Settings, on_tick: Callable[[Progress], None] = lambda progress: None) -> Progress:
    """Raises UsageError if the run cannot start. After Ctrl-C it returns what it has."""
    _check_places(settings)
    remove_stale_drafts(settings.corpus)
    progress = Progress(settings)
    campaign = Campaign(progress)
    with _fleet(settings) as fleet:
        dispatcher = _Dispatcher(campaign, fleet)
        thread = dispatcher.in_thread(dispatcher.dispatch)
        try:
            while thread.is_alive() and not campaign.out_of_time(GRACE_SECONDS):
                campaign.stop.wait(_TICK_SECONDS)
                progress.tick()
                on_tick(progress)
        except KeyboardInterrupt:
            progress.interrupted = True
        finally:
            campaign.stop.set()
            thread.join(_WINDING_DOWN_SECONDS)
    progress.tick(last=True)
    if progress.error is not None and progress.plan is None and not progress.interrupted:
        raise progress.error
    try:
        if progress.plan is not None:
            _save_leftovers(progress)
            campaign.search_cache.save()
    except UsageError as error:
        progress.error = progress.error or error
    on_tick(progress)
    return progress
