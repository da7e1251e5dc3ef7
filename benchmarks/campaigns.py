"""A whole run, as the benchmarks make them."""

from __future__ import annotations

import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from magi_fuzz.campaign.progress import Progress
from magi_fuzz.campaign.run import run
from magi_fuzz.search.orders import SearchOrder
from magi_fuzz.settings import load_settings
from magi_fuzz.trial.verdict import Case, TargetName
from magi_fuzz.workers.local import LocalHost


def campaign(seed: int, flags: Mapping[str, Any]) -> Progress:
    """With one worker, no cache and an empty corpus. Its findings are confirmed in a fresh process."""
    with tempfile.TemporaryDirectory() as corpus:
        progress = run(load_settings({"seed": seed, "corpus": corpus, "workers": 1, "no-cache": True, **flags}))
    if progress.error is not None:
        raise progress.error
    return progress


def start_up_seconds() -> float:
    """What a run by the command spends on imports. Runs here share a fork server, which this starts, and do not."""
    with LocalHost(Path.cwd()) as host, host.worker() as worker:
        worker.jobs().devices("cpu")
    start = time.monotonic()
    subprocess.run([sys.executable, "-c", "import magi_fuzz.workers.preload as server; server._load()"], check=True)
    subprocess.run([sys.executable, "-c", "import magi_fuzz.cli"], check=True)
    return time.monotonic() - start


def hunted_cases(count: int, seed: str, backend: str = "inductor") -> tuple[Case, ...]:
    """As `magi-fuzz run --no-pass` makes them before it has learned anything."""
    order = SearchOrder(TargetName(), "cpu", seed, count, 0, 10, backend=backend, batch_size=count)
    with LocalHost(Path.cwd()) as host, host.worker() as worker:
        return tuple(case for case, _ in worker.jobs().search(order).to_compile)
