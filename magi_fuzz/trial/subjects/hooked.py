"""What tables and partitioners share. They are no passes: torch calls them while it makes its graphs."""

from __future__ import annotations

import contextlib
import functools
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from torch.fx import GraphModule

from magi_fuzz.errors import UsageError
from magi_fuzz.oracles.observation import Observation
from magi_fuzz.program.snapshot import Snapshot
from magi_fuzz.stages.pipeline import Compiler
from magi_fuzz.targets.loading import Pass
from magi_fuzz.trial.applying import Applier
from magi_fuzz.trial.context import Context, Failed, NoVerdict, crash, screen
from magi_fuzz.trial.contract import Hooked
from magi_fuzz.trial.lane_run import LaneRun, run_lane
from magi_fuzz.trial.rewriting import Rewrite
from magi_fuzz.trial.subjects.fx_passes import FxPasses
from magi_fuzz.trial.subjects.subject import CAPTURE_ALLOWANCE
from magi_fuzz.trial.verdict import Case, Outcome, Phase, TargetName


class Caller(Applier):
    """Takes the place of a Rewriter for one compile."""

    # What the stage is given in place of a rewrite.
    at_hook: Any

    def __init__(self, context: Context, trace: bool = True) -> None:
        super().__init__(context, check_stability=False, trace=trace)
        self.stage = context.contract.stage
        self.rewrites: list[Rewrite] = []

    @contextlib.contextmanager
    def calling(self) -> Iterator[None]:
        """Around the user's code. Raises Failed if that crashes or hangs."""
        self._passes[0].put_first()
        with self._guarded(), self._passes[0].target.context(), self._watch:
            yield

    def eagerly(self, module: GraphModule, example_inputs: Sequence[Any]) -> Callable[..., Any]:
        graph = Snapshot(module, "val")
        self.rewrites.append(Rewrite(graph, graph, module, self.fired))
        return graph

    def compare(self, expected: Observation, actual: Observation, rerun: Callable[[], Observation]) -> None:
        self._context.compare(expected, actual, rerun)

    def judge(self, run: Callable[[], Observation], has_target: bool = True) -> None:
        """Holds `run`, which makes the context's current call, to eager. Raises Failed or NoVerdict."""
        context, calls = self._context, self._context.runnable.call_count
        for context.call in range(calls):
            rerun = functools.partial(context.run_eagerly, context.call)
            with context.reference():
                expected = rerun()
            try:
                with context.running(Phase.REWRITTEN if has_target else Phase.OURS):
                    actual = run()
            except Exception as error:
                screen(error)
                if not self.fired:
                    raise NoVerdict(Outcome.REFUSED, f"torch.compile cannot capture it: {error}") from error
                cause = getattr(error, "inner_exception", error)
                raise Failed(crash("the compiled program", cause), Phase.REWRITTEN) from None
            if self.fired or not has_target:
                self.compare(expected, actual, rerun)


def code_of(module: GraphModule) -> str:
    lines = module.graph.python_code("self").src.strip().splitlines()
    return "\n".join(line.partition(";  ")[0].rstrip() for line in lines if line.strip())


class HookedSubject(FxPasses):
    """A result is held to eager's, and a difference is the target's only if torch does better without the target."""

    holds: type[Hooked]

    @classmethod
    def recognises(cls, passes: Sequence[Pass], target: TargetName) -> bool:
        return any(isinstance(each.function, cls.holds) for each in passes)

    def try_out(self, passes: Sequence[Pass], target: TargetName, backend: str) -> list[str]:
        if len(passes) > 1 or passes[0].before or passes[0].after or passes[0].target.accepts:
            raise UsageError(f"{self.holds.noun} is tested alone, with no pipeline, `before`, `after` or `accepts`")
        return super().try_out(passes, target, backend)

    @abstractmethod
    def _caller(self, context: Context) -> Caller: ...

    @abstractmethod
    def _stand_ins(self) -> Sequence[Any]:
        """What torch would use in the target's place. It is enough that one of them gets a program right."""

    def _run_captured(self, caller: Caller, context: Context, stand_in: Any = None) -> LaneRun:
        def lane() -> None:
            backend: Compiler = caller.stage.rewriting(caller.at_hook if stand_in is None else stand_in, caller.eagerly)
            compiled, arguments = context.traced(backend), context.runnable.arguments
            caller.judge(lambda: context.observe(compiled, arguments(context.call)), has_target=stand_in is None)

        return run_lane(lane, context, caller)

    def _attempt(self, case: Case, stand_in: Any = None) -> tuple[LaneRun, Caller]:
        caller = self._caller(context := Context(case, self.options, CAPTURE_ALLOWANCE))
        return self._run_captured(caller, context, stand_in), caller

    def _captured(self, case: Case, check_stability: bool, explain: bool) -> tuple[LaneRun, Any]:
        run, caller = self._attempt(case)
        if explain:
            usual = self._attempt(case, self._stand_ins()[0])[1]
            for before, after in zip(usual.rewrites, caller.rewrites or usual.rewrites, strict=False):
                caller.texts.append((code_of(before.module), code_of(after.module) if caller.rewrites else ""))
        return self._against_stand_ins(run) if run.found else run, caller

    def _against_stand_ins(self, run: LaneRun) -> LaneRun:
        is_excused, stop = run.found[0].difference.is_excused, None
        for stand_in in self._stand_ins():
            without = self._attempt(run.context.case, stand_in)[0]
            if not without.stop and not any(is_excused or not each.difference.is_excused for each in without.found):
                return run
            stop = without.stop
        reason = f"torch gets it wrong without {self.holds.noun} of yours too"
        return replace(run, found=[], stop=stop or (run.stop if is_excused else NoVerdict(Outcome.UNDECIDED, reason)))

    def _with_pass(self, case: Case, alone: bool = False) -> tuple[LaneRun, Any]:
        context = self._compiling(case)
        context.exhaustive = True  # one of the compiler's own faults must not hide one of the target's
        caller: Any = self._caller(context)
        return self._compiled(context, caller, alone), caller

    def _repeat_calls(self, context: Context, calls: tuple[int, ...], direct: bool) -> None:
        """No history is kept of these targets."""
