"""The reductions of tensor programs, in the order in which they are tried."""

from __future__ import annotations

from magi_fuzz.assumptions.checks import broken_by, custom_call_ranks
from magi_fuzz.domains.domain import Rules
from magi_fuzz.domains.tensor_programs import arguments, blocks, cutting, inputs, state, steps
from magi_fuzz.domains.tensor_programs.calls import Reduction, across_calls, drop_calls
from magi_fuzz.domains.tensor_programs.neighbours import factors
from magi_fuzz.domains.tensor_programs.neighbours.values import revalued, together
from magi_fuzz.domains.tensor_programs.order import complexity
from magi_fuzz.program.checked import check_defined, is_rejected, keeps_to
from magi_fuzz.program.data import Program
from magi_fuzz.program.form import check_form

STRUCTURE: tuple[Reduction, ...] = (
    drop_calls,
    cutting.to_windows,
    across_calls(steps.cut_long_programs),
    blocks.inline_blocks,
    across_calls(steps.freeze_sizes),
    steps.drop_outputs,
    steps.return_earlier,
    steps.drop_steps,
    across_calls(steps.freeze_steps),
    across_calls(steps.freeze_writes),
    steps.bypass_steps,
    steps.inline_scalars,
    steps.write_to_result,
    state.plain_state,
    state.simplify_layers,
    arguments.drop_arguments,
    blocks.simplify_blocks,
)
# A compiler's fault is also told by the ops and the sort of inputs that it needs.
ESSENTIALS: tuple[Reduction, ...] = (*STRUCTURE, across_calls(inputs.plain_layouts), arguments.simplify_ops)
EVERYTHING: tuple[Reduction, ...] = (
    *STRUCTURE,
    arguments.respell_overloads,
    across_calls(inputs.plain_layouts),
    across_calls(inputs.trim_storages),
    across_calls(inputs.fill_empty),
    across_calls(inputs.lower_ranks),
    across_calls(inputs.shorten_sizes),
    across_calls(inputs.drop_pieces),
    across_calls(inputs.simpler_dtypes),
    arguments.simplify_ops,
    arguments.simplify_arguments,
    state.initial_values,
    across_calls(inputs.simpler_values),
    across_calls(inputs.simpler_scalars),
)
_EXPOSING: tuple[Reduction, ...] = (
    steps.return_earlier,
    steps.drop_outputs,
    steps.return_another,
    across_calls(steps.freeze_steps),
    steps.write_to_result,
    across_calls(inputs.other_values),
)


def is_valid(program: Program) -> bool:
    try:
        check_form(program)
        check_defined(program)
    except Exception:
        return False
    return bool(program.steps)


def is_well_formed_and_rejected(program: Program) -> bool:
    try:
        check_form(program)
        return is_rejected(program)
    except Exception:
        return False


RULES = Rules(
    STRUCTURE,
    ESSENTIALS,
    EVERYTHING,
    _EXPOSING,
    complexity,
    is_valid,
    steps.renamed,
    keeps_to,
    broken_by,
    custom_call_ranks,
    factors,
    revalued,
    together,
    is_well_formed_and_rejected,
)
