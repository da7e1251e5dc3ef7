"""Works out what a run will fuzz, with what and where."""

from __future__ import annotations

import contextlib
import importlib
import platform
import sys
from collections.abc import Sequence
from dataclasses import replace

import torch

import magi_fuzz
from magi_fuzz.backends import devices, registry
from magi_fuzz.backends.registry import backend_named
from magi_fuzz.domains import DOMAINS, domain_at
from magi_fuzz.domains.files.loading import import_file
from magi_fuzz.errors import UsageError
from magi_fuzz.passes import BUILT_IN, KERNEL_PASSES
from magi_fuzz.program import placement
from magi_fuzz.search import opinfo
from magi_fuzz.search.examples import load_examples
from magi_fuzz.search.staging import find_stage_of
from magi_fuzz.settings import Settings
from magi_fuzz.stages import STAGES
from magi_fuzz.stages.importing import NotImportable
from magi_fuzz.targets.dictionary import read_dictionary
from magi_fuzz.targets.loading import functions_of, load_pass
from magi_fuzz.targets.ownership import library_of
from magi_fuzz.trial.judge import Judge
from magi_fuzz.trial.verdict import TargetName
from magi_fuzz.workers.messages import SLOW_LIBRARIES, Plan


def _stage_names() -> list[str]:
    return [*STAGES, *(domain.stage for domain in DOMAINS.values() if domain.stage)]


def _checked_stage(name: str) -> str:
    if name not in _stage_names():
        raise UsageError(f"there is no stage {name!r}; the stages are {', '.join(_stage_names())}")
    return name


def _stages_of(spec: str, settings: Settings) -> list[str]:
    loaded, stage = load_pass(spec, settings.root), settings.stage
    if loaded.stages and stage not in loaded.stages and settings.stage_is_default:
        stage = None
    # A flag overrides a Target's stage, but not the stages that the pass itself says it can take.
    if stage and not loaded.target.stage and loaded.stages and stage not in loaded.stages:
        raise UsageError(f"{spec} works at {' and '.join(loaded.stages)}, not at {stage}")
    return list(map(_checked_stage, [stage] if stage else loaded.stages))


def _found_stage(passes: tuple[str, ...], settings: Settings, judge: Judge, notes: list[str]) -> str:
    examples = settings.examples
    if settings.file:
        with contextlib.suppress(NotImportable):
            import_file(settings.file, settings.root)
            examples = (settings.file,)
    stage, reason = find_stage_of(passes, placement.device_in_use(), examples, judge)
    notes.append(
        f"{','.join(passes)} is tested at stage {stage}, since {reason}. "
        f'To fix that in place, give --stage {stage} or Target(..., stage="{stage}").'
    )
    return stage


def targets_of(passes: tuple[str, ...], settings: Settings, judge: Judge, notes: list[str]) -> list[TargetName]:
    """In a pipeline, a pass that declares no stage follows those that do. `notes` is told of a stage that was found."""
    declaring = [spec for spec in passes if load_pass(spec, settings.root).stages]
    if not declaring and not settings.stage:
        return [TargetName(passes, _found_stage(passes, settings, judge, notes))]
    first, *others = (_stages_of(spec, settings) for spec in declaring or passes)
    stages = [name for name in first if all(name in other for other in others)]
    if not stages:
        raise UsageError(f"the passes in the pipeline {','.join(passes)} have no stage in common")
    return [TargetName(passes, name) for name in stages]


def _built_in_groups(settings: Settings) -> list[tuple[str, ...]]:
    """Each pass alone, and each family as a pipeline."""
    families = {domain_at(load_pass(min(each), settings.root).stages[0]): each for each in (BUILT_IN, KERNEL_PASSES)}
    chosen = [families[domain_at(settings.stage)]] if settings.stage else families.values()
    return [group for family in chosen for group in (*((name,) for name in family), tuple(family))]


def versions(device: str) -> dict[str, str]:
    found = {"magi-fuzz": magi_fuzz.__version__, "python": platform.python_version(), "torch": str(torch.__version__)}
    if registry.has_triton():
        found["triton"] = str(importlib.import_module("triton").__version__)
    return found if device == "cpu" else found | {"gpu": devices.name_of(device)}


def _fitted(plan: Plan, settings: Settings) -> Plan:
    """With a backend that can run its targets."""
    backends = list(map(plan.backend_for, plan.targets))
    unfit = [
        target
        for target, backend in zip(plan.targets, backends, strict=True)
        if not backend_named(backend).compiles and target not in plan.uncompiled
    ]
    compiles = backend_named(plan.backend).compiles
    if compiles and any(target.domain.artifact == "graphs" for target in unfit):
        raise UsageError(f"--backend {plan.backend} runs only kernels; add --stage kernel, or use --backend inductor")
    if compiles and len(unfit) == len(backends) and (settings.backend or settings.no_pass):
        raise UsageError(
            f"{plan.backend} on {plan.devices[0]} cannot run a kernel; that takes Triton, "
            "with --backend triton on a GPU or --backend emulated-gpu without one"
        )
    return plan if plan.backend in backends else replace(plan, backend=backends[0])


def _try_out(target: TargetName, backend: str, settings: Settings) -> list[str]:
    passes = [load_pass(spec, settings.root) for spec in target.passes]
    notes = Judge(settings.root).subject(target).try_out(passes, target, backend)
    load_examples(target, settings.examples, settings.root)
    return notes


def devices_for(settings: Settings) -> list[str]:
    on_host = settings.device == "auto" and backend_named(settings.backend or "").is_host_only
    return devices.usable_devices("cpu" if on_host else settings.device)


def make_plan(settings: Settings, usable: Sequence[str], judge: Judge) -> Plan:
    """Raises UsageError for whatever would keep the run from starting."""
    devices.select(usable[0])
    backend = settings.backend or registry.default_backend(usable[0])
    compiles = registry.find_backend(backend, settings.root).compiles
    for spec in settings.specs:  # first, since importing one may add a stage
        load_pass(spec, settings.root)
    stage = settings.stage and _checked_stage(settings.stage)
    if settings.no_pass and not compiles:
        raise UsageError(
            "with no pass the compiler is the target, and --backend eager has none; try --backend inductor"
        )
    groups = [*((spec,) for spec in settings.passes), *settings.pipelines]
    by_default = not groups and not settings.no_pass
    if by_default:
        groups = _built_in_groups(settings)
    notes: list[str] = []
    targets = tuple(dict.fromkeys(target for group in groups for target in targets_of(group, settings, judge, notes)))
    plan = Plan(targets or (TargetName((), stage).compiler,), backend, tuple(usable), versions(usable[0]), by_default)
    notes += [note for target in plan.targets for note in _try_out(target, backend, settings)]
    if settings.no_pass and not (settings.file or opinfo.is_available()):
        notes.append("Most of torch's ops are left out, since its samples need a package: pip install expecttest")
    passes = functions_of(load_pass(spec, settings.root) for group in groups for spec in group)
    read = read_dictionary(passes)
    plan = replace(plan, notes=tuple(dict.fromkeys(notes + read.notes)), has_sets=read.has_sets)
    uncompiled = tuple(target for target in plan.targets if not judge.subject(target).is_compiled(target))
    return _fitted(replace(plan, uncompiled=uncompiled, libraries=_worth_preloading(settings)), settings)


def _worth_preloading(settings: Settings) -> tuple[str, ...]:
    """Only installed modules, since a fork server outlives a run and a project's own files are edited meanwhile."""
    names = (*SLOW_LIBRARIES, *(spec.rpartition(":")[0] for spec in settings.specs))
    return tuple(name for name in names if library_of(getattr(sys.modules.get(name), "__file__", None) or ""))
