"""Faults planted in Inductor's own tables, so that no test rests on a bug that torch may fix."""

import math
import time
from dataclasses import replace

import pytest
import torch
from building import parse
from torch._inductor import config, lowering, pattern_matcher
from torch._inductor.fx_passes import post_grad

from magi_fuzz.backends.backend import Part, PartKind, Toolchain
from magi_fuzz.backends.cpp_batches import _Library
from magi_fuzz.backends.inductor_settings import INDUCTOR_PREFIX
from magi_fuzz.errors import UsageError
from magi_fuzz.reduce.bisection import find_origin
from magi_fuzz.reduce.identity import bucket, signature
from magi_fuzz.reduce.orders import ReduceOrder
from magi_fuzz.reduce.reducer import reduce
from magi_fuzz.trial.verdict import Case, Origin, Outcome, Suspect, TargetName

aten = torch.ops.aten


@pytest.fixture
def lane(judge):
    return judge.subject(TargetName())


def case(source, backend="inductor", **settings):
    settings = {INDUCTOR_PREFIX + name: value for name, value in settings.items()}
    return Case(parse(source, x=[2.0]), TargetName(), backend, torch_config=settings)


def suspect(lane, case):
    failure = lane.probe(case).failure
    assert failure is not None
    return Suspect(case, failure)


@pytest.fixture
def wrong_cosine(monkeypatch):
    monkeypatch.setitem(lowering.lowerings, aten.cos.default, lowering.lowerings[aten.sin.default])


@pytest.fixture
def dropped_tangent(monkeypatch):
    """A pattern that returns its operand, but only with `dce` on."""
    table = pattern_matcher.PatternMatcherPass()
    pattern = pattern_matcher.CallFunction(aten.tan.default, pattern_matcher.Arg())

    @pattern_matcher.register_graph_pattern(pattern, lambda match: config.dce, pass_dict=table)
    def drop_tangent(match, x):
        match.output_node().target, match.output_node().args = aten.unsqueeze.default, (x, 0)

    monkeypatch.setattr(post_grad, "pass_patterns", [*post_grad.pass_patterns, table])


def test_a_batch_takes_one_build_and_blames_the_lowering(lane, wrong_cosine, monkeypatch):
    builds, load = [], _Library.load
    monkeypatch.setattr(_Library, "load", lambda text: builds.append(text) or load(text))
    cases = [case("return x.exp() * 7"), case("return x.cos() * 7"), case("return x.tanh() * 7")]
    verdicts = lane.screen(cases)
    assert ([each.outcome for each in verdicts], len(builds)) == ([Outcome.PASSED, Outcome.FAILED, Outcome.PASSED], 1)
    origin = find_origin(lane.probe, Suspect(cases[1], verdicts[1].failure), math.inf)
    assert origin == Origin("Inductor", Part(PartKind.LOWERING, "cos"))


def test_a_pattern_is_named_its_setting_kept_and_it_is_shrunk_only_once(lane, judge, dropped_tangent):
    first = suspect(lane, case("return (x.exp() + 1).tan()", dce=True, aggressive_fusion=True))
    reduced = reduce(ReduceOrder(first, frozenset(), math.inf, 10), judge)
    small = reduced.suspect
    assert (small.failure.kind, small.failure.origin) == (
        "shape",
        Origin("Inductor", Part(PartKind.PATTERN, "drop_tangent")),
    )
    assert (small.case.size, small.case.torch_config) == (1, {INDUCTOR_PREFIX + "dce": True})

    second = suspect(lane, case("return x.abs().tan()", dce=True))
    again = reduce(ReduceOrder(second, frozenset(reduced.signatures), math.inf, 10), judge)
    assert (again.is_known, again.suspect.case.size) == (True, 2)
    assert again.signatures[0].matches(reduced.signatures[0])


@pytest.mark.parametrize("layer", ["Dynamo", "AOTAutograd"])
def test_the_layer_is_the_first_that_fails(lane, monkeypatch, layer):
    def wrong(module, example_inputs, **_):
        return lambda x: (x.sin(),)

    monkeypatch.setattr(
        "magi_fuzz.trial.subjects.compiler.load_backend", lambda name, *_: backends[name.endswith(":eager")]
    )
    backends = [Toolchain(wrong), Toolchain(wrong if layer == "Dynamo" else lambda module, _: module.forward)]
    assert find_origin(lane.probe, suspect(lane, case("return x.cos()", "aot-eager")), time.monotonic()) == Origin(
        layer
    )


def test_faults_with_no_part_are_told_apart_by_what_they_need_and_not_by_spelling(lane, wrong_cosine):
    failure = suspect(lane, case("return x.cos() * 7")).failure

    def of(source):
        return Suspect(case(source), failure)

    known = signature(of("a = x.view(1); a.add_(1); return x"))
    assert signature(of("a = x[0:]; a *= 2; return x + 1")) == known
    assert signature(of("a = x.unfold(0, 1, 1); a.add_(1); return x")) != known
    assert bucket(of("a = x.exp().view(1); a.add_(1); return a"), [known]).matches(known)
    assert not bucket(of("return x.exp().view(1)"), [known]).matches(known)


def test_a_case_can_set_only_the_listed_settings(judge):
    with pytest.raises(UsageError, match="not a setting that a case can hold"):
        judge.real(replace(case("return -x"), torch_config={INDUCTOR_PREFIX + "cpp.cxx": 1}))
