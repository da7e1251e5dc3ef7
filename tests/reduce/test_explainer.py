import math
from dataclasses import replace

import pytest
import torch
from building import parse

from magi_fuzz import import_program
from magi_fuzz.domains.tensor_programs.neighbours.arguments import arguments
from magi_fuzz.reduce.explainer import Explainer
from magi_fuzz.reduce.identity import signature
from magi_fuzz.reduce.orders import ReduceOrder
from magi_fuzz.reduce.reducer import reduce
from magi_fuzz.report import why
from magi_fuzz.trial.verdict import Case, Suspect, TargetName

FILE = "tests/support/unguarded.py"
ONE = torch.tensor(1.0)


@pytest.fixture
def failing(judge):
    def run(name, source, **inputs):
        case = Case(parse(source, **inputs), TargetName((f"{FILE}:{name}",), "aten"))
        return Suspect(case, judge.direct(case).failure)

    return run


@pytest.fixture
def explained(failing, judge):
    def run(name, source, deadline=math.inf, **inputs):
        suspect = failing(name, source, **inputs)
        return suspect.explained(Explainer(suspect, judge, deadline).explain())

    return run


def line_of(repository, words):
    return next(n for n, line in enumerate((repository / FILE).read_text().splitlines(), 1) if words in line)


def test_the_line_the_rewrite_the_condition_and_the_nearest_right_program(explained, repository):
    lines = why.text(explained("sub_to_add", "return x.sub(1.0, alpha=2)", x=ONE).failure, repository).splitlines()
    assert lines[0] == f"{FILE}:{line_of(repository, '-int(c)')} rewrote   sub(x, 1.0, alpha=2)  ->  add(x, -1)"
    assert lines[1] == "Wrong only when alpha of sub is not 1."
    assert lines[2].startswith("Any shape")
    assert lines[3:] == ["Right for: x.sub(1.0)"]


def test_a_neighbour_that_is_right_only_on_ones_is_not_called_right(explained):
    conditions = explained("square", "return x ** 0", x=torch.tensor(0.0)).failure.explanation.conditions
    assert conditions[0] == "Wrong only when exponent of pow is not 2."


def test_a_rewrite_that_is_never_right_is_said_to_be_so(explained):
    explanation = explained("always", "return x.exp()", x=ONE).failure.explanation
    assert explanation.conditions[0].startswith("Wrong on every neighbour")
    assert (explanation.right_for, explanation.needs) == ("", ())


def test_a_pass_that_rebuilds_the_graph_has_its_line_and_rewrite(explained, repository):
    failure = explained("rebuilds", "return x.div(2, rounding_mode='floor').relu()", x=ONE).failure
    line = line_of(repository, "aten.div.Tensor, args")
    assert (
        why.headline(failure, repository) == f"{FILE}:{line} rewrote   div(x, 2, rounding_mode='floor')  ->  div(x, 2)"
    )


def test_a_crash_has_its_line_and_the_assumption_that_rules_it_out(explained, repository):
    failure = explained("first_size", "return -x", x=ONE).failure
    assert why.headline(failure, repository) == f"{FILE}:{line_of(repository, 'rows')} was given   neg(x)"
    assert failure.explanation.needs == ("no-0d",)


def test_extreme_values_are_needed_only_where_ordinary_ones_are_right(explained):
    huge, zero = torch.tensor(2**63 - 1), torch.tensor(0.0, dtype=torch.float16)
    assert "moderate-values" in explained("commute", "return y * x", x=huge, y=zero).failure.explanation.needs
    assert explained("always", "return x.exp()", x=torch.tensor(-3e38)).failure.explanation.needs == ()


def test_an_input_s_layout_is_not_needed_if_a_step_can_make_it(explained):
    failure = explained("drop_clones", "return x.contiguous() + 1", x=torch.ones(2, 2).t()).failure
    assert failure.explanation.conditions[0].startswith("Seen only when x is not contiguous.")
    assert failure.explanation.needs == ()


def test_a_layer_is_changed_in_all_its_calls_and_told_from_another_of_its_class():
    twice, other = torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)
    program = import_program(torch.nn.Sequential(twice, twice, other), torch.ones(2)).without_gradients()
    biases = {each.subject: each for each in arguments(program) if each.name.startswith("bias")}
    assert list(biases) == ["bias of the first Linear", "bias of the second Linear"]
    (changed,) = biases["bias of the first Linear"].neighbours[0].programs
    assert ["bias" in step.kwargs for step in changed.steps] == [False, False, True]


def test_with_no_time_nothing_is_claimed(explained):
    explanation = explained("sub_to_add", "return x.sub(1.0, alpha=2)", deadline=0, x=ONE).failure.explanation
    assert (explanation.factors, explanation.needs, explanation.right_for) == (None, (), "")
    assert [each[:12] for each in explanation.conditions] == ["Time ran out"]


def test_one_cause_whatever_op_or_kind_shows_it(explained):
    first, *others = (
        signature(explained("drop_unused", source, x=[1.0, 2.0], y=[3.0, 5.0]))
        for source in ("x.add_(1)", "x.clamp_(min=4)", "x.copy_(y)", "x[0] = 7", "x.mul_(y); return y + 1")
    )
    assert all(map(first.matches, others))


def test_two_guards_that_one_line_lacks_are_two_causes(explained):
    alpha, dtype = (
        explained("sub_to_add", "return x.sub(1.0, alpha=2)", x=ONE),
        explained("sub_to_add", "return x - 1.0", x=[1]),
    )
    assert signature(alpha).shares_lines(signature(dtype))
    assert not signature(alpha).matches(signature(dtype))


def test_a_known_fault_stops_the_shrinking_only_of_failures_that_depend_on_the_same(explained, failing, judge):
    known = signature(explained("sub_to_add", "return x.sub(1.0, alpha=2)", x=ONE))
    again = failing("sub_to_add", "return (x * 2).sub(3.0, alpha=3) + 1", x=[1.0, 2.0])
    assert reduce(ReduceOrder(again, frozenset({known}), 30, 10), judge).is_known
    look_alike = replace(known, factors=frozenset({"dim="}))
    assert not reduce(ReduceOrder(again, frozenset({look_alike}), 30, 10), judge).is_known
