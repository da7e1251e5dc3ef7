"""When two shrunk faults of the compiler are one cause."""

import pytest
from building import parse

from magi_fuzz.backends.backend import Part, PartKind
from magi_fuzz.oracles.difference import Difference
from magi_fuzz.program.inputs import Shared, TensorInput
from magi_fuzz.reduce.identity import signature
from magi_fuzz.trial.verdict import Case, Failure, Origin, Phase, Suspect, TargetName

LOWERING, PASS, OTHER_PASS = Part(PartKind.LOWERING, "cat"), Part(PartKind.PASS, "a"), Part(PartKind.PASS, "b")
SPLIT = "return torch.cat([x[:1], x[1:]])"


def fault(source, kind, part=None, shared=False, backend="inductor"):
    y = TensorInput("float32", (1,), Shared("x")) if shared else [1.0]
    difference = Difference(kind, "", cause="RuntimeError" if kind == "crash" else "")
    failure = Failure(difference, "compiler", Phase.COMPILER, origin=Origin("Inductor", part))
    return Suspect(Case(parse(source, x=[1.0, 2.0], y=y), TargetName(), backend), failure)


SAME = [
    (fault("x.add_(1); return y.cos()", "value", shared=True), fault("y.zero_(); return x[:1]", "crash", PASS, True)),
    (fault(SPLIT, "alias", PASS), fault("a = torch.cat([x[:1], x[1:]]); x.add_(1); return a", "value")),
    (fault(SPLIT, "alias", LOWERING), fault("return torch.cat([x, y]).cos()", "dtype", LOWERING)),
    (fault("return x.lerp(x, x)", "stride"), fault("return F.logsigmoid(x)", "stride")),
    (fault("return x.sin()", "dtype"), fault("return x.sin()", "value")),
    (fault("x.add_(1); return x.cos()", "alias", PASS), fault("y.zero_(); return x.flip(0)", "value", PASS)),
    tuple(fault(f"x.{op}; return x + 1", "stride", backend="aot-eager") for op in ("cumsum_(0)", "lerp_(x, 1)")),
]
APART = [
    (fault("x.add_(1); return y", "value", shared=True), fault("x.add_(1); return y", "value")),
    (fault(SPLIT, "alias", PASS), fault(SPLIT, "alias", OTHER_PASS)),
    (fault(SPLIT, "alias", PASS), fault("return x.sin()", "value", PASS)),
    (fault("return x[:1]", "alias"), fault("x.add_(1); return x[:1]", "value")),
    (fault("return x.sin()", "value"), fault("return x.cos()", "value")),
    (fault("return x.sin()", "value"), fault("return x.sin()", "crash")),
    (fault("return x.sin()", "value"), fault("return x.sin()", "dtype", backend="aot-eager")),
    (fault("return x.sin()", "stride"), fault("return x.sin()", "stride", PASS)),
]


@pytest.mark.parametrize(("first", "second", "is_one"), [(*each, each in SAME) for each in SAME + APART])
def test_a_cause_is_known_in_another_shape(first, second, is_one):
    assert signature(first).matches(signature(second)) == signature(second).matches(signature(first)) == is_one


def test_a_program_that_was_not_shrunk_may_hold_the_writes_by_chance():
    known, met = SAME[0][0], SAME[0][1]
    assert not signature(met, is_shrunk=False).matches(signature(known))
