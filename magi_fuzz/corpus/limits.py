"""How large a saved case may be. Each limit is far above real use, and is checked before anything is built."""

from __future__ import annotations

import math
from typing import Any

from magi_fuzz.errors import UsageError
from magi_fuzz.kir.kernel import Launch
from magi_fuzz.program.data import Program
from magi_fuzz.trial.verdict import Case

MOST_BYTES = 64 << 20
_MOST_STEPS, _MOST_CALLS = 10_000, 1000
_DEEPEST = 100
MOST_EARLIER = 10**7
# Inputs are made at up to eight bytes an element, whatever their dtype, so this is 1 GiB.
_MOST_ELEMENTS = 1 << 27


def check_nesting(document: Any) -> None:
    level = [document]
    for _ in range(_DEEPEST):
        items = (item for each in level for item in (each.values() if isinstance(each, dict) else each))
        level = [item for item in items if isinstance(item, dict | list)]
    if level:
        raise UsageError(f"it is nested too deeply: the limit is {_DEEPEST} levels")


def _at_most(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise UsageError(f"it has {count:,} {what}, and the limit is {limit:,}")


def check_size(case: Case) -> None:
    for earlier in case.earlier:
        check_size(Case(earlier.program, case.target))
    program = case.program
    _at_most(case.size or 0, _MOST_STEPS, "steps")
    if isinstance(program, Launch):
        _at_most(math.prod(program.grid) * program.kernel.block, _MOST_ELEMENTS, "lanes in its grid")
    elif isinstance(program, Program):
        _at_most(len(program.calls), _MOST_CALLS, "calls")
        elements = sum(max(spec.numel, spec.stored) for spec in program.tensor_inputs)
        _at_most(min(elements, 10**30), _MOST_ELEMENTS, "elements in its tensors")
