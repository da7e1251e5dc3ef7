"""What the searches have learned. Slots share it, and the search cache keeps it; losing it costs only time."""

from __future__ import annotations

import json
import threading
from collections import defaultdict, deque
from pathlib import Path

from magi_fuzz.corpus.store import write_whole
from magi_fuzz.domains.tensor_programs import codec
from magi_fuzz.errors import UsageError
from magi_fuzz.program.data import Program
from magi_fuzz.search.orders import SearchResult, ThemeRecord

_THEMES, _PROGRAMS = "themes.json", "programs.json"
# Old evidence is scaled down to this many cases, so that an edited pass is soon learned afresh.
_REMEMBERED_CASES = 20
# Discoveries that wait for one slot, and how many of them go with one order.
_MOST_WAITING, _MOST_OFFERED = 100, 4


def _load_themes(cache: Path | None) -> dict[str, ThemeRecord]:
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


def _load_programs(cache: Path | None) -> dict[str, tuple[Program, ...]]:
    try:
        stored = json.loads((cache / _PROGRAMS).read_text(encoding="utf-8")) if cache else {}
        return {target: tuple(map(codec.decode, programs)) for target, programs in stored.items()}
    except (OSError, ValueError, TypeError, AttributeError, UsageError):
        return {}


class SearchCache:
    """Everything is keyed by the target's name."""

    def __init__(self, cache: Path | None) -> None:
        self._cache, self.themes, self.kept = cache, _load_themes(cache), _load_programs(cache)
        self._waiting: defaultdict[str, dict[int, deque[Program]]] = defaultdict(dict)
        self._lock = threading.Lock()

    def learn(self, target: str, slot: int, result: SearchResult) -> None:
        with self._lock:
            self.themes[target] = result.themes
            if result.kept:
                self.kept[target] = result.kept
            for other, waiting in self._waiting[target].items() if result.discovered else ():
                waiting.extend(result.discovered if other != slot else ())

    def offers(self, target: str, slot: int) -> tuple[Program, ...]:
        """What other slots have discovered, and this one has not been given."""
        with self._lock:
            waiting = self._waiting[target].setdefault(slot, deque(maxlen=_MOST_WAITING))
            return tuple(waiting.pop() for _ in range(min(len(waiting), _MOST_OFFERED)))

    def save(self) -> None:
        if self._cache is None:
            return
        with self._lock:
            rates = {
                target: {theme: round(fired / tried, 3) for theme, (tried, fired) in record.items() if tried}
                for target, record in self.themes.items()
            }
            programs = {target: list(map(codec.encode, kept)) for target, kept in self.kept.items()}
        write_whole(self._cache / ".gitignore", "*\n")
        write_whole(self._cache / _THEMES, json.dumps(rates, indent=1))
        write_whole(self._cache / _PROGRAMS, json.dumps(programs))
