import sys

import torch

from magi_fuzz.targets.coverage import Coverage
from magi_fuzz.targets.dictionary import read_dictionary
from tests.support.retracing import RetracingPass, ops


def is_even(number):
    return number % 2 == 0


def guarded(a, b):
    if is_even(a) and is_even(b) and a > 10:
        return "fired"
    return sorted([a, b])


def features_of(coverage, *arguments):
    coverage.features.clear()
    with coverage:
        guarded(*arguments)
    return set(coverage.features)


def test_each_condition_of_one_line_is_a_step_forward():
    coverage, reached = Coverage(read_dictionary([guarded])), set()
    for arguments in ((1, 1), (2, 1), (2, 2), (12, 2)):
        features = features_of(coverage, *arguments)
        assert features - reached
        reached |= features
    assert features_of(coverage, 4, 3) <= reached


def test_it_names_the_lines_not_reached_and_leaves_a_debugger_in_place():
    coverage, before = Coverage(read_dictionary([guarded])), sys.gettrace()
    idle = features_of(coverage, 1, 1)
    assert coverage.unreached(idle) == {__file__: {guarded.__code__.co_firstlineno + 2}}
    assert coverage.unreached(idle | features_of(coverage, 12, 2)) == {__file__: set()}
    assert sys.gettrace() is before


class Doubling(RetracingPass):
    def call(self, graph_module):
        return super().call(graph_module)

    def call_operator(self, op, args, kwargs, meta):
        if op == ops.edge.aten.mean.dim:
            return args[0]
        return super().call_operator(op, args, kwargs, meta)


def test_it_follows_a_method_that_a_framework_calls_and_not_the_framework():
    coverage, module = Coverage(read_dictionary([Doubling])), torch.fx.symbolic_trace(lambda x: x + 1)
    with coverage:
        Doubling()(module)
    assert coverage.unreached(coverage.features) == {__file__: {Doubling.call_operator.__code__.co_firstlineno + 2}}
    assert {code.co_filename for code in coverage.code.values()} == {__file__}
    assert not coverage.delegates
