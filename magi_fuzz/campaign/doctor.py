"""Tries each device, backend and target, and says how to fix those that do not work."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from magi_fuzz.backends.registry import BACKENDS, EAGER, default_backend
from magi_fuzz.domains import domain_of
from magi_fuzz.errors import UsageError
from magi_fuzz.findings.replay import Replayer
from magi_fuzz.program.data import Program
from magi_fuzz.program.inputs import TensorInput
from magi_fuzz.program.steps import Ref, Step
from magi_fuzz.settings import Settings
from magi_fuzz.trial.verdict import Case, Outcome, TargetName
from magi_fuzz.workers.worker import WorkerDied

_PROBE = Program(
    ({"x": TensorInput("float32", (3,), (1.0, 2.0, 3.0))},),
    (Step("operator.add", (Ref("x"), Ref("x")), {}, "a"), Step("Tensor.relu", (Ref("a"),), {}, "b")),
    ("b",),
)


@dataclass(frozen=True)
class Check:
    section: str
    name: str
    state: str
    works: bool = True


def _backend(replayer: Replayer, settings: Settings, name: str, device: str) -> tuple[str, bool]:
    try:
        verdict = replayer.worker(settings.root, name).judge(Case(_PROBE, TargetName(), name, device), settings.timeout)
    except UsageError as reason:
        return str(reason), False
    if verdict.outcome is Outcome.PASSED:
        return "works", True
    why = verdict.failure.difference.title if verdict.failure else verdict.reason
    return f"fails on `(x + x).relu()`: {why}", False


def examine(settings: Settings) -> Iterator[Check]:
    with Replayer(replace(settings, device="auto")) as replayer:
        worker = replayer.worker(settings.root)
        plan = worker.jobs().plan(plain := Settings(settings.root, settings.corpus))
        for name, version in plan.versions.items():
            yield Check("Versions", name, version)
        if "triton" not in plan.versions:
            yield Check("Versions", "triton", "not installed; `pip install triton` adds the emulated GPU", False)
        yield Check("Devices", "cpu", "works")
        for index, gpu in enumerate(replayer.gpus()):
            yield Check("Devices", f"cuda:{index}", gpu)
        if not replayer.gpus():
            yield Check("Devices", "cuda", "no GPU is visible; one needs a driver and a CUDA build of torch", False)
        yield Check("Backends", EAGER, "works")
        trials = [(name, "cpu") for name, backend in BACKENDS.items() if domain_of(_PROBE).artifact in backend.compiles]
        trials += [(default_backend("cuda:0"), "cuda:0")] if replayer.gpus() else []
        trials += [(settings.backend, plan.devices[0])] if settings.backend and ":" in settings.backend else []
        for name, device in trials:
            state, works = _backend(replayer, settings, name, device)
            default = " (the default here)" if (name, device) == (plan.backend, plan.devices[0]) else ""
            yield Check("Backends", f"{name} on {device}", state + default, works)
        for spec in settings.specs or dict.fromkeys(spec for target in plan.targets for spec in target.passes):
            alone = replace(plain, passes=(spec,), stage=settings.stage, stage_is_default=True)
            try:
                stages = [str(target.stage) for target in worker.jobs().plan(alone).targets]
                yield Check("Targets", spec, f"loads, for {' and '.join(stages)}")
            except (UsageError, WorkerDied) as reason:
                yield Check("Targets", spec, str(reason), False)
