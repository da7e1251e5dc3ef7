"""The search cache: what earlier runs learned. Losing it costs only time."""

from __future__ import annotations

import json
from pathlib import Path

from magi_fuzz.campaign.messages import ThemeRecord
from magi_fuzz.corpus.store import write_whole

_FILE = "themes.json"
# Old evidence is scaled down to this many cases, so that an edited pass is soon learned afresh.
_REMEMBERED_CASES = 20


def load_themes(cache: Path | None) -> dict[str, ThemeRecord]:
    try:
        stored = json.loads((cache / _FILE).read_text(encoding="utf-8")) if cache else {}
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
    write_whole(cache / _FILE, json.dumps(rates, indent=1))
