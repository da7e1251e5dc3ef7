"""What the search with no pass reaches."""

import contextlib
import functools
from dataclasses import replace
from pathlib import Path

import pytest
from building import generated

from magi_fuzz.backends.backend import Part, PartKind
from magi_fuzz.backends.registry import DYNAMO_ALONE
from magi_fuzz.domains.tensor_programs import codec
from magi_fuzz.domains.tensor_programs.features import program_features
from magi_fuzz.domains.tensor_programs.rules import is_valid
from magi_fuzz.generators.rare_ops import RARE_OPS
from magi_fuzz.program.checked import is_rejected
from magi_fuzz.program.training.wrappers import NO_GRAD, WRAPPERS
from magi_fuzz.search.orders import SearchOrder
from magi_fuzz.search.scheduler import Scheduler
from magi_fuzz.trial.verdict import Case, Outcome, TargetName, Verdict
from magi_fuzz.workers.local import LocalHost
from magi_fuzz.workers.worker import WorkerDied


def order(count, verdicts=()):
    return SearchOrder(
        TargetName(), "cpu", "tests", count, 0, 10, backend="inductor", batch_size=count, verdicts=verdicts
    )


@functools.cache
def cases():
    """From a worker, as in a run, since eager's kernels can crash it. In batches, so that losing one costs little."""
    found = []
    with LocalHost(Path.cwd()) as host, host.worker() as worker:
        for attempt in range(10):
            with contextlib.suppress(WorkerDied):
                found += worker.jobs().search(replace(order(200), seed=f"tests {attempt}")).to_compile
            if len(found) >= 1400:
                break
    return [case for case, _ in found]


@pytest.mark.parametrize(
    ("needed", "least"),
    [
        ({"gradients"}, 100),
        ({"shared inputs", "write"}, 20),
        ({"dtype view", "write"}, 3),
        ({"unfold", "write"}, 3),
        ({"scalars", "symbols"}, 20),
        ({"constant"}, 60),
        ({"nonzero"}, 2),
        ({"checkpoint", "gradients"}, 5),
        ({"foreach", "write"}, 10),
        ({"custom op"}, 10),
        ({"round", "symbols"}, 2),
    ],
    ids=lambda value: "+".join(sorted(value)) if isinstance(value, set) else None,
)
def test_it_reaches_what_other_fuzzers_lack(needed, least):
    assert sum(needed <= program_features(case.program).union(case.inductor_settings) for case in cases()) >= least


def test_it_varies_settings_calls_and_ops():
    assert 250 < sum(bool(case.inductor_settings) for case in cases()) < 450
    assert sum(case.is_called_again and not case.program.dynamic for case in cases()) > 60
    assert len({op.name for op in RARE_OPS} & {name for case in cases() for name in case.op_names}) > 50


def test_every_program_is_defined_or_rejected_and_can_be_saved():
    assert 10 < sum(is_rejected(case.program) for case in cases()) < 100
    for case in cases():
        assert is_valid(case.program) or is_rejected(case.program), str(case.program)
        assert str(codec.decode(codec.encode(case.program))) == str(case.program)


def test_a_program_that_a_rewrite_fired_on_is_kept_and_a_failing_one_is_not():
    hunt = Scheduler(order(0), Path.cwd())
    first = hunt.run(order(3), None).to_compile
    outcomes = (
        (Outcome.FAILED, Part(PartKind.PATTERN, "a")),
        (Outcome.PASSED, Part(PartKind.LOWERING, "b")),
        (Outcome.PASSED, Part(PartKind.PATTERN, "c")),
    )
    verdicts = tuple(Verdict(outcome, parts=(part,)) for outcome, part in outcomes)
    (kept,) = hunt.run(order(0, verdicts), None).kept
    assert {step.op for step in kept.steps} <= {step.op for step in first[2][0].program.steps}


def test_dynamo_traces_every_wrapper_as_it_is_printed(judge):
    seen = {}
    for theme in ("transform", "checkpoint", "autocast", "autograd-function"):
        for program in generated(60, theme=theme, min_ops=1, max_ops=1, spare_ops=30, dtypes=["float32"]):
            wrappers = [step.op for step in program.all_steps if step.is_wrapper]
            seen |= dict.fromkeys(wrappers, program) if len(wrappers) == 1 and not program.draws else {}
    assert seen.keys() == WRAPPERS.keys() - {NO_GRAD}
    outcomes = {op: judge.real(Case(program, TargetName(), DYNAMO_ALONE)).outcome for op, program in seen.items()}
    assert outcomes == dict.fromkeys(seen, Outcome.PASSED)
