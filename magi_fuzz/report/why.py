"""Why a pass is wrong: its line, its rewrite, the conditions, and the flag that would rule the finding out."""

from __future__ import annotations

import hashlib
import os
import re
from pathlib import Path
from typing import Any

from magi_fuzz.assumptions import ASSUMPTIONS
from magi_fuzz.oracles.kinds import GROUPS, KINDS
from magi_fuzz.reduce.identity import signature
from magi_fuzz.targets.spec import portable
from magi_fuzz.trial.verdict import Explanation, Failure, Suspect, stopped_midway


def _explanation(failure: Failure | None) -> Explanation:
    return (failure and failure.explanation) or Explanation()


def _lines(failure: Failure) -> list[tuple[str, int]]:
    """The main one first."""
    change = failure.change
    edits = [] if stopped_midway(failure) else sorted(change.lines - change.tidying)
    return list(dict.fromkeys(filter(None, [change.main_line, *edits]))) if failure.blame == "pass" else []


def place(line: tuple[str, int], root: Path) -> str:
    """An installed package's file goes by its name there."""
    return f"{re.sub(r'^.*/(site|dist)-packages/', '', portable(Path(line[0]), root))}:{line[1]}"


def headline(failure: Failure, root: Path) -> str:
    if not (lines := _lines(failure)) and not failure.change.rewrite:
        return ""
    where = place(lines[0], root) if lines else "The pass"
    if not failure.change.rewrite:
        return f"{where} {'was running' if stopped_midway(failure) else 'made the change'}"
    return f"{where} {'was given' if stopped_midway(failure) else 'rewrote'}   {failure.change.rewrite}"


def _remedies(failure: Failure) -> list[str]:
    found = [f"If no program has {ASSUMPTIONS[name]}, give --assume {name}" for name in _explanation(failure).needs]
    if KINDS[failure.kind].group == "layout" and failure.blame == "pass":
        found.append(f"If nothing that follows the pass can tell, give --waive {failure.kind}")
    return found


def text(failure: Failure | None, root: Path) -> str:
    if failure is None or failure.blame != "pass":
        return ""
    explanation = _explanation(failure)
    right = f"Right for: {explanation.right_for}" if explanation.right_for else ""
    return "\n".join(filter(None, [headline(failure, root), *explanation.conditions, right, *_remedies(failure)]))


def cause_id(suspect: Suspect, root: Path) -> str:
    """The same in every run for as long as the pass's lines stay where they are."""
    own, lines = signature(suspect), [place(line, root) for line in _lines(suspect.failure)[:1]]
    told_by = own.factors or {own.kind, own.cause, *own.ops, *own.keywords, *map(str, own.rule - own.lines)}
    return hashlib.sha256(repr((str(own.target), lines, sorted(told_by))).encode()).hexdigest()[:8]


def needs(suspect: Suspect | None) -> tuple[str, ...]:
    return _explanation(suspect.failure if suspect else None).needs


def gravity(kind: str) -> int:
    """Wrong values come before crashes, and those before layouts."""
    return GROUPS.index(KINDS[kind].group)


def as_json(suspect: Suspect, root: Path) -> dict[str, Any]:
    failure, explanation = suspect.failure, _explanation(suspect.failure)
    return {
        "needs": list(explanation.needs),
        "conditions": list(explanation.conditions),
        "right_for": explanation.right_for or None,
        "lines": [f"{portable(Path(file), root)}:{line}" for file, line in _lines(failure)],
        "rewrite": failure.change.rewrite or None if failure.blame == "pass" else None,
        "cause": cause_id(suspect, root),
    }


def _escaped(text: str, also: str = "") -> str:
    return re.sub(f"[%\r\n{also}]", lambda found: f"%{ord(found[0]):02X}", text)


def annotation(failure: Failure, title: str, message: str, is_error: bool) -> str:
    """A command that makes GitHub Actions show the message at the pass's line, if that is in the repository."""
    workspace = Path(os.environ.get("GITHUB_WORKSPACE") or Path.cwd())
    for file, line in _lines(failure):
        if Path(file).is_relative_to(workspace) and "-packages/" not in file:
            where = f"file={_escaped(portable(Path(file), workspace), ':,')},line={line},title={_escaped(title, ':,')}"
            return f"::{'error' if is_error else 'warning'} {where}::{_escaped(message)}"
    return ""
