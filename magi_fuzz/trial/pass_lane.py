"""The pass lane: the stage's graph, run eagerly, before and after the pass."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeVar

from torch.fx import GraphModule

from magi_fuzz.oracles.observation import Observation
from magi_fuzz.oracles.structure import MetaWatch
from magi_fuzz.program.placement import synchronize
from magi_fuzz.program.snapshot import Snapshot
from magi_fuzz.program.tensors import duplicate, materialise
from magi_fuzz.stages.direct.fakes import tracing_context
from magi_fuzz.stages.stage import DirectGraphs, NeedsRealCapture, Stage, recompiled
from magi_fuzz.trial.context import Context, EagerRaises, Failed, NoVerdict, crash, first_line, screen
from magi_fuzz.trial.rewriting import Rewrite, Rewriter
from magi_fuzz.trial.verdict import NEEDS_LOWERING, Outcome, Phase

T = TypeVar("T")
# Runs one callable for each graph, on fresh inputs.
Run = Callable[[Sequence[Callable[..., Any]]], Observation]


def run_rewritten(context: Context, run: Callable[[], T], in_graph: bool = False) -> T:
    try:
        with context.running(Phase.REWRITTEN):
            return run()
    except Exception as error:
        screen(error)
        raise Failed(crash("the rewritten graph", error), Phase.REWRITTEN, in_graph) from None


def _judge_graphs(
    context: Context,
    rewrites: Sequence[Rewrite],
    run: Run,
    names: tuple[str, ...] | None = None,
    rerun: Callable[[], Observation] | None = None,
    expected: Observation | None = None,
) -> None:
    """With `names` for their inputs, the graphs are being judged apart from the program."""
    originals, in_graph = [rewrite.before for rewrite in rewrites], names is not None
    if expected is None:
        with context.reference():
            expected = run(originals)
    stage = context.contract.stage
    strides = not (stage.is_lowered or "stride" in stage.unobserved)  # Inductor works them out again
    meta = MetaWatch(strides)
    watched = [functools.partial(rewrite.after, watch=meta) for rewrite in rewrites]
    actual = run_rewritten(context, lambda: run(watched), in_graph)
    context.compare(expected, actual, rerun or (lambda: run(originals)), names)
    if meta and "stale-meta" not in context.contract.waived:
        earlier = MetaWatch(strides)
        run([functools.partial(rewrite.before, watch=earlier) for rewrite in rewrites])
        if difference := meta.newly_stale(earlier):
            raise Failed(difference, Phase.REWRITTEN, in_graph)


def built_directly(context: Context, rewriter: Rewriter) -> DirectGraphs:
    """Raises NeedsRealCapture."""
    try:
        graphs = rewriter.stage.build(context.case.program, context.case.device)
        synchronize(context.case.device)
    except NeedsRealCapture:
        raise
    except Exception as error:  # the real pipeline will say whether eager or our own building is at fault
        screen(error)
        raise NeedsRealCapture from error
    return graphs


def judge_direct(context: Context, rewriter: Rewriter) -> None:
    """On graphs built without torch.compile. Raises Failed, NoVerdict or NeedsRealCapture."""
    program, device, graphs = context.case.program, context.case.device, built_directly(context, rewriter)
    with tracing_context(graphs.context):
        rewrites = [rewriter(module) for module in graphs.modules]

    def run(each: Sequence[Callable[..., Any]]) -> Observation:
        return graphs.run(each, materialise(program.calls[context.call], device), context.cotangent)

    for rewrite in rewrites:
        _require_runnable(rewriter.stage, rewrite)
    # A decomposed graph hides where rounding may happen.
    is_decomposed = rewriter.stage.is_lowered and len(set(program.outputs)) == len(program.outputs)
    is_as_built = not (rewriter.stage.in_inductor or context.passes[0].before)
    for context.call, call in enumerate(program.calls if rewriter.fired else ()):
        if context.call and graphs.context and not graphs.accepts(materialise(call, device)):
            continue
        rerun = functools.partial(context.run_eagerly, context.call) if is_decomposed else None
        expected = graphs.observed if is_as_built and not context.call else None
        _judge_graphs(context, rewrites, run, rerun=rerun, expected=expected)


def _require_runnable(stage: Stage, rewrite: Rewrite) -> None:
    rows = (row for graph in (rewrite.before, rewrite.after) for row in graph.calls())
    if stage.is_lowered and any(hasattr(row.target, "_inductor_lowering_function") for row in rows):
        raise NoVerdict(Outcome.UNDECIDED, NEEDS_LOWERING, cannot_run_here=True)


class Switch:
    """A compiler that applies the pass, and whose result runs the graph from before it or from after."""

    def __init__(self, context: Context, rewriter: Rewriter) -> None:
        self._context, self._rewriter = context, rewriter
        self.use_rewritten = False
        self.calls: list[tuple[int, Rewrite, list[Any]]] = []

    def __call__(self, module: GraphModule, example_inputs: Sequence[Any]) -> Callable[..., Any]:
        rewrite = self._rewriter(module)
        _require_runnable(self._rewriter.stage, rewrite)
        # Inductor interprets a graph, and never runs the Python that would be written for it.
        stage = self._rewriter.stage
        code = functools.cache(
            lambda: rewrite.after if stage.in_inductor else stage.runner(recompiled(stage.standalone(rewrite.module)))
        )
        original = stage.runner(rewrite.before)

        def run(*arguments: Any) -> Any:
            if self.use_rewritten:
                return code()(*arguments)
            self.calls.append((self._context.call, rewrite, duplicate(arguments)))
            return original(*arguments)

        return run


def _judge_captured_graph(context: Context, rewrite: Rewrite, arguments: list[Any]) -> None:
    stage = context.contract.stage
    if not (context.runnable.has_gradients or stage.is_lowered or stage.holds_weights):
        names = tuple(row.node.name for row in rewrite.before.rows if row.op == "placeholder")
        _judge_graphs(context, [rewrite], lambda graphs: context.observe(graphs[0], duplicate(arguments)), names)
    else:
        # What a forward graph saves is no result, a decomposed graph hides where rounding may happen, and one that
        # holds its weights has been judged as it is.
        judge_metadata(context, rewrite, arguments)


def judge_metadata(context: Context, rewrite: Rewrite, arguments: list[Any]) -> None:
    def run(graphs: Sequence[Callable[..., Any]]) -> Observation:
        graphs[0](*[value.detach() if hasattr(value, "detach") else value for value in duplicate(arguments)])
        return Observation((), (), (), ())

    _judge_graphs(context, [rewrite], run, ())


def plainly(module: GraphModule, example_inputs: Sequence[Any]) -> Callable[..., Any]:
    return Snapshot(module, "val")


def _can_be_captured(context: Context) -> bool:
    """With no pass, up to the call being judged."""
    captured = context.traced(context.contract.stage.rewriting(lambda module: module, plainly))
    try:
        for call in range(context.call + 1):
            context.observe(captured, context.runnable.arguments(call))
    except Exception:
        return False
    return True


def _require_error(context: Context, rewriter: Rewriter, refusal: EagerRaises) -> NoReturn:
    """The pass is to blame only if the stage's graph still raises before it."""
    stage = rewriter.stage
    if context.error_of(context.traced(stage.rewriting(lambda module: module, plainly))) is None:
        raise refusal
    context.require_error(refusal, context.traced(stage.rewriting(rewriter.at_hook, plainly)), Phase.REWRITTEN)


def judge_captured(context: Context, rewriter: Rewriter) -> None:
    """Inside the real pipeline, with the pass at its real hook. Raises Failed or NoVerdict."""
    runnable, stage, switch = context.runnable, rewriter.stage, Switch(context, rewriter)
    can_switch = stage.hooks_gradients or not runnable.has_gradients
    original = context.traced(stage.hook(switch if can_switch else plainly))
    capturer = f"stage {stage.name}" if stage.holds_weights else "torch.compile"
    # Otherwise the pass takes a compile of its own.
    rewritten = original if can_switch else context.traced(stage.rewriting(rewriter.at_hook, plainly))

    def run(use_rewritten: bool) -> Observation:
        switch.use_rewritten = use_rewritten
        return context.observe(rewritten if use_rewritten else original, runnable.arguments(context.call))

    for context.call in range(runnable.call_count):
        rerun = functools.partial(context.run_eagerly, context.call)
        if isinstance(eager := context.eagerly(), EagerRaises):
            _require_error(context, rewriter, eager)
        try:
            expected = run(use_rewritten=False)
        except Exception as error:
            screen(error)
            if rewriter.fired and _can_be_captured(context):
                raise Failed(crash(f"after the pass, {capturer}", error), Phase.REWRITTEN) from None
            raise NoVerdict(Outcome.REFUSED, f"{capturer} cannot capture it: {first_line(error)}") from error
        if rewriter.fired and not stage.follows_eager:
            context.require_same_meaning(eager, expected, rerun)
        if rewriter.fired or not can_switch:
            actual = run_rewritten(context, functools.partial(run, use_rewritten=True))
            if rewriter.fired:
                context.compare(expected, actual, rerun)
    for context.call, rewrite, arguments in switch.calls:
        if rewrite.fired:
            _judge_captured_graph(context, rewrite, arguments)
