"""One lane, run to its end, and the verdict that follows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from magi_fuzz.oracles.kinds import KINDS
from magi_fuzz.trial.applying import Applier
from magi_fuzz.trial.context import Context, EagerRaises, Failed, NoVerdict
from magi_fuzz.trial.history import HISTORY
from magi_fuzz.trial.verdict import EarlierCalls, Failure, Outcome, Phase, Verdict


@dataclass(frozen=True)
class LaneRun:
    context: Context
    rewriter: Applier | None
    # The worst first.
    found: list[Failed]
    stop: NoVerdict | None
    history_length: int

    def verdict(self, compiles: bool = True) -> Verdict:
        context, rewriter, stop = self.context, self.rewriter, self.stop
        fired, graphs = (rewriter.fired, tuple(rewriter.texts)) if rewriter else (False, ())
        failed = self.found[0] if self.found else None
        if failed and failed.difference.kind in context.contract.waived:
            stop = NoVerdict(Outcome.UNDECIDED, f"the target waives {failed.difference.kind}")
            failed = None
        if failed and not KINDS[failed.difference.kind].needs_error:
            context.call = context.call if failed.call is None else failed.call
            try:
                context.require_defined()
            except NoVerdict as undefined:
                failed, stop = None, undefined
        if failed:
            failure = Failure(failed.difference, "compiler", failed.phase, in_graph=failed.in_graph, call=context.call)
            if rewriter is not None:
                failure = replace(failure, blame="pass", change=rewriter.change(), history_length=self.history_length)
            doubt = (stop.reason if stop else context.undecided) if failure.is_excused else ""
            return Verdict(Outcome.FAILED, failure, doubt, rewriter is not None, compiles, graphs)
        if stop:
            verdict = Verdict(
                stop.outcome, None, stop.reason, fired, graphs=graphs, cannot_run_here=stop.cannot_run_here
            )
            return replace(verdict, both_raise=isinstance(stop, EagerRaises) and stop.is_shared)
        idle = rewriter is not None and not fired
        outcome = Outcome.IDLE if idle else Outcome.UNDECIDED if context.undecided else Outcome.PASSED
        features = frozenset(rewriter.call_features if rewriter else ())
        disturbed = tuple(rewriter.disturbed if rewriter else ())
        return Verdict(
            outcome, None, context.undecided, fired, compiles, graphs, call_features=features, disturbed=disturbed
        )


def run_lane(lane: Callable[[], None], context: Context, rewriter: Applier | None = None) -> LaneRun:
    stop, length, program = None, HISTORY.length, context.case.program
    try:
        with context.configured():
            lane()
    except Failed as failed:
        failed.call = context.call if failed.call is None else failed.call
        context.found.append(failed)
    except NoVerdict as reason:
        stop = reason
    context.enter(Phase.OURS)
    if rewriter and any(rewriter.calls) and context.case.domain.is_self_contained:
        HISTORY.note(context.case.target, EarlierCalls(program, tuple(rewriter.calls)))
    found = sorted(context.found, key=lambda failed: failed.difference.is_excused)
    return LaneRun(context, rewriter, found, stop, length)
