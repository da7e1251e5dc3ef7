"""A compiler's fault as Markdown for PyTorch's tracker."""

from __future__ import annotations

import re
from collections.abc import Mapping

from magi_fuzz.campaign.replay import Evidence
from magi_fuzz.report.cases import program_lines


def _fence(text: str, at_least: int) -> str:
    return "`" * max(at_least, 1 + max(map(len, re.findall("`+", text)), default=0))


def _inline(text: str) -> str:
    text = " ".join(text.split())
    return f"{_fence(text, 1)} {text} {_fence(text, 1)}" if "`" in text else f"`{text}`"


def _block(text: str, language: str = "text") -> str:
    return f"{_fence(text, 3)}{language}\n{text.rstrip()}\n{_fence(text, 3)}"


def _table(rows: Mapping[str, str]) -> str:
    width = max(map(len, rows)) + 2
    return _block("\n".join(f"{name + ':':{width}}{text}" for name, text in rows.items() if text))


def issue_text(evidence: Evidence) -> str:
    saved = evidence.saved
    case, difference, origin = saved.case, evidence.difference, saved.origin
    where = [f"Backend {_inline(case.backend)} on {case.device}: {_inline(difference.title)}."]
    where += [f"Bisection points at {_inline(origin.layer)}."] * bool(origin.layer)
    where += [f"The fault is gone with this turned off: {_inline(origin.part)}."] * bool(origin.part)
    where += ["The Triton kernels ran on an emulator, and not on a GPU."] * saved.emulated
    results = {"eager": difference.expected, "compiled": difference.actual, "float64 reference": evidence.reference}
    sections = [
        "### Describe the bug",
        " ".join(where),
        _block("\n".join(program_lines(case)), "python"),
        _table(results),
        "This script exits with 1 while the fault is there.",
        _block(evidence.script, "python"),
        "### Versions",
        _table(evidence.versions),
    ]
    return "\n\n".join(sections)
