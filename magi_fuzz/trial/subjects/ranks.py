"""FX passes whose graphs run on several ranks, and hold collectives."""

from __future__ import annotations

import functools
import traceback
from collections.abc import Callable, Sequence
from typing import Any

from magi_fuzz.oracles.collectives import early_use
from magi_fuzz.oracles.observation import Observation
from magi_fuzz.program.tensors import duplicate, materialise
from magi_fuzz.ranks.inputs import inputs_of_rank, replicated_inputs
from magi_fuzz.ranks.running import observe_ranks
from magi_fuzz.targets.loading import Pass
from magi_fuzz.trial.context import Context, NoVerdict, first_line, screen
from magi_fuzz.trial.pass_lane import Switch, built_directly, judge_metadata, run_rewritten
from magi_fuzz.trial.rewriting import Rewrite, Rewriter
from magi_fuzz.trial.subjects.fx_passes import FxPasses
from magi_fuzz.trial.verdict import Outcome, TargetName


def _is_a_limit(error: BaseException) -> bool:
    """Of LocalTensorMode, and not of the graph."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    is_inside = "_local_tensor" in frame.filename and isinstance(error, NotImplementedError | AssertionError)
    return is_inside or "LocalTensor" in first_line(error) or "LocalIntNode" in first_line(error)


def _judge_graph(context: Context, rewrite: Rewrite, arguments: Sequence[Any]) -> None:
    if not rewrite.fired:
        return
    if early := early_use(rewrite.before):
        raise NoVerdict(Outcome.INVALID, f"eager leaves this undefined: {early}")
    ranks, replicated = range(context.contract.ranks), replicated_inputs(rewrite.before)

    def run(graph: Callable[..., Any]) -> list[Observation]:
        try:
            return observe_ranks(graph, [inputs_of_rank(rank, arguments, replicated) for rank in ranks])
        except Exception as error:
            if _is_a_limit(error):
                raise NoVerdict(Outcome.UNDECIDED, f"it cannot run on ranks in one process: {error}") from error
            raise

    with context.reference():
        expected = run(rewrite.before)
    actual = run_rewritten(context, lambda: run(rewrite.after), in_graph=True)
    names = tuple(row.node.name for row in rewrite.before.rows if row.op == "placeholder")
    for rank in ranks:
        rerun = functools.partial(lambda rank: run(rewrite.before)[rank], rank)
        context.compare(expected[rank], actual[rank], rerun, names, rank=rank)
    judge_metadata(context, rewrite, duplicate(arguments))


class RankedPasses(FxPasses):
    """Each graph is captured on rank 0, and then judged apart from its program. No compiler can take it from there."""

    template = "ranks.py.jinja"

    @classmethod
    def recognises(cls, passes: Sequence[Pass], target: TargetName) -> bool:
        return any(each.target.ranks > 1 for each in passes)

    def is_compiled(self, target: TargetName) -> bool:
        return False

    def _direct_lane(self, context: Context, rewriter: Rewriter) -> None:
        graphs, given = built_directly(context, rewriter), list[Any]()
        inputs = materialise(context.case.program.calls[0], context.case.device)

        def note(*arguments: Any) -> tuple[()]:
            given.extend(arguments)
            return ()

        graphs.run([note], inputs, context.cotangent)
        _judge_graph(context, rewriter(graphs.modules[0]), given)

    def _captured_lane(self, context: Context, rewriter: Rewriter) -> None:
        captured = context.traced(rewriter.stage.hook(switch := Switch(context, rewriter)))
        runnable = context.runnable
        for context.call in range(runnable.call_count):
            with context.reference():
                context.run_eagerly(context.call)
            try:
                context.observe(captured, runnable.arguments(context.call))
            except Exception as error:
                screen(error)
                raise NoVerdict(Outcome.REFUSED, f"it cannot be captured: {first_line(error)}") from error
        for context.call, rewrite, arguments in switch.calls:
            _judge_graph(context, rewrite, arguments)
