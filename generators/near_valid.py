"""Programs that eager rejects, one change away from a valid one. What compiles or rewrites one must reject it too."""

from __future__ import annotations

import contextlib
import itertools
from dataclasses import replace
from typing import Any

from magi_fuzz.generators.choices import Choices, Rejected
from magi_fuzz.generators.programs import Options
from magi_fuzz.generators.variation.inputs import other_dtype, other_rank, other_size
from magi_fuzz.program.checked import is_rejected
from magi_fuzz.program.data import Program
from magi_fuzz.program.dtypes import DTYPE_INFO

_TRIES = 12


def with_bad_value(choices: Choices, program: Program, options: Options) -> Program:
    """Such as an index that is out of range, a probability above 1, or a condition that does not hold."""
    (call,) = program.calls
    name, spec = choices.pick([each for each in call.items() if isinstance(getattr(each[1], "data", None), tuple)])
    assert not isinstance(spec, int | float) and isinstance(spec.data, tuple)
    info, size = DTYPE_INFO[spec.dtype], choices.pick([1, *(n for x in program.tensor_inputs for n in x.shape)])
    bad = info.kind(min(max(choices.pick((size, -size - 1, -1, 100, 2, 0)), info.lowest), info.highest))
    at = choices.pick(range(len(spec.data)))
    return replace(program, calls=({**call, name: replace(spec, data=(*spec.data[:at], bad, *spec.data[at + 1 :]))},))


def _with_bad_literal(choices: Choices, program: Program, options: Options) -> Program:
    *earlier, last = program.steps
    chosen = choices.pick([at for at, leaf in enumerate(last.leaves()) if type(leaf) in (int, float)])
    positions = itertools.count()

    def changed(leaf: Any) -> Any:
        return choices.pick((0, -1, leaf + 1, -leaf - 1, 5, 300, 1.5)) if next(positions) == chosen else leaf

    leaves = replace(last, args=(last.args, tuple(last.kwargs.values())), kwargs={}).map_leaves(changed).args
    step = replace(last, args=leaves[0], kwargs=dict(zip(last.kwargs, leaves[1], strict=True)))
    return replace(program, steps=(*earlier, step))


def near_valid(choices: Choices, program: Program, options: Options, only_values: bool = False) -> Program | None:
    """With `only_values`, its graph stays the same. None if eager accepts all that was tried."""
    program = replace(program.without_gradients(), calls=program.without_gradients().calls[-1:], dynamic=False)
    edits = [with_bad_value, *(() if only_values else (_with_bad_literal, other_dtype, other_size, other_rank))]
    is_plain = program.steps and not (program.draws or any(step.blocks for step in program.steps))
    for _ in range(_TRIES if is_plain else 0):
        with contextlib.suppress(Rejected):
            if is_rejected(changed := choices.pick(edits)(choices, program, options)):
                return changed
    return None
