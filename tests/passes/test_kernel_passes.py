import pytest
from kernel_building import A, B, J, K, N, X, Y, kernel, launches, lines, load, loop, op, store

from magi_fuzz.kir import Assign, IfThenElse, Let, verify
from magi_fuzz.passes import KERNEL_PASSES, DeadStoreRemove, LoopHoist, LoopUnroll, LoopUnswitch
from magi_fuzz.trial.verdict import Case, Outcome, TargetName

SMALL = op("lt", N, 1)


@pytest.mark.parametrize(
    ("rewrite", "body", "expected"),
    [
        (LoopUnroll, [loop(2, Let(A, J), store(J, A))], "let a_1 = 0|y[0] = a_1|let a_2 = 1|y[1] = a_2"),
        (LoopUnroll, [loop(0, store(J, 1))], "pass"),
        (
            LoopUnroll,
            [loop(5, store(J, 1))],
            "for j_1 in range(0, 4, 2):|    y[j_1] = 1|    y[j_1 + 1] = 1|for j in range(4, 5):|    y[j] = 1",
        ),
        (
            LoopHoist,
            [loop(N, loop(2, Let(A, op("mul", N, 2)), Let(B, op("add", A, J)), store(K, B), var=K))],
            "let a = n * 2|for j in range(0, n):|    let b = a + j|    for k in range(0, 2):|        y[k] = b",
        ),
        (LoopHoist, [loop(2, Let(A, load(X, 0)), store(J, A))], "let a = x[0]|for j in range(0, 2):|    y[j] = a"),
        (
            LoopUnswitch,
            [loop(N, IfThenElse(SMALL, [store(J, 1)]))],
            "if n < 1:|    for j_1 in range(0, n):|        y[j_1] = 1|else:|    for j_2 in range(0, n):|        pass",
        ),
        (DeadStoreRemove, [store(N, 1, SMALL), store(0, 2), store(N, 3)], "y[0] = 2|y[n] = 3"),
        (DeadStoreRemove, [Let(A, N), loop(N, IfThenElse(SMALL, [Assign(A, op("add", A, 1))]))], "pass"),
        (DeadStoreRemove, [IfThenElse(SMALL, [loop(0, store(0, 1))], [store(0, 2)])], "if ~(n < 1):|    y[0] = 2"),
    ],
)
def test_a_rule(rewrite, body, expected):
    rewrite()(given := kernel(*body))
    verify(given)
    assert lines(given) == expected.split("|")


@pytest.mark.parametrize(
    ("rewrite", "body"),
    [
        (LoopHoist, [loop(2, Let(A, load(Y, 0)), store(J, A))]),
        (LoopHoist, [loop(N, Let(A, load(X, 0)), store(J, A))]),
        (LoopHoist, [loop(N, Let(A, op("div", 4, N)), store(J, A))]),
        (LoopHoist, [loop(2, Let(A, N), Assign(A, op("add", A, J)), store(J, A))]),
        (LoopHoist, [loop(2, IfThenElse(SMALL, [Let(A, load(X, N)), store(J, A)]))]),
        (LoopUnswitch, [loop(2, IfThenElse(op("lt", J, 1), [store(J, 1)]))]),
        (LoopUnswitch, [loop(2, IfThenElse(op("lt", load(Y, 0), 1), [store(J, 1)]))]),
        (LoopUnswitch, [loop(N, IfThenElse(op("lt", load(X, 9), 1), [store(J, 1)]))]),
        (DeadStoreRemove, [store(0, 1), store(0, load(Y, N))]),
        (DeadStoreRemove, [store(0, 1), store(0, 2, SMALL)]),
        (DeadStoreRemove, [store(0, 1), loop(N, store(0, 2))]),
        (DeadStoreRemove, [Let(A, N), store(A, 1), Assign(A, op("add", A, 1)), store(A, 2)]),
    ],
)
def test_a_refusal(rewrite, body):
    before = str(given := kernel(*body))
    rewrite()(given)
    assert str(given) == before


@pytest.mark.parametrize("passes", [*((name,) for name in KERNEL_PASSES), tuple(KERNEL_PASSES)[::-1]], ids=",".join)
def test_generated_kernels_keep_their_meaning(judge, passes):
    cases = [Case(given, TargetName(passes, "kernel")) for given in launches(250, "sound")]
    outcomes = [judge.direct(case, check_stability=number % 10 == 0).outcome for number, case in enumerate(cases)]
    assert set(outcomes) <= {Outcome.PASSED, Outcome.IDLE}
    assert outcomes.count(Outcome.PASSED) >= 15
