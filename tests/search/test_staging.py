"""The stage of a pass that declares none, and a pass at a stage that is not its own."""

import pytest
import weighted
from torch.fx.experimental.merge_matmul import merge_matmul

from magi_fuzz import Target, UsageError
from magi_fuzz.search.staging import candidates, find_stage_of
from magi_fuzz.targets.loading import as_pass

FLAGS = "--backend eager --workers 1 --seed 1 --no-cache --max-findings 1 --cases 200"


@pytest.fixture
def passes(project, repository):
    (project / "weighted.py").write_text((repository / "tests/support/weighted.py").read_text())
    (project / "mine.py").write_text(
        "from magi_fuzz import Target\nfrom weighted import swaps_sines\ntarget = Target(swaps_sines, stage='dynamo')"
    )


@pytest.mark.parametrize(
    ("function", "first"),
    [
        (weighted.swaps_sines, "aten"),
        (weighted.reads_example_values, "dynamo"),
        (weighted.relu_to_tanh, "symbolic-trace"),
        (weighted.folds, "export"),
        (weighted.ForgetsBias, "export"),
    ],
)
def test_the_code_says_which_stage_to_try_first(function, first):
    assert candidates([as_pass(Target(function))])[0] == first


def test_a_pass_that_traces_a_module_itself_has_one_stage():
    assert candidates([as_pass(merge_matmul)]) == ["symbolic-trace"]


def test_a_later_candidate_is_taken_if_the_pass_fires_only_there(judge):
    assert candidates([as_pass(weighted.drops_bias_input)])[0] == "aten"  # where `linear` is decomposed
    assert find_stage_of(("tests/support/weighted.py:drops_bias_input",), "cpu", (), judge)[0] == "export"


def test_a_pass_that_fails_everywhere_has_no_stage(judge):
    with pytest.raises(UsageError, match=r"(?s)fails on every graph.*aten: .*no graph will do"):
        find_stage_of(("tests/support/weighted.py:always_raises",), "cpu", (), judge)


def test_crashing_on_every_graph_of_one_stage_is_no_finding(passes, fuzz):
    result, summary = fuzz(f"--pass weighted.py:reads_example_values --stage aten {FLAGS}")
    assert (result.code, summary["findings"], "try --stage dynamo" in result.err) == (2, [], True)


def test_a_flag_overrides_the_stage_of_a_target(passes, fuzz):
    result, summary = fuzz(f"--pass mine.py:target --stage aten {FLAGS}")
    assert (result.code, summary["findings"][0]["stage"]) == (1, "aten")
