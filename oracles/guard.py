"""The guard oracle: a graph that was compiled for one call must be right for each later call that its guards accept."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from magi_fuzz.oracles.difference import Difference
from magi_fuzz.oracles.kinds import KINDS


def guard_fault(difference: Difference, call: int, fails_when_first: Callable[[], bool]) -> Difference | None:
    """`difference` was met at the call with this index. It is a guard's fault if that call is right when made first."""
    if call == 0 or not KINDS[difference.kind].may_be_guard or fails_when_first():
        return None
    title = f"on a later call that the graph's guards accept, {difference.title}"
    return replace(difference, kind="guard", title=title, cause="", symptom=difference.kind)
