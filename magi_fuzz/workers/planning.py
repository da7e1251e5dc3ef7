"""Works out what a run will fuzz, with what and where."""

from __future__ import annotations

import importlib
import platform
from collections.abc import Collection, Sequence
from dataclasses import replace

import torch

import magi_fuzz
from magi_fuzz.backends import devices, registry
from magi_fuzz.errors import UsageError
from magi_fuzz.passes import BUILT_IN, KERNEL_PASSES
from magi_fuzz.search.examples import load_examples
from magi_fuzz.settings import Settings
from magi_fuzz.stages import STAGES
from magi_fuzz.targets.dictionary import read_dictionary
from magi_fuzz.targets.loading import functions_of, load_pass
from magi_fuzz.trial.compiled_lane import check_fit
from magi_fuzz.trial.contract import contract_of
from magi_fuzz.trial.verdict import KERNEL, TargetName
from magi_fuzz.workers.messages import Plan

_STAGE_NAMES = (*STAGES, KERNEL)


def _checked_stage(name: str) -> str:
    if name not in _STAGE_NAMES:
        raise UsageError(f"there is no stage {name!r}; the stages are {', '.join(_STAGE_NAMES)}")
    return name


def _stages_of(spec: str, settings: Settings) -> list[str]:
    declared, stage = load_pass(spec, settings.root).stages, settings.stage
    if declared and stage not in declared and settings.stage_is_default:
        stage = None
    if stage is None and not declared:
        raise UsageError(f"say which graphs {spec} expects, with --stage {' or --stage '.join(_STAGE_NAMES)}")
    if declared and stage and stage not in declared:
        raise UsageError(f"{spec} works at {' and '.join(declared)}, not at {stage}")
    return list(map(_checked_stage, [stage] if stage else declared))


def targets_of(passes: tuple[str, ...], settings: Settings) -> list[TargetName]:
    """In a pipeline, a pass that declares no stage follows those that do."""
    declaring = [spec for spec in passes if load_pass(spec, settings.root).stages] or passes
    first, *others = (_stages_of(spec, settings) for spec in declaring)
    stages = [name for name in first if all(name in other for other in others)]
    if not stages:
        raise UsageError(f"the passes in the pipeline {','.join(passes)} have no stage in common")
    return [TargetName(passes, name) for name in stages]


def _built_in_groups(stage: str | None) -> list[tuple[str, ...]]:
    """Each pass alone, and each family as a pipeline."""
    families: list[Collection[str]] = (
        [BUILT_IN, KERNEL_PASSES] if stage is None else [KERNEL_PASSES if stage == KERNEL else BUILT_IN]
    )
    return [group for family in families for group in (*((name,) for name in family), tuple(family))]


def versions(device: str) -> dict[str, str]:
    found = {"magi-fuzz": magi_fuzz.__version__, "python": platform.python_version(), "torch": str(torch.__version__)}
    if registry.has_triton():
        found["triton"] = str(importlib.import_module("triton").__version__)
    return found if device == "cpu" else found | {"gpu": devices.name_of(device)}


def _fitted(plan: Plan, settings: Settings) -> Plan:
    """With a backend that can run its targets."""
    if any(target.stage != KERNEL for target in plan.targets):
        if plan.backend == "triton":
            raise UsageError("--backend triton runs only kernels; add --stage kernel, or use --backend inductor")
        return plan
    backend = plan.backend_for(plan.targets[0])
    if backend == "eager" != plan.backend and (settings.backend or settings.no_pass):
        raise UsageError(
            f"{plan.backend} on {plan.devices[0]} cannot run a kernel; that takes Triton, "
            "with --backend triton on a GPU or --backend emulated-gpu without one"
        )
    return replace(plan, backend=backend)


def _try_out(target: TargetName, backend: str, settings: Settings) -> list[str]:
    """Raises UsageError for what a target declares wrongly, and gives notes on what it leaves unsaid."""
    if target.stage == KERNEL:
        return []
    passes = [load_pass(spec, settings.root) for spec in target.passes]
    check_fit(contract_of(passes, target.stage).stage, backend)
    load_examples(target, settings.examples, settings.root)
    return [each.doubt for each in passes if each.doubt]


def devices_for(settings: Settings) -> list[str]:
    on_host = settings.device == "auto" and settings.backend in registry.HOST_ONLY
    return devices.usable_devices("cpu" if on_host else settings.device)


def make_plan(settings: Settings, usable: Sequence[str]) -> Plan:
    """Raises UsageError for whatever would keep the run from starting."""
    devices.select(usable[0])
    backend = settings.backend or registry.default_backend(usable[0])
    registry.check_name(backend, settings.root)
    stage = settings.stage and _checked_stage(settings.stage)
    if settings.no_pass and backend == "eager":
        raise UsageError(
            "with no pass the compiler is the target, and --backend eager has none; try --backend inductor"
        )
    groups = [*((spec,) for spec in settings.passes), *settings.pipelines]
    by_default = not groups and not settings.no_pass
    if by_default:
        groups = _built_in_groups(stage)
    targets = tuple(dict.fromkeys(target for group in groups for target in targets_of(group, settings)))
    plan = Plan(targets or (TargetName((), stage).compiler,), backend, tuple(usable), versions(usable[0]), by_default)
    notes = [note for target in plan.targets for note in _try_out(target, backend, settings)]
    passes = functions_of(load_pass(spec, settings.root) for group in groups for spec in group)
    plan = replace(plan, notes=tuple(dict.fromkeys(notes)), has_sets=read_dictionary(passes).has_sets)
    return _fitted(plan, settings)
