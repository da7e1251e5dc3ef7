"""Learns which sorts of program make a pass fire, and whether that takes a real capture."""

from __future__ import annotations

from collections.abc import Sequence

from magi_fuzz.generators.choices import Choices
from magi_fuzz.generators.motifs import SIZE_THEMES, THEMES
from magi_fuzz.search.orders import ThemeRecord

MIXED = "mixed"
# A captured program with one of the direct themes.
BORROWED = "captured"
DIRECT_ARMS = (MIXED, *THEMES)
CAPTURED_ARMS = (BORROWED, *SIZE_THEMES)

# The least share of the cases that each arm gets.
_EXPLORING = 0.005
# A capture costs about as much as a hundred direct cases. So few get one, unless that makes the pass fire sooner.
_CAPTURE_COST = 100
_MOST_CAPTURED, _DIRECT_TRIES = 0.95, 100
# Of the few captures that a pass gets when direct graphs make it fire, the share that use their themes.
_BORROWED_SHARE = 0.7
# After this many cases on which a pass has not fired, each size theme gets a few tries.
_FIRST_TRIES_AFTER, _FIRST_TRIES = 20, 2


def _best_rate(record: ThemeRecord, arms: Sequence[str]) -> float:
    return max(fired / (tried + 1) for tried, fired in (record.get(arm, (0, 0)) for arm in arms))


def choose_among(choices: Choices, record: ThemeRecord, arms: Sequence[str]) -> str:
    if choices.chance(_EXPLORING * len(arms)):
        return choices.pick(arms)
    rates = [(fired + 1) / (tried + 2) for tried, fired in (record.get(arm, (0, 0)) for arm in arms)]
    best = max(rates)
    return choices.weighted(arms, [1 + int(1000 * (rate / best) ** 3) for rate in rates])


def choose_arm(choices: Choices, record: ThemeRecord, number: int, capture: bool) -> str:
    """For the `number`th case of a search. With `capture`, a captured arm."""
    direct = _best_rate(record, DIRECT_ARMS)
    if not direct and number > _FIRST_TRIES_AFTER:
        tries, arm = min((record.get(arm, (0, 0))[0], arm) for arm in SIZE_THEMES)
        if tries < _FIRST_TRIES:
            return arm
    had_a_chance = sum(record.get(arm, (0, 0))[0] for arm in DIRECT_ARMS) >= _DIRECT_TRIES
    fires_sooner = had_a_chance and _best_rate(record, tuple(SIZE_THEMES)) > _CAPTURE_COST * direct
    if capture and direct and not fires_sooner and choices.chance(_BORROWED_SHARE):
        return BORROWED
    capture = capture or (fires_sooner and choices.chance(_MOST_CAPTURED))
    return choose_among(choices, record, CAPTURED_ARMS if capture else DIRECT_ARMS)
