"""Learns which sorts of program make a pass fire, and whether that takes a real capture."""

from __future__ import annotations

from collections.abc import Sequence

from magi_fuzz.generators.choices import Choices
from magi_fuzz.generators.motifs import LAYER_THEMES, SIZE_THEMES, THEMES
from magi_fuzz.tuning import TUNING

# theme: (cases tried, cases that fired)
ThemeRecord = dict[str, tuple[int, int]]

MIXED = "mixed"
# A captured program with one of the direct themes.
ANY_CAPTURED = "captured"
DIRECT = (MIXED, *THEMES)
CAPTURED = (ANY_CAPTURED, *SIZE_THEMES)
ALL = (*DIRECT, *SIZE_THEMES)

# The least share of the cases that each theme gets.
_EXPLORING = 0.005


def _best_rate(record: ThemeRecord, themes: Sequence[str]) -> float:
    return max(fired / (tried + 1) for tried, fired in (record.get(theme, (0, 0)) for theme in themes))


def choose_among(choices: Choices, record: ThemeRecord, themes: Sequence[str]) -> str:
    """Mostly those that have fired most often."""
    if choices.chance(_EXPLORING * len(themes)):
        return choices.pick(themes)
    rates = [(fired + 1) / (tried + 2) for tried, fired in (record.get(theme, (0, 0)) for theme in themes)]
    best = max(rates)
    return choices.weighted(themes, [1 + int(1000 * (rate / best) ** 3) for rate in rates])


def choose_theme(choices: Choices, record: ThemeRecord, number: int, capture: bool) -> str:
    """For the `number`th case of a search. With `capture`, a captured theme."""
    direct = _best_rate(record, (*DIRECT, *LAYER_THEMES))
    if not direct and number > TUNING.size_tries_after:
        tries, theme = min((record.get(theme, (0, 0))[0], theme) for theme in SIZE_THEMES)
        if tries < TUNING.size_tries:
            return theme
    had_a_chance = sum(record.get(theme, (0, 0))[0] for theme in DIRECT) >= TUNING.direct_tries
    fires_sooner = had_a_chance and _best_rate(record, tuple(SIZE_THEMES)) > TUNING.capture_cost * direct
    if capture and direct and not fires_sooner and choices.chance(TUNING.direct_theme_share):
        return ANY_CAPTURED
    capture = capture or (fires_sooner and choices.chance(TUNING.captured_share_if_needed))
    return choose_among(choices, record, CAPTURED if capture else DIRECT)
