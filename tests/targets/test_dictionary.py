import functools

import torch
from torch._inductor.pattern_matcher import CallFunction, KeywordArg, PatternMatcherPass, register_graph_pattern

from magi_fuzz.generators.choices import SeededChoices
from magi_fuzz.generators.programs import PATTERN, Options, generate
from magi_fuzz.search.aim import aimed, promising_themes, reads_traced_sizes
from magi_fuzz.targets.dictionary import read_dictionary

aten = torch.ops.aten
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
