"""The summaries of earlier runs, which the search cache keeps for the report."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from magi_fuzz.campaign.progress import Moment
from magi_fuzz.corpus.format import parse
from magi_fuzz.corpus.store import reading, write_whole
from magi_fuzz.errors import UsageError
from magi_fuzz.report.summary import SUMMARY_FORMAT
from magi_fuzz.settings import Settings

_FOLDER, _MOST_RUNS = "runs", 200


@dataclass(frozen=True)
class Covered:
    sha256: str
    lines: int
    unreached: frozenset[int]


@dataclass(frozen=True)
class Run:
    started: datetime
    seed: int
    seconds: float
    cases: int
    fired: int
    # None in a summary from before they were counted.
    decided: int | None
    exit_code: int
    # id: the seconds after which it was met
    findings: Mapping[str, float]
    failing: frozenset[str]
    # Why cases got no verdict, the commonest first.
    reasons: tuple[str, ...]
    flaky: tuple[str, ...]
    sources: Mapping[str, Covered]
    timeline: tuple[Moment, ...]

    @property
    def lines(self) -> int:
        return sum(source.lines for source in self.sources.values())

    @property
    def coverage(self) -> float | None:
        """In percent."""
        unreached = sum(len(each.unreached) for each in self.sources.values())
        return 100 - 100 * unreached / self.lines if self.lines else None


def remember(cache: Path, summary: Mapping[str, Any]) -> None:
    name = f"{summary['started'][:19].replace(':', '')}-{summary['seed']}.json"
    write_whole(cache / _FOLDER / name, json.dumps(summary))
    for old in sorted((cache / _FOLDER).glob("*.json"))[:-_MOST_RUNS]:
        old.unlink(missing_ok=True)


def _run(summary: Any) -> Run:
    if summary["format"] != SUMMARY_FORMAT:
        raise UsageError(f"it is in format {summary['format']!r:.20}; upgrade magi-fuzz")
    return Run(
        datetime.fromisoformat(summary["started"]).astimezone(UTC),
        int(summary["seed"]),
        float(summary["seconds"]),
        int(summary["cases"]),
        int(summary["fired"]),
        int(summary["decided"]) if "decided" in summary else None,
        int(summary["exit_code"]),
        findings={str(each["id"]): float(each["found_after"]) for each in summary["findings"]},
        failing=frozenset(str(each["id"]) for each in summary["findings"] if each["fails_run"]),
        reasons=tuple(f"{int(count):,}: {reason}" for reason, count in summary.get("reasons", {}).items()),
        flaky=tuple(f"{each['kind']} in {each['target']}: {each['title']}" for each in summary["flaky"]),
        sources={
            file: Covered(str(each["sha256"]), int(each["lines"]), frozenset(map(int, each["unreached"])))
            for file, each in summary["sources"].items()
        },
        timeline=tuple(
            Moment(float(each["seconds"]), int(each["cases"]), int(each["lines_reached"]))
            for each in summary["timeline"]
        ),
    )


def _read(path: Path) -> Run:
    with reading(path) as data:
        try:
            return _run(parse(data))
        except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
            raise UsageError(f"it is not a summary from --json ({error!r:.80})") from None


def _in_order(runs: Iterable[Run]) -> list[Run]:
    return sorted({(run.started, run.seed): run for run in runs}.values(), key=lambda run: run.started)


def read(paths: Iterable[Path]) -> list[Run]:
    return _in_order(map(_read, paths))


def remembered(settings: Settings) -> list[Run]:
    """A cache is disposable, so whatever in it cannot be read is passed over."""
    runs = []
    for path in filter(None, (*((settings.cache / _FOLDER).glob("*.json") if settings.cache else ()), settings.json)):
        with contextlib.suppress(UsageError):
            runs.append(_read(path))
    return _in_order(runs)
