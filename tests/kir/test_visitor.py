import pytest
from kernel_building import K, N, kernel, lines, loop, op, store

from magi_fuzz.kir import IfThenElse, ReadOnlyVisitor, Visitor


@pytest.mark.parametrize("base", [Visitor, ReadOnlyVisitor])
def test_the_stacks_say_where_each_statement_is(base):
    inner = loop(2, store(2, 0), var=K)
    branch = IfThenElse(op("lt", N, 1), [store(1, 0)], [inner])
    outer, seen = loop(2, branch), []

    class Notes(base):
        def visit_store(self, statement):
            seen.append((statement.index.value, [*self.loops], [*self.owners], list(map(list, self.scopes))))

    Notes().walk(kernel(store(0, 0), outer, store(3, 0)))
    assert seen == [
        (0, [], [], []),
        (1, [outer], [outer, branch], [outer.body, branch.then_body]),
        (2, [outer, inner], [outer, branch, inner], [outer.body, branch.else_body, inner.body]),
        (3, [], [], []),
    ]


def test_the_walk_is_over_each_scope_as_it_stood():
    class Doubles(Visitor):
        def visit_store(self, statement):
            self.scope.insert(0, store(statement.index, 9))

    Doubles().walk(given := kernel(loop(2, store(0, 1), store(1, 1))))
    assert lines(given)[1:] == ["    y[1] = 9", "    y[0] = 9", "    y[0] = 1", "    y[1] = 1"]


def test_a_read_only_visitor_cannot_edit():
    class Edits(ReadOnlyVisitor):
        def visit_store(self, statement):
            self.loops[-1].body.clear()

    with pytest.raises(TypeError, match="Edits is a read-only visitor"):
        Edits().walk(given := kernel(loop(2, store(0, 1))))
    assert given == kernel(loop(2, store(0, 1)))
