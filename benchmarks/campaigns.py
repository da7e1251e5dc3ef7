"""A whole run, as the benchmarks make them."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping
from typing import Any

from magi_fuzz.campaign.progress import Progress
from magi_fuzz.campaign.run import run
from magi_fuzz.settings import load_settings


def campaign(seed: int, flags: Mapping[str, Any]) -> Progress:
    """With one worker, no cache and an empty corpus. Its findings are confirmed in a fresh process."""
    with tempfile.TemporaryDirectory() as corpus:
        progress = run(load_settings({"seed": seed, "corpus": corpus, "workers": 1, "no-cache": True, **flags}))
    if progress.error is not None:
        raise progress.error
    return progress
