import pytest
from kernel_building import A, J, N, X, Y, launch, load, loop, op, store

from magi_fuzz.kir import Assign, Cast, Const, IfThenElse, KernelFault, Lanes, Let, Load, ProgramId, Reduce, run


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (launch(store(Lanes(), Load(X, op("add", Lanes(), 2), op("lt", Lanes(), N), Const(-1)))), [7, 8, -1, -1]),
        (launch(store(Lanes(), 3, op("gt", Lanes(), N))), [0, 0, 0, 3]),
        (launch(Let(A, N), loop(4, Assign(A, op("add", A, load(X, J)))), store(0, A)), [28, 0, 0, 0]),
        (launch(loop(N, store(99, 1)), n=-1), [0, 0, 0, 0]),
        (launch(loop(-1, store(J, J), start=3, step=-2)), [0, 1, 0, 3]),
        (launch(store(0, 2), loop(load(Y, 0), store(0, 4), store(op("add", J, 1), 1))), [4, 1, 1, 0]),
        (launch(IfThenElse(op("eq", ProgramId(0), 1), [store(0, 1)], [store(1, 2)]), grid=(2,)), [1, 2, 0, 0]),
        (launch(store(0, op("div", -7, N)), store(1, op("rem", -7, N))), [-3, -1, 0, 0]),
        (launch(store(0, op("add", 2**31 - 1, N)), store(1, Reduce("max", Lanes()))), [1 - 2**31, 3, 0, 0]),
    ],
)
def test_what_a_kernel_means(given, expected):
    assert run(given, strict=True)["y"].tolist() == expected + [0] * 4


@pytest.mark.parametrize(
    ("given", "cause", "only_if_strict"),
    [
        (launch(store(8, 1)), "bounds", False),
        (launch(store(0, load(X, -1))), "bounds", False),
        (launch(store(0, op("rem", 1, N)), n=0), "division", False),
        (launch(store(0, op("div", -(2**31), N)), n=-1), "division", False),
        (launch(store(op("div", Lanes(), 2), 1)), "race", False),
        (launch(store(0, 1), grid=(2,)), "race", False),
        (launch(loop(2**31 - 1, start=2**31 - 2, step=2)), "overflow", False),
        (launch(loop(10**6)), "endless", False),
        (launch(store(ProgramId(0), load(Y, 0)), grid=(2,)), "race", True),
        (launch(store(0, Cast(Const(0.1, "float32"), "int32"))), "inexact", True),
    ],
)
def test_what_a_gpu_leaves_undefined_is_refused(given, cause, only_if_strict):
    if only_if_strict:
        run(given)
    with pytest.raises(KernelFault) as caught:
        run(given, strict=only_if_strict)
    assert caught.value.cause == cause
