"""The search reaches what no undirected program would."""

import pytest

QUICK = "--stage dynamo --backend eager --workers 1 --seed 1"
DEEP = """
import torch


def made_by(node, name):
    return isinstance(node, torch.fx.Node) and node.target in (name, getattr(torch, name))


def run(graph):
    for node in graph.nodes:
        if not made_by(node, "erfc") or not made_by(a := node.args[0], "sinh"):
            continue
        if made_by(b := a.args[0], "frac") and made_by(c := b.args[0], "asinh") and made_by(c.args[0], "tan"):
            node.args = node.args[0].args
        elif node.name == "never":
            graph.erase_node(node)
"""


@pytest.fixture
def fuzz(fuzz):
    return lambda flags: fuzz(f"--pass deep.py:run {QUICK} {flags}")


def test_a_pattern_of_five_rare_ops_is_climbed(project, fuzz):
    (project / "deep.py").write_text(DEEP)
    result, summary = fuzz("--cases 2500 --max-findings 1 --no-cache")
    assert (result.code, [finding["ops"] for finding in summary["findings"]]) == (1, [5])


def test_a_clean_run_names_the_lines_not_reached_and_the_next_starts_warm(project, fuzz):
    (project / "deep.py").write_text(
        DEEP.replace("node.args = node.args[0].args", "node.op, node.target = 'call_function', torch.special.erfc")
    )
    # The second is a near-miss, which reaches the `elif`.
    for name, start in (("example", "x.tan().asinh().frac()"), ("near", "x")):
        (project / f"{name}.py").write_text(
            "import torch\n"
            f"def program(x): return {start}.sinh().erfc()\n"
            "def example_inputs(): return (torch.ones(2),)\n"
        )
    result, summary = fuzz("--cases 3 --example example.py --example near.py")
    assert (result.code, summary["targets"][0]["unreached"]) == (0, {"deep.py": [16]})
    assert "No case reached these lines, so they were not tested:\n  deep.py: 16" in result.out
    assert fuzz("--cases 5")[1]["fired"] > 0
    assert fuzz("--cases 5 --no-cache")[0].code == 3

    (project / ".magi-fuzz/programs.json").write_text('{"deep.py:run at dynamo": [{"steps": 1}]}')
    assert fuzz("--cases 5")[0].code == 3
