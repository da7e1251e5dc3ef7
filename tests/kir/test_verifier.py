import pytest
from kernel_building import A, J, N, X, kernel, loop, op, store

from magi_fuzz.kir import Assign, Const, IfThenElse, InvalidKernel, Lanes, Let, Load, Reduce, Var, verify

TWICE = store(0, 1)


@pytest.mark.parametrize(
    ("body", "rule", "words"),
    [
        ([store(0, A), Let(A, N)], "scope", "a is used before it is declared, in `y[0] = a`"),
        ([Let(A, A)], "scope", "before it is declared"),
        ([IfThenElse(op("lt", N, 1), [Let(A, N)]), store(0, A)], "scope", "a is used outside its scope"),
        ([loop(2), store(0, J)], "scope", "j is used outside its scope"),
        ([Let(A, N), Let(A, N)], "scope", "declared twice"),
        ([loop(2, Assign(J, N))], "scope", "cannot be assigned"),
        ([Let(A, N), loop(2, Assign(A, Lanes()))], "type", "is given a value of type int32 block"),
        ([store(0, op("add", N, Const(1.0, "float32")))], "type", "a right operand is float32"),
        ([store(0, Lanes())], "type", "a stored value is a block"),
        ([store(0, 2**31)], "type", "not a finite number of type int32"),
        ([store(0, Reduce("sum", N))], "type", "only a block"),
        ([store(0, Load(X, N, op("lt", N, 1)))], "type", "both a mask and a value"),
        ([IfThenElse(op("lt", Lanes(), 1))], "type", "a branch's condition is a block"),
        ([loop(2, step=0)], "type", "other than 0"),
        ([TWICE, TWICE], "form", "stands in two places"),
        ([Let(Var("import os"), N)], "form", "cannot be a name"),
        ([None], "form", "None is not a statement"),
    ],
)
def test_a_broken_rule_is_named(body, rule, words):
    with pytest.raises(InvalidKernel) as caught:
        verify(kernel(*body))
    assert caught.value.rule == rule
    assert words in str(caught.value)
