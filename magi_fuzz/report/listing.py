"""Saved cases, one to a line."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from magi_fuzz.corpus.format import STATUSES, SavedCase
from magi_fuzz.report.terminal import one_line, plural, say
from magi_fuzz.targets.spec import portable

_LONGEST_TITLE = 100


def by_urgency(cases: Mapping[Path, SavedCase]) -> dict[Path, SavedCase]:
    return dict(sorted(cases.items(), key=lambda item: (STATUSES.index(item[1].status), item[1].blame != "pass")))


def as_json(saved: SavedCase, path: Path, root: Path) -> dict[str, Any]:
    return {
        "id": saved.id,
        "target": ",".join(saved.case.target.passes or saved.found_while_fuzzing) or "compiler",
        "culprit": saved.case.target.passes[-1] if saved.blame == "pass" else None,
        "kind": saved.kind,
        "blame": saved.blame,
        "ops": saved.case.size,
        "title": saved.title,
        "case": portable(path, root),
        "repro": portable(path.with_suffix(".py"), root),
        "status": saved.status,
        "note": saved.note,
        "stage": saved.case.target.stage,
        "backend": saved.case.backend,
        "emulated": saved.emulated,
        "layer": saved.origin.layer or None,
        "part": saved.origin.part and str(saved.origin.part),
    }


def _row(saved: SavedCase) -> list[str]:
    blamed = saved.case.target.passes[-1] if saved.blame == "pass" else f"compiler ({saved.case.backend})"
    title = saved.title[:_LONGEST_TITLE] + (f"  # {saved.note}" if saved.note else "")
    return list(map(one_line, (saved.id, saved.status, saved.kind, str(saved.case.size or "-"), blamed, title)))


def print_table(cases: Sequence[SavedCase]) -> None:
    if not cases:
        say("There are no cases.")
        return
    rows = [["ID", "STATUS", "KIND", "OPS", "BLAMED ON", "WHAT HAPPENS"], *map(_row, cases)]
    *widths, _ = (max(map(len, column)) for column in zip(*rows, strict=True))
    say("\n".join("  ".join(map(str.ljust, row, [*widths, 0])) for row in rows))
    counts = Counter(saved.status for saved in cases)
    say(f"{plural(len(cases), 'case')}: {', '.join(f'{count:,} {status}' for status, count in counts.items())}", "bold")
