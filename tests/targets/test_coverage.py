import sys

from magi_fuzz.targets.coverage import Coverage
from magi_fuzz.targets.dictionary import read_dictionary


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
