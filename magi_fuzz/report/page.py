"""The HTML report: one file, which asks nothing of the network."""

from __future__ import annotations

import contextlib
import difflib
import hashlib
import math
import re
import secrets
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2

from magi_fuzz.corpus.format import SavedCase
from magi_fuzz.findings.index import is_excused
from magi_fuzz.findings.replay import Replayed, Replayer
from magi_fuzz.report import charts, drawing, why
from magi_fuzz.report.cases import program_lines, sentence
from magi_fuzz.report.history import Run
from magi_fuzz.report.status import clock
from magi_fuzz.report.summary import spans
from magi_fuzz.report.terminal import plural, printable, quoted
from magi_fuzz.settings import Settings

# Pieces of a text, each with whether it differs from the text beside it.
Marked = list[tuple[str, bool]]
_WORDS = re.compile(r"[\w.+-]+|.", re.DOTALL)
_MOST_COMPARED = 2000


@dataclass(frozen=True)
class Side:
    caption: str
    lines: Marked
    picture: drawing.Drawing | None


@dataclass(frozen=True)
class Card:
    saved: SavedCase
    path: Path
    cause: str
    # What replaying it has just shown.
    now: str
    needs_attention: bool
    graphs: list[list[Side]]
    script: str
    reasons: str
    # Whether an assumption would rule it out.
    has_needs: bool


@dataclass(frozen=True)
class SourceFile:
    name: str
    unreached: frozenset[int]
    lines: int
    # None if the file is not as the run saw it.
    text: list[str] | None


def _compared(first: Sequence[str], second: Sequence[str]) -> tuple[Marked, Marked]:
    same = difflib.SequenceMatcher(None, first[:_MOST_COMPARED], second[:_MOST_COMPARED], False).get_matching_blocks()
    left, right = ({match[side] + n for match in same for n in range(match.size)} for side in (0, 1))
    return [(x, n not in left) for n, x in enumerate(first)], [(x, n not in right) for n, x in enumerate(second)]


def _values(saved: SavedCase) -> tuple[Marked, Marked]:
    """Element by element where that can be, since values that have only moved are wrong too."""
    expected, actual = _WORDS.findall(saved.expected), _WORDS.findall(saved.actual)
    if len(expected) != len(actual):
        return _compared(expected, actual)
    differs = list(map(str.__ne__, expected, actual))
    return list(zip(expected, differs, strict=True)), list(zip(actual, differs, strict=True))


def _pair(before: str, after: str) -> list[Side]:
    lines = _compared(before.splitlines(True), after.splitlines(True))
    old, new = drawing.parse(before), drawing.parse(after)
    if old and new:
        drawing.mark_changes(old, new)
        drawing.mark_changes(new, old)
    sides = zip(("Before the pass", "After the pass"), lines, (old, new), strict=True)
    return [Side(caption, text, drawing.draw(boxes) if boxes else None) for caption, text, boxes in sides if text]


def _graphs(saved: SavedCase, replayed: Replayed | None) -> list[list[Side]]:
    if replayed and replayed.verdict and replayed.verdict.graphs:
        return [_pair(*pair) for pair in replayed.verdict.graphs]
    boxes = drawing.parse(text) if (text := saved.case.domain.function_text(saved.case.program)) else None
    return [[Side("The program", [], drawing.draw(boxes))]] if boxes else []


def _cause(saved: SavedCase, replayed: Replayed | None, root: Path) -> str:
    if saved.blame == "compiler":
        layer = saved.origin.layer or saved.case.target.compiler
        return str(saved.origin) if saved.origin.part else f"{layer}, in no one part: {saved.kind}"
    failure = replayed.verdict.failure if replayed and replayed.verdict else None
    if failure is None or failure.change.main_line is None:
        return f"{saved.case.target.passes[-1]}, {saved.kind}"
    factors = sorted(failure.explanation.factors or ()) if failure.explanation else []
    guard = f", which depends on {', '.join(each.removesuffix('=') for each in factors)}" if factors else ""
    return f"{saved.case.target.passes[-1]}, the rewrite at {why.place(failure.change.main_line, root)}{guard}"


def _script(case: Path) -> str:
    """Never through a link, since the page may be published."""
    script = case.with_suffix(".py")
    return script.read_text("utf-8-sig", "replace") if script.is_file() and not script.is_symlink() else ""


def _cards(cases: Mapping[Path, SavedCase], runs: Sequence[Run], settings: Settings) -> Iterator[Card]:
    """Only a case with a pass is replayed, since only that has a graph before and after."""
    deadline = time.monotonic() + (settings.budget or math.inf)
    with Replayer(settings) as replayer:
        for path, saved in cases.items():
            is_due = saved.case.target.blame == "pass" and time.monotonic() < deadline
            replayed = replayer.replay(path, explain=True) if is_due else None
            now = f"{replayed.state}: {replayed.message}".replace(saved.title, "as above") if replayed else ""
            if replayed is None or replayed.verdict is None:
                excused = is_excused(saved.kind, saved.blame, bool(saved.found_while_fuzzing), settings.fail_on)
                failed_last = saved.status in ("new", "fixed") and bool(runs) and saved.id in runs[-1].failing
                fails = failed_last or (saved.status == "new" and not excused)
            else:
                fails = replayed.state in ("failed", "undecided") and saved.status != "ignored"
            cause = _cause(saved, replayed, settings.root)
            failure = replayed.verdict.failure if replayed and replayed.verdict else None
            shown = _graphs(saved, replayed), _script(path), why.text(failure, settings.root)
            has_needs = bool(failure and failure.explanation and failure.explanation.needs)
            yield Card(saved, path, cause, now.removesuffix(": "), fails, *shown, has_needs)


def _sources(runs: Sequence[Run], root: Path) -> Iterator[SourceFile]:
    """A line counts as reached if any run reached it in the file's latest version."""
    for name, latest in sorted({name: each for run in runs for name, each in run.sources.items()}.items()):
        alike = [each for run in runs if (each := run.sources.get(name)) and each.sha256 == latest.sha256]
        unreached = latest.unreached.intersection(*(each.unreached for each in alike if each.lines == latest.lines))
        file, text = root / name, None
        with contextlib.suppress(OSError, ValueError):
            if file.is_file() and hashlib.sha256(data := file.read_bytes()).hexdigest() == latest.sha256:
                text = [line.decode("utf-8-sig", "replace").expandtabs() for line in data.splitlines()]
        yield SourceFile(name, unreached, latest.lines, text)


def page(cases: Mapping[Path, SavedCase], problems: Sequence[str], runs: Sequence[Run], settings: Settings) -> str:
    causes: dict[str, list[Card]] = {}
    cards = _cards(cases, runs, settings)
    for card in sorted(
        cards, key=lambda card: (not card.needs_attention, card.has_needs, why.gravity(card.saved.kind))
    ):
        causes.setdefault(card.cause, []).append(card)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("magi_fuzz.report"),
        autoescape=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    helpers = {"sentence": sentence, "program_lines": program_lines, "differing": _values}
    environment.filters.update(helpers, plural=plural, quoted=quoted, clock=clock, spans=spans)
    return environment.get_template("report.html.jinja").render(
        project=settings.root.name,
        causes=causes,
        cards=[card for cards in causes.values() for card in cards],
        problems=problems,
        runs=runs,
        charts=charts.over_time(runs),
        sources=list(_sources(runs, settings.root)),
        nonce=secrets.token_hex(16),
    )
