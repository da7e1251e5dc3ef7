"""For each planted pass, its kind of fault and a case that shows it."""

import torch
from building import at_sizes, parse

from magi_fuzz.trial.verdict import Case, TargetName

NEGATION = parse("return -x", x=[1.0, 2.0])
BRANCHING = parse("return torch.cond(p, lambda: -x, lambda: x + 1)", p=torch.tensor(True), x=[1.0, 2.0])
_DIFFERENTIABLE = torch.tensor([1.0, -2.0], requires_grad=True)


def planted(name, stage="dynamo"):
    return TargetName((f"tests/support/planted.py:{name}",), stage)


def _fault(name, kind, program=NEGATION, stage="dynamo"):
    return name, (kind, Case(program, planted(name, stage)))


FAULTS = dict(
    [
        _fault("value", "value"),
        _fault("dtype", "dtype"),
        _fault("shape", "shape"),
        _fault("python_type", "type"),
        _fault("stride", "stride", parse("return -x.t()", x=[[1.0, 2.0], [3.0, 4.0]])),
        _fault("alias", "alias", parse("return x.clone()", x=[1.0])),
        _fault("mutation", "mutation"),
        _fault("no_gradient", "gradient", parse("return -x", x=_DIFFERENTIABLE)),
        _fault("wrong_gradient", "gradient", parse("return -x", x=_DIFFERENTIABLE)),
        _fault("wrong_backward", "gradient", parse("return x.relu()", x=_DIFFERENTIABLE), "aten"),
        _fault("signed_zero", "signed-zero", parse("return -x", x=[0.0])),
        _fault("wraps_indices", "missing-error", parse("return x.index_select(0, i)", x=[1.0, 2.0], i=[2])),
        _fault("out_of_order", "invalid-graph"),
        _fault("drops_output", "invalid-graph", parse("return -x, x + 1", x=[1.0])),
        _fault("drops_assertion", "invalid-graph", parse("torch._assert_async(x > 0, 'no'); return -x", x=[1.0])),
        _fault("stale_meta", "stale-meta"),
        _fault("raises", "crash"),
        _fault("graph_raises", "crash"),
        _fault("spins", "hang"),
        _fault("unstable", "unstable"),
        _fault("not_idempotent", "unstable"),
        _fault("bakes_in_sizes", "guard", at_sizes("return x / x.size(0)", 2, 3)),
        _fault("nested_value", "value", BRANCHING),
        _fault("nested_stale_meta", "stale-meta", BRANCHING),
        _fault("nested_out_of_order", "invalid-graph", BRANCHING),
        _fault("nested_unstable", "unstable", BRANCHING),
    ]
)
