"""Finds the stage whose graphs a pass expects: by what its code says, and then by trying."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from torch._inductor.custom_graph_pass import CustomGraphModulePass, CustomGraphPass

from magi_fuzz.errors import UsageError
from magi_fuzz.search.orders import SearchOrder
from magi_fuzz.search.scheduler import Scheduler
from magi_fuzz.stages import STAGES
from magi_fuzz.targets.calling import takes_program
from magi_fuzz.targets.dictionary import Dictionary, read_dictionary
from magi_fuzz.targets.loading import Pass, functions_of, load_pass
from magi_fuzz.trial.judge import Judge
from magi_fuzz.trial.verdict import Suspect, TargetName, stopped_midway

# The milliseconds for each stage that is tried. They become a number of cases, so that the choice never varies.
_TRIAL_COST, _FEWEST_CASES = 1200, 8
_MOST_CRASHES, _MOST_STAGES = 8, 5
_INDUCTORS = ("post-grad", "joint", "pre-grad")
_SETTERS = {"setattr", "delattr", "register_buffer", "register_parameter", "_assign_attr", "Parameter"}
_WITHOUT_EVIDENCE = ("aten", "dynamo", "symbolic-trace", "export")


@dataclass
class Trial:
    stage: str
    fired: int = 0
    # The graphs that the pass came through, whether or not it changed them.
    survived: int = 0
    crashed: int = 0
    error: str = ""


def _is_from(package: str, function: object) -> bool:
    classes = inspect.getmro(function if inspect.isclass(function) else type(function))
    modules = [getattr(each, "__module__", None) or "" for each in (function, *classes)]
    return any(module.startswith(package) for module in modules)


def _suggested(passes: Sequence[Pass], found: Dictionary) -> Iterator[tuple[str, ...]]:
    """The likeliest first."""
    functions, words = [each.function for each in passes], found.words
    sets_weights = "get_attr" in words and bool(words & _SETTERS)
    if "edge" in found.dialects:
        yield ("edge",)
    if any(_is_from("executorch.", each) for each in functions):
        yield ("edge", "export") if "aten" not in found.dialects else ("export", "core-aten", "edge")
    if any(each.needs_program or takes_program(each.function) for each in passes):
        yield ("export", "core-aten")
    if found.patterns or any(isinstance(each, CustomGraphPass | CustomGraphModulePass) for each in functions):
        yield _INDUCTORS
    if found.layers or words & {"symbolic_trace", "named_children"} or {"call_module", "get_submodule"} <= words:
        yield ("symbolic-trace",)
    if "example_value" in words and "val" not in words:
        yield ("dynamo", "pre-grad")
    if "aten" in found.dialects:
        yield ("unlifted",) if sets_weights else ()
        yield ("aten", "export", "unlifted", "post-grad")
    if "python" in found.dialects or "call_method" in words:
        yield ("dynamo", "symbolic-trace")
    yield ("symbolic-trace", "unlifted") if sets_weights else ()
    yield _WITHOUT_EVIDENCE


def _takes_any_module(loaded: Pass) -> bool:
    if not inspect.isfunction(loaded.function):
        return False
    first = next(iter(inspect.signature(loaded.function).parameters.values()))
    return bool(re.search(r"\bModule\b", str(first.annotation)))


def candidates(passes: Sequence[Pass]) -> list[str]:
    found = read_dictionary(functions_of(passes))
    names = list(dict.fromkeys(name for group in _suggested(passes, found) for name in group))
    if found.dialects & {"edge", "aten"} == {"edge"}:  # no other graph holds those ops
        return ["edge"]
    # Given another stage's graph, it would be blamed for what tracing that again loses.
    if "symbolic_trace" in found.words and all(map(_takes_any_module, passes)):
        return ["symbolic-trace"]
    needs_program = any(each.needs_program for each in passes)
    return [name for name in names if STAGES[name].has_program or not needs_program][:_MOST_STAGES]


def _tried(order: SearchOrder, judge: Judge, until_it_fires: bool) -> Trial:
    """A pass that cannot take a stage's graphs at all has survived none of them."""
    trial, stage = Trial(str(order.target.stage)), STAGES[str(order.target.stage)]
    try:
        scheduler = Scheduler(order, judge.root)
        for _ in range(max(_TRIAL_COST // stage.cost, _FEWEST_CASES)):
            result = scheduler.run(order, judge)
            if result.suspect and stopped_midway(result.suspect.failure):
                trial.crashed, trial.error = trial.crashed + 1, result.suspect.failure.difference.title
            elif not (result.tally.unbuilt or result.tally.refused or result.tally.invalid):
                trial.survived, trial.fired = trial.survived + 1, trial.fired + result.tally.fired
            is_answered = trial.fired if until_it_fires else trial.survived
            is_hung = result.suspect is not None and result.suspect.failure.kind == "hang"
            if is_answered or is_hung or trial.crashed >= _MOST_CRASHES + 3 * trial.survived:
                break
    except UsageError as error:
        trial.error = str(error)
    return trial


def _order(target: TargetName, device: str, examples: tuple[str, ...], judge: Judge) -> SearchOrder:
    return SearchOrder(target, device, "stage", 1, float("inf"), judge.timeout, examples=examples)


def find_stage_of(specs: tuple[str, ...], device: str, examples: tuple[str, ...], judge: Judge) -> tuple[str, str]:
    """The stage, and why. Raises UsageError if the passes work at none."""
    names, trials = candidates([load_pass(spec, judge.root) for spec in specs]), []
    if len(names) == 1:
        return names[0], "its code fits no other"
    for name in names:
        trials.append(trial := _tried(_order(TargetName(specs, name), device, examples, judge), judge, True))
        if trial.fired and trial.crashed <= trial.survived:
            return name, "it changed a graph there"
    if fired := [each.stage for each in trials if each.fired]:
        return fired[0], "it changed a graph there, though it crashed on others"
    # Crashing on some graphs may be all that a faulty pass does when it fires.
    usable = sorted((each for each in trials if each.survived), key=lambda each: each.crashed > each.survived)
    if not usable:
        errors = "".join(f"\n  {each.stage}: {each.error}" for each in trials)
        raise UsageError(
            f"{','.join(specs)} fails on every graph of each stage that was tried. Name its stage with --stage.{errors}"
        )
    tried = ", ".join(names)
    return usable[0].stage, f"its code fits that best, though it changed no graph in a brief trial of {tried}"


_suited: set[TargetName] = set()


def require_right_stage(suspect: Suspect, judge: Judge) -> None:
    """Raises UsageError if the pass crashes on every graph of its stage, and takes those of another."""
    case, failure = suspect.case, suspect.failure
    is_crash = stopped_midway(failure) and failure.kind == "crash" and not failure.fatal
    if not is_crash or case.target in _suited or case.target.stage not in STAGES:
        return
    own = _tried(order := _order(case.target, case.device, (), judge), judge, until_it_fires=False)
    passes = [load_pass(spec, judge.root) for spec in case.target.passes]
    for name in [name for name in candidates(passes) if name != own.stage] if own.crashed > 0 == own.survived else ():
        if _tried(replace(order, target=replace(case.target, stage=name)), judge, until_it_fires=False).survived:
            raise UsageError(
                f"{case.target.name} crashes on every graph of stage {own.stage}, so that is not its stage: "
                f"{own.error}. It takes the graphs of stage {name}; try --stage {name}"
            )
    _suited.add(case.target)
