"""The mutator against a model: nested lists of numbered statements, all of which look alike to `==`."""

import copy

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test
from kernel_building import N, kernel, lines, loop, op, store

from magi_fuzz.kir import IfThenElse, MutationError, Mutator

VERBS = ("insert_before", "insert_after", "replace", "remove")
# A statement is a tuple of its scopes.
SHAPES = st.recursive(
    st.just(()), lambda inner: st.lists(st.lists(inner, max_size=3), max_size=2).map(tuple), max_leaves=4
)


def modelled(scopes, changes, reverse):
    """`scopes` after the changes, or None if one does not fit."""
    scopes = copy.deepcopy(scopes)
    insertions = [change for change in changes if change[0].startswith("insert")]
    later = [change for verb in ("replace", "remove") for change in changes if change[0] == verb]
    for verb, scope, reference, new in insertions[:: -1 if reverse else 1] + later:
        numbers = scopes[scope]
        if reference is None and not numbers and verb.startswith("insert"):
            numbers.append(new)
        elif reference not in numbers:
            return None
        elif verb == "remove":
            numbers.remove(reference)
        elif verb == "replace":
            numbers[numbers.index(reference)] = new
        else:
            numbers.insert(numbers.index(reference) + (verb == "insert_after"), new)
    return scopes


class Machine(RuleBasedStateMachine):
    subject = Mutator

    def __init__(self):
        super().__init__()
        self.kernel, self.mutator = kernel(), self.subject()
        self.statements, self.scopes, self.model, self.changes = [], [self.kernel.body], [[]], []

    def make(self, shape):
        bodies = []
        for inner in shape:
            numbers = list(map(self.make, inner))
            bodies.append([self.statements[number] for number in numbers])
            self.scopes.append(bodies[-1])
            self.model.append(numbers)
        made = IfThenElse(op("lt", N, 1), *bodies) if len(shape) == 2 else loop(2) if shape else store(0, 1)
        if len(shape) == 1:
            made.body.extend(bodies[0])
            self.scopes[-1] = made.body
        self.statements.append(made)
        return len(self.statements) - 1

    @initialize(shapes=st.lists(SHAPES, max_size=3))
    def start(self, shapes):
        self.model[0] += list(map(self.make, shapes))
        self.kernel.body.extend(self.statements[number] for number in self.model[0])

    @rule(data=st.data(), verbs=st.lists(st.sampled_from(VERBS), min_size=1, max_size=3), stray=st.integers(0, 9))
    def register(self, data, verbs, stray):
        scope = data.draw(st.just(0) | st.integers(0, len(self.scopes) - 1))
        references = [None, *range(len(self.statements))] if stray == 5 else self.model[scope] or [None]
        for verb in verbs:
            reference, new = data.draw(st.sampled_from(references)), self.make(data.draw(st.just(()) | SHAPES))
            arguments = [None if reference is None else self.statements[reference], self.statements[new]]
            getattr(self.mutator, verb)(*arguments[: 1 if verb == "remove" else 2], self.scopes[scope])
            self.changes.append((verb, scope, reference, new))

    @rule(reverse=st.booleans())
    def apply(self, reverse):
        expected = modelled(self.model, self.changes, reverse)
        try:
            changed = self.mutator.apply(reverse)
        except MutationError:
            assert expected is None
        else:
            assert expected is not None and changed == bool(self.changes)
        self.model, self.changes = expected or self.model, []

    @rule(data=st.data(), verbs=st.lists(st.sampled_from(VERBS), max_size=3), reverse=st.booleans())
    def register_and_apply(self, data, verbs, reverse):
        self.register(data, verbs, stray=0)
        self.apply(reverse)

    @invariant()
    def scopes_hold_the_very_statements_of_the_model(self):
        wanted = [[id(self.statements[number]) for number in numbers] for numbers in self.model]
        assert [list(map(id, scope)) for scope in self.scopes] == wanted


def check(subject, **options):
    machine = type("Checked", (Machine,), {"subject": subject})
    common = {"derandomize": True, "deadline": None, "database": None, "report_multiple_bugs": False}
    run_state_machine_as_test(machine, settings=settings(max_examples=80, stateful_step_count=20, **common, **options))


def test_the_mutator_follows_the_model():
    check(Mutator)


class KeepsRemovals(Mutator):
    def clear(self):
        self.insertions, self.replacements = [], []


class NeverReverses(Mutator):
    def apply(self, reverse_insertions=False):
        return super().apply()


class FindsByEquality(Mutator):
    def remove(self, reference, scope=None):
        super().remove(next((each for each in scope if each == reference), reference), scope)


@pytest.mark.parametrize("faulty", [KeepsRemovals, NeverReverses, FindsByEquality])
def test_the_model_catches_a_faulty_mutator(faulty):
    with pytest.raises(AssertionError):
        check(faulty, phases=[Phase.generate])


def test_a_handler_registers_in_its_own_scope_or_a_named_one_and_sees_no_change():
    class Moves(Mutator):
        def visit_store(self, statement):
            assert lines(self.kernel) == ["for j in range(0, 2):", "    y[0] = 1", "    y[1] = 1"]
            self.replace(statement, store(statement.index, 2))
            self.insert_after(self.loops[0], statement, self.kernel.body)

    for reverse, order in ((False, "10"), (True, "01")):
        given = kernel(loop(2, store(0, 1), store(1, 1)))
        assert Moves().mutate(given, reverse)
        assert lines(given)[1:] == ["    y[0] = 2", "    y[1] = 2", *(f"y[{index}] = 1" for index in order)]


def test_a_reference_that_only_looks_right_is_named_in_the_error():
    given, mutator = kernel(store(0, 1)), Mutator()
    mutator.remove(store(0, 1), given.body)
    with pytest.raises(MutationError, match=r"cannot remove `y\[0\] = 1`: it is not in its scope, though an equal"):
        mutator.apply()
