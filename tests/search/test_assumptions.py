import math
from dataclasses import replace

import pytest
import torch
from building import at_sizes, parse

import magi_fuzz
from magi_fuzz.assumptions import ASSUMPTIONS, Scope
from magi_fuzz.assumptions.checks import broken_by, custom_call_ranks
from magi_fuzz.generators.choices import SeededChoices
from magi_fuzz.generators.programs import Options, generate, keeping_to
from magi_fuzz.program.inputs import Shared, TensorInput
from magi_fuzz.program.ops import trust
from magi_fuzz.program.steps import Ref, Step
from magi_fuzz.search.orders import SearchOrder
from magi_fuzz.search.scheduler import Scheduler
from magi_fuzz.trial.verdict import TargetName

V = [1.0, 2.0]
HALF = torch.tensor(V, dtype=torch.float16)


@pytest.mark.parametrize(
    ("program", "broken"),
    [
        (parse("a = x + 1; a.mul_(2); return a[1:9223372036854775807]", x=V), ""),
        (parse("return x + 1", x=[math.nan]), "finite-values"),
        (parse("return (x / 0).tanh()", x=V), "finite-values"),
        (parse("return x + 1", x=[3e38]), "moderate-values"),
        (parse("return x * 300 * 300", x=HALF), "moderate-values finite-values"),
        (parse("return x * y", x=HALF, y=[100_000, 1]), "moderate-values finite-values one-dtype"),
        (parse("return x[:0]", x=V), "nonempty"),
        (parse("return x + x.sum()", x=V), "no-0d"),
        (parse("return x + 1", x=torch.ones(2, 2).t()), "contiguous-inputs"),
        (parse("return x + y", x=V, y=TensorInput("float32", (2,), Shared("x"))), "distinct-inputs"),
        (parse("x[:1].add_(1)", x=V), "no-input-writes"),
        (at_sizes("return x + 1", 2, 3), "static-sizes"),
        (parse("return x + 1", x=torch.ones(2, requires_grad=True)), "no-gradients"),
    ],
)
def test_what_a_program_breaks(program, broken):
    assert broken_by(program, frozenset()) == set(broken.split())


def test_a_custom_op_is_held_to_the_ranks_of_the_examples():
    @torch.library.custom_op("assumptions_test::twice", mutates_args=())
    def twice(x: torch.Tensor) -> torch.Tensor:
        return x * 2

    trust(["assumptions_test::twice"])
    step = Step("torch.ops.assumptions_test.twice.default", (Ref("x"),), {}, "a")
    matrix, vector = (replace(parse("return x", x=x), steps=(step,), outputs=("a",)) for x in ([V], V))
    assert broken_by(matrix, custom_call_ranks(matrix)) == set()
    assert broken_by(vector, custom_call_ranks(matrix)) == {"example-ranks"}


def test_the_generator_seldom_makes_a_program_that_has_to_be_thrown_away():
    choices, options = SeededChoices(1), keeping_to(Options(gradients=False), frozenset(ASSUMPTIONS), frozenset())
    assert sum(bool(broken_by(generate(choices, options), frozenset())) for _ in range(100)) <= 3


@pytest.mark.parametrize("scope", [Scope(), Scope(frozenset(ASSUMPTIONS))])
def test_no_case_of_a_search_breaks_what_is_assumed(scope, judge):
    target, seen = TargetName(("tests/support/planted.py:sound",), "dynamo"), {}
    order = SearchOrder(target, "cpu", "1", 100, math.inf, 10, scope=scope)
    Scheduler(order, judge.root).run(order, replace(judge, watch=lambda case, *_: seen.update({id(case): case})))
    broken = {name for case in seen.values() for name in broken_by(case.program, frozenset())}
    assert len(seen) > 20
    assert (broken == set()) if scope.assumed else (len(broken) > 5)


def test_a_target_names_its_assumptions_as_people_type_them():
    assert magi_fuzz.Target(print, assume="Finite_Values, no-0d").assume == {"finite-values", "no-0d"}
    with pytest.raises(ValueError, match="assume names 'finite', but the assumptions are finite-values"):
        magi_fuzz.Target(print, assume=["finite"])


def test_a_program_outside_the_contract_is_not_passed():
    with pytest.raises(magi_fuzz.NothingTested, match="outside the contract"):
        magi_fuzz.check(parse("return -x.sum()", x=V), "tests/support/planted.py:value", stage="dynamo", assume="no-0d")
