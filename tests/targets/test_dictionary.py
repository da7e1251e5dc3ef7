import functools
import importlib

import pytest
import torch
from torch._inductor.pattern_matcher import CallFunction, KeywordArg, PatternMatcherPass, register_graph_pattern
from torch.ao.quantization.quantize_fx import fuse_fx

from magi_fuzz.generators.choices import SeededChoices
from magi_fuzz.generators.programs import PATTERN, Options, generate
from magi_fuzz.search.aim import aimed, promising_themes, reads_traced_sizes
from magi_fuzz.targets import dictionary
from magi_fuzz.targets.dictionary import read_dictionary
from tests.support.retracing import RetracingPass, ops

aten = torch.ops.aten
UNARY = ("abs", "sin", "cos", "tan", "exp", "log", "neg", "relu", "tanh", "sqrt", "ceil")
TABLE = {aten.cumsum.default: 0.375}


def helper(node):
    return node.target in TABLE or node.target == "hypot"


def made_by(op):
    def run(graph, extra):
        """Mentions tanh only here."""
        return [node for node in graph.nodes if helper(node) or node.target in (op, extra, torch.erfc)]

    return run


class Fusion:
    def __init__(self):
        self.wanted = aten.rsqrt.default

    def __call__(self, graph):
        return [node.meta["val"].shape[0].node.hint for node in graph.nodes if node.target in (self.wanted, "mean")]


def options_for(function):
    return aimed(Options(gradients=False), read_dictionary([function]))


def test_it_reads_code_closures_globals_and_partial_arguments():
    options = options_for(functools.partial(made_by(aten.roll.default), extra=aten._to_copy.default))
    assert {"cumsum", "hypot", "erfc", "roll", "to"} <= options.favoured
    assert "tanh" not in options.favoured
    assert 0.375 in options.numbers


def test_it_reads_an_instance_and_suggests_the_motifs_that_hold_its_ops():
    themes = promising_themes(options_for(Fusion()), read_dictionary([Fusion()]))
    assert "rms-norm" in themes
    assert "attention" not in themes
    assert reads_traced_sizes(read_dictionary([Fusion()]))
    assert not reads_traced_sizes(read_dictionary([helper]))


def test_the_ops_that_a_pass_mentions_come_far_more_often():
    def count(options):
        programs = [generate(SeededChoices(seed), options) for seed in range(150)]
        return sum(step.name == "hypot" for program in programs for step in program.steps)

    assert count(options_for(helper)) > 10 * max(count(Options()), 1)


def test_a_registered_pattern_becomes_programs():
    patterns, x = PatternMatcherPass(), KeywordArg("x")
    inner = CallFunction(aten.atan2.default, CallFunction(aten.erf.default, x), x)
    register_graph_pattern(CallFunction(aten.cumsum.default, inner, KeywordArg("dim")), pass_dict=patterns)(print)
    options = Options(1, 1, theme=PATTERN, spare_ops=10, patterns=options_for(patterns).patterns)
    erf, atan2, cumsum = generate(SeededChoices(1), options).steps
    assert [step.name for step in (erf, atan2, cumsum)] == ["erf", "atan2", "cumsum"]
    assert (atan2.reads, cumsum.reads) == ([erf.result, *erf.reads], [atan2.result])


class MeanToSum(RetracingPass):
    def __init__(self, exported_program):
        self.program = exported_program

    def call_operator(self, op, args, kwargs, meta):
        edge = ops.edge.aten
        if op != edge.mean.dim or min(meta["val"].size()) > sum(meta["val"].t().shape) or kwargs.get("max"):
            return super().call_operator(op, args, kwargs, meta)
        return super().call_operator(edge.sum.dim_IntList, args, kwargs, meta)


class EachTarget(RetracingPass):
    def call(self, graph_module):
        return [self.replace(node) for node in graph_module.graph.nodes if node.target in self.targets]

    def unused(self):
        return aten.erf.default


class Views(EachTarget):
    targets = (ops.edge.aten.view_copy.default, ops.edge.aten.permute_copy.default)
    harmless = tuple(getattr(aten, name) for name in UNARY)

    def replace(self, node):
        node.target = ops.edge.aten.as_strided_copy.default if node.args[0].target in self.harmless else aten.flip


def test_it_favours_what_a_class_looks_for_and_nothing_of_its_framework():
    found = read_dictionary([MeanToSum])
    assert (options_for(MeanToSum).favoured, found.dialects) == ({"mean"}, {"edge"})
    assert {code.co_filename for code in found.code} == {__file__}
    assert "val" in found.words
    assert "cumprod" not in found.words


def test_it_reads_the_inherited_methods_that_are_used_and_knows_what_becomes_an_edge_view():
    options = options_for(Views())
    assert options.favoured == {"view", "reshape", "flatten", "permute", "transpose", "t"}
    assert len(options.sometimes_favoured) == 11
    assert "erf" not in read_dictionary([Views]).words


def test_it_names_layers_and_dialects():
    def run(gm):
        modules = [gm.get_submodule(node.target) for node in gm.graph.nodes if node.op == "call_module"]
        return [torch.cat([each.weight]).sum() for each in modules if isinstance(each, torch.nn.Conv2d)]

    found = read_dictionary([run])
    assert (found.layers, found.dialects, options_for(run).favoured) == ({"Conv2d"}, set(), set())
    assert "call_module" in found.words
    assert read_dictionary([made_by(aten.roll)]).dialects == {"aten", "python"}
    assert {"Conv2d", "BatchNorm2d", "ReLU"} <= read_dictionary([fuse_fx]).layers


def test_what_a_traced_pattern_calls_is_looked_for():
    def pattern(x):
        return torch.erf(x).cumsum(0) * 2

    def replacement(x):
        return torch.tanh(x)

    assert options_for(lambda gm: torch.fx.replace_pattern(gm, pattern, replacement)).favoured == {
        "erf",
        "cumsum",
        "mul",
    }


PACKAGE = {
    "rules/fuse.py": "from {0}.core.shapes import rank\nfrom .near import test\ndef run(g): return test(g), rank(g)",
    "rules/near.py": "def test(node): return node.target == 'erf'\ndef unused(node): return node.target == 'tan'",
    "core/shapes.py": "from .engine import start\ndef rank(x): return x == 'cumsum' and start()",
    "core/engine.py": "def start(): return 'hypot'",
}


@pytest.mark.parametrize("name", ["checked_out", "installed"])
def test_the_rest_of_its_package_is_not_the_pass(name, tmp_path, monkeypatch):
    for file, text in PACKAGE.items():
        (path := tmp_path / name / file).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text.format(name))
    if name == "installed":
        (tmp_path / "installed-1.dist-info").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    run = importlib.import_module(f"{name}.rules.fuse").run
    for each in (run, lambda graph: run(graph)):
        options = options_for(each)
        assert (options.favoured, options.sometimes_favoured) == ({"erf"}, {"cumsum"})


def test_a_cap_leaves_out_what_is_furthest_and_says_so(monkeypatch):
    assert not read_dictionary([made_by(aten.roll)]).notes
    monkeypatch.setattr(dictionary, "_MOST_FUNCTIONS", 1)
    found = read_dictionary([made_by(aten.roll)])
    assert "roll" in found.words
    assert "hypot" not in found.words
    assert "Only the nearest" in found.notes[0]
