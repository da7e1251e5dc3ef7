"""Findings and coverage over time, as points for the page's small charts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from magi_fuzz.report.history import Run
from magi_fuzz.report.status import clock


@dataclass(frozen=True)
class Chart:
    title: str
    # From 0 to 1 on both axes, with what to say about each.
    points: list[tuple[float, float, str]]
    first: str
    last: str
    top: str


def _chart(title: str, values: Sequence[tuple[float, float, str]], ends: Sequence[str], unit: str = "") -> list[Chart]:
    if not values:
        return []
    right, top = max(x for x, _, _ in values) or 1, 100 if unit else max(y for _, y, _ in values) or 1
    points = [(x / right, y / top, f"{when}: {y:.0f}{unit}") for x, y, when in values]
    return [Chart(title, points, ends[0], ends[-1], f"{top:.0f}{unit}")]


def _within(run: Run) -> list[Chart]:
    times = sorted({0.0, *run.findings.values(), run.seconds})
    met = [(time, sum(after <= time for after in run.findings.values()), clock(time)) for time in times]
    moments = run.timeline if run.lines else ()
    lines = [(each.seconds, 100 * each.lines_reached / run.lines, clock(each.seconds)) for each in moments]
    ends = clock(0), clock(run.seconds)
    return _chart("Findings in the last run", met, ends) + _chart("Lines reached in the last run", lines, ends, "%")


def _across(runs: Sequence[Run]) -> list[Chart]:
    dates = [f"{run.started:%Y-%m-%d %H:%M}" for run in runs]
    bad = [(n, len(run.failing), dates[n]) for n, run in enumerate(runs)]
    lines = [(n, run.coverage, dates[n]) for n, run in enumerate(runs) if run.coverage is not None]
    return _chart("Failing findings, run by run", bad, dates) + _chart("Lines reached, run by run", lines, dates, "%")


def over_time(runs: Sequence[Run]) -> list[Chart]:
    return (_across(runs) if len(runs) > 1 else []) + (_within(runs[-1]) if runs else [])
