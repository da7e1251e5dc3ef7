"""A fuzzing run: one thread for each slot, each driving its workers through both lanes."""

from __future__ import annotations

import os
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path

from magi_fuzz.campaign import cache
from magi_fuzz.campaign.check import check_file
from magi_fuzz.campaign.messages import Plan
from magi_fuzz.campaign.progress import Progress
from magi_fuzz.campaign.slot import Slot
from magi_fuzz.campaign.state import Campaign
from magi_fuzz.campaign.worker import Abandoned
from magi_fuzz.corpus.store import require_writable
from magi_fuzz.errors import InternalError, UsageError
from magi_fuzz.settings import Settings

_MOST_WORKERS, _WORKERS_PER_GPU = 8, 4


def _worker_count(settings: Settings, plan: Plan) -> int:
    limit = _MOST_WORKERS if plan.devices == ("cpu",) else _WORKERS_PER_GPU * len(plan.devices)
    return settings.workers or min(len(os.sched_getaffinity(0)), limit)


def _conduct(campaign: Campaign) -> None:
    progress = campaign.progress

    def guarded(work: Callable[[], None]) -> None:
        try:
            work()
        except Abandoned:
            pass
        except Exception as error:
            progress.error = error if isinstance(error, UsageError | InternalError) else InternalError.from_error(error)
            campaign.stop.set()

    def start_slots() -> None:
        pairs = [campaign.prepare()]
        progress.workers = _worker_count(campaign.settings, campaign.plan)
        pairs += [
            (campaign.worker("eager"), campaign.worker(campaign.plan.backend)) for _ in range(progress.workers - 1)
        ]
        slots = [Slot(campaign, number, *pair) for number, pair in enumerate(pairs)]
        threads = [threading.Thread(target=guarded, args=(slot.run,)) for slot in slots]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        if campaign.settings.cache:
            cache.save_themes(campaign.settings.cache, campaign.themes)
            cache.save_programs(campaign.settings.cache, campaign.remembered | campaign.kept)

    file = campaign.settings.file
    guarded(start_slots if file is None else lambda: check_file(campaign, file))
    if progress.plan is not None:
        progress.notes += dict.fromkeys(campaign.triage.problems)


def run(settings: Settings, on_tick: Callable[[Progress], None] = lambda progress: None) -> Progress:
    """Raises UsageError if the run cannot start. After Ctrl-C it returns what it has."""
    require_writable(settings.corpus, "the corpus")
    if settings.cache:
        require_writable(settings.cache, "the search cache")
    if settings.json:
        require_writable(settings.json.parent, "the summary")
    progress = Progress(settings)
    with tempfile.TemporaryDirectory(prefix="magi-fuzz-", ignore_cleanup_errors=True) as scratch:
        campaign = Campaign(progress, Path(scratch))
        finished = threading.Event()

        def conduct() -> None:
            _conduct(campaign)
            finished.set()

        threading.Thread(target=conduct).start()
        try:
            while not finished.wait(0.1):
                progress.seconds = campaign.elapsed()
                on_tick(progress)
        except KeyboardInterrupt:
            progress.interrupted = True
        finally:
            campaign.stop.set()
            finished.wait()
        progress.seconds = campaign.elapsed()
    if progress.error is not None and progress.plan is None and not progress.interrupted:
        raise progress.error
    on_tick(progress)
    return progress
