"""How large a saved case may be. Each limit is far above real use, and is checked before anything is built."""

from __future__ import annotations

from typing import Any

from magi_fuzz.domains import domain_of
from magi_fuzz.errors import UsageError
from magi_fuzz.trial.verdict import Case

MOST_BYTES = 64 << 20
_MOST_STEPS = 10_000
_DEEPEST = 100
MOST_EARLIER = 10**7


def check_nesting(document: Any) -> None:
    level = [document]
    for _ in range(_DEEPEST):
        items = (item for each in level for item in (each.values() if isinstance(each, dict) else each))
        level = [item for item in items if isinstance(item, dict | list)]
    if level:
        raise UsageError(f"it is nested too deeply: the limit is {_DEEPEST} levels")


def check_size(case: Case) -> None:
    for program in (*(earlier.program for earlier in case.earlier), case.program):
        domain = domain_of(program)
        for count, limit, what in ((domain.size(program) or 0, _MOST_STEPS, "steps"), *domain.extents(program)):
            if count > limit:
                raise UsageError(f"it has {count:,} {what}, and the limit is {limit:,}")
