"""The result of `magi-fuzz guards`."""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import Any

from magi_fuzz.campaign.progress import Progress
from magi_fuzz.findings.proofs import NEEDED, NOT_SHOWN, RESULTS, GuardRecord
from magi_fuzz.guards.records import Guard
from magi_fuzz.report import why
from magi_fuzz.report.cases import program_lines
from magi_fuzz.report.terminal import plural, quoted, say
from magi_fuzz.targets.spec import portable

_HEADINGS = {
    NEEDED: "Needed. Without each of these, the pass gets a program wrong:",
    NOT_SHOWN: "Not shown. Without each of these no fault was found, so it may be spare, or beyond the search:",
    RESULTS[2]: "Unreached. No case got as far as these:",
}


def _records(progress: Progress) -> list[tuple[Guard, GuardRecord]]:
    with progress.guards.lock:
        return sorted(progress.guards.records.items(), key=lambda item: item[0])


def _program(record: GuardRecord) -> str | None:
    return "\n".join(program_lines(record.proof.case)) if record.proof else None


def as_json(progress: Progress) -> list[dict[str, Any]]:
    root = progress.settings.root
    return [
        {
            "line": f"{portable(Path(guard.file), root)}:{guard.line}",
            "text": guard.text,
            "result": record.result,
            "blocked": record.has_blocked,
            "tried": record.is_tried,
            "cases": record.cases_fired,
            "kind": record.proof and record.proof.failure.kind,
            "title": record.proof and record.proof.failure.difference.title,
            "program": _program(record),
            "case": record.path and portable(record.path, root),
        }
        for guard, record in _records(progress)
    ]


def _evidence(record: GuardRecord) -> str:
    if record.proof is not None:
        return record.proof.failure.difference.title
    if not record.has_blocked:
        return "it never turned a case away" if record.is_reached else ""
    if not record.is_tried:
        return "the run ended before it was tried"
    if not record.cases_fired:
        return "without it, the pass still rewrote nothing that it had turned away"
    return f"without it, the pass rewrote {plural(record.cases_fired, 'case')} that it bears on, and none wrongly"


def line_of(guard: Guard, record: GuardRecord, root: Path) -> str:
    return f"{why.place((guard.file, guard.line), root)}: `{guard.text}`: {_evidence(record)}".removesuffix(": ")


def counts(progress: Progress) -> str:
    found = Counter(record.result for _, record in _records(progress))
    return f"{plural(found.total(), 'guard')}: {', '.join(f'{found[result]:,} {result}' for result in RESULTS)}."


def unproved(progress: Progress) -> list[str]:
    records = ((guard, record) for guard, record in _records(progress) if record.proof is None)
    return [f"{record.result}: {line_of(guard, record, progress.settings.root)}" for guard, record in records]


def print_guards(progress: Progress) -> None:
    records, root = _records(progress), progress.settings.root
    for result in RESULTS:
        # Those that one program proves are listed together.
        groups: dict[str | None, list[tuple[Guard, GuardRecord]]] = {}
        for guard, record in (each for each in records if each[1].result == result):
            groups.setdefault(_program(record), []).append((guard, record))
        if groups:
            say(f"\n{_HEADINGS[result]}", "bold")
        for program, members in groups.items():
            say("\n".join(["", *(line_of(guard, record, root) for guard, record in members)]), indent=2)
            if program:
                say(f"\n{program}", indent=6)
    say(f"\n{counts(progress)}", "bold")
    for folder, count in Counter(path.parent for path in {each.path for _, each in records if each.path}).items():
        say(f"The proofs are {plural(count, 'fixed case')} in {quoted(folder)}, for `replay` and pytest.")
