"""Every op of the generator's table, emulated, against eager."""

import contextlib

import pytest

from magi_fuzz.generators.builder import Builder, Options, Rejected, Style
from magi_fuzz.generators.choices import SeededChoices
from magi_fuzz.generators.table import OPS
from magi_fuzz.program.dtypes import FLOATS, INTEGERS
from magi_fuzz.trial.verdict import Case, Outcome, TargetName
from magi_fuzz.workers.local import LocalHost

pytest.importorskip("triton")
# Inductor asks for atomic adds of 8- and 16-bit integers, and Triton's real compiler refuses them.
NO_ATOMIC = "atomic_add does not support"


def programs_of(op, count):
    """The op alone, on one dtype of each sort that it takes."""
    choices = SeededChoices(op.name)
    sorts = [[dtype for dtype in sort if dtype in op.dtypes] for sort in (FLOATS, (*INTEGERS, "bool"))]
    forms = [False] * 3 * bool(op.spellings and op.name != "setitem") + [True] * bool(op.in_place_spellings) or [False]
    for dtypes in [sort for sort in sorts if sort] * count:
        for _ in range(50):
            style = Style(
                Options(), choices.pick(dtypes), 0.0, choices.chance(0.3), gradients=False, shared_inputs=False
            )
            builder = Builder(choices, style, max_steps=4)
            with contextlib.suppress(Rejected):
                op.emit(builder, in_place=choices.pick(forms))
                program = builder.finish()
                if (program.outputs or program.mutates) and all(spec.numel for spec in program.tensor_inputs):
                    yield program
                    break


@pytest.fixture(scope="module")
def verdict_of(tmp_path_factory):
    folder = tmp_path_factory.mktemp("op-by-op")
    with LocalHost(folder) as host, host.worker("emulated-gpu") as emulator, host.worker("inductor") as stock:

        def judge(program, backend):
            return (stock if backend == "inductor" else emulator).judge(Case(program, TargetName(), backend), 10)

        yield judge


@pytest.mark.parametrize("op", OPS, ids=lambda op: op.name)
def test_the_emulator_invents_no_fault(verdict_of, op, pytestconfig):
    decided = 0
    for program in programs_of(op, pytestconfig.getoption("--programs-per-op")):
        verdict = verdict_of(program, "emulated-gpu")
        decided += verdict.compiled and verdict.outcome is not Outcome.UNDECIDED
        if (
            verdict.failure
            and verdict.failure.kind != "signed-zero"
            and NO_ATOMIC not in verdict.failure.difference.title
        ):
            # A fault that Inductor's C++ shares is Inductor's own.
            stock = verdict_of(program, "inductor").failure
            assert stock and stock.kind == verdict.failure.kind, f"{verdict.failure.difference}\n{program}"
    assert decided
