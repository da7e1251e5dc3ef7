"""The search cache: what earlier runs learned. Losing it costs only time."""

from __future__ import annotations

import json
from pathlib import Path

from magi_fuzz.campaign.messages import ThemeRecord
from magi_fuzz.corpus.store import write_whole
from magi_fuzz.errors import UsageError
from magi_fuzz.program import codec
from magi_fuzz.program.data import Program

_THEMES, _PROGRAMS = "themes.json", "programs.json"
# Old evidence is scaled down to this many cases, so that an edited pass is soon learned afresh.
_REMEMBERED_CASES = 20


def load_themes(cache: Path | None) -> dict[str, ThemeRecord]:
    try:
        stored = json.loads((cache / _THEMES).read_text(encoding="utf-8")) if cache else {}
        return {
            target: {
                theme: (_REMEMBERED_CASES, round(min(max(rate, 0), 1) * _REMEMBERED_CASES))
                for theme, rate in rates.items()
            }
            for target, rates in stored.items()
        }
    except (OSError, ValueError, TypeError, AttributeError):
        return {}


def save_themes(cache: Path, themes: dict[str, ThemeRecord]) -> None:
    rates = {
        target: {theme: round(fired / tried, 3) for theme, (tried, fired) in record.items() if tried}
        for target, record in themes.items()
    }
    write_whole(cache / ".gitignore", "*\n")
    write_whole(cache / _THEMES, json.dumps(rates, indent=1))


def load_programs(cache: Path | None) -> dict[str, tuple[Program, ...]]:
    try:
        stored = json.loads((cache / _PROGRAMS).read_text(encoding="utf-8")) if cache else {}
        return {target: tuple(map(codec.decode, programs)) for target, programs in stored.items()}
    except (OSError, ValueError, TypeError, AttributeError, UsageError):
        return {}


def save_programs(cache: Path, kept: dict[str, tuple[Program, ...]]) -> None:
    write_whole(cache / _PROGRAMS, json.dumps({target: list(map(codec.encode, each)) for target, each in kept.items()}))
