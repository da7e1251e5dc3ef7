"""Markdown in which the user's text stays text."""

from __future__ import annotations

import re

from magi_fuzz.report.terminal import one_line, printable


def _fence(text: str, at_least: int) -> str:
    return "`" * max(at_least, 1 + max(map(len, re.findall("`+", text)), default=0))


def inline(text: str) -> str:
    text = one_line(text)
    return f"{_fence(text, 1)} {text} {_fence(text, 1)}" if "`" in text else f"`{text}`"


def block(text: str, language: str = "text") -> str:
    return f"{_fence(text, 3)}{language}\n{printable(text.rstrip())}\n{_fence(text, 3)}"
