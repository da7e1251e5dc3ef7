"""Markdown in which the user's text stays text, and a compiler's fault as an issue for PyTorch's tracker."""

from __future__ import annotations

import re
from collections.abc import Mapping

from magi_fuzz.findings.replay import Evidence
from magi_fuzz.report.cases import program_lines
from magi_fuzz.report.terminal import one_line, printable


def _fence(text: str, at_least: int) -> str:
    return "`" * max(at_least, 1 + max(map(len, re.findall("`+", text)), default=0))


def inline(text: str) -> str:
    text = one_line(text)
    return f"{_fence(text, 1)} {text} {_fence(text, 1)}" if "`" in text else f"`{text}`"


def block(text: str, language: str = "text") -> str:
    return f"{_fence(text, 3)}{language}\n{printable(text.rstrip())}\n{_fence(text, 3)}"


def _table(rows: Mapping[str, str]) -> str:
    width = max(map(len, rows)) + 2
    return block("\n".join(f"{name + ':':{width}}{text}" for name, text in rows.items() if text))


def issue_text(evidence: Evidence) -> str:
    saved = evidence.saved
    case, difference, origin = saved.case, evidence.difference, saved.origin
    where = [f"Backend {inline(case.backend)} on {case.device}: {inline(difference.title)}."]
    where += [f"Bisection points at {inline(origin.layer)}."] if origin.layer else []
    where += [f"The fault is gone with this turned off: {inline(str(origin.part))}."] if origin.part else []
    where += ["The Triton kernels ran on an emulator, and not on a GPU."] if saved.emulated else []
    results = {"eager": difference.expected, "compiled": difference.actual, "float64 reference": evidence.reference}
    sections = [
        "### Describe the bug",
        " ".join(where),
        block("\n".join(program_lines(case)), "python"),
        _table(results),
        "This script exits with 1 while the fault is there.",
        block(evidence.script, "python"),
        "### Versions",
        _table(evidence.versions),
    ]
    return "\n\n".join(sections)
