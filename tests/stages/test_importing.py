import json
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from magi_fuzz import UsageError, import_program
from magi_fuzz.domains.tensor_programs import codec
from magi_fuzz.program.checked import check_defined
from magi_fuzz.program.defined import UndefinedBehaviour
from magi_fuzz.program.inputs import Fill
from magi_fuzz.program.tensors import duplicate, storage_key

X = torch.tensor([[1.0, -2.0, 3.0], [0.5, 4.0, -1.0]])


@torch.library.custom_op("test_importing::negate", mutates_args=["out"])
def negate(out: torch.Tensor, x: torch.Tensor) -> None:
    out.copy_(-x)


def writes(x):
    y = x * 2
    y += 1
    y[0] = 5
    F.relu(y[1], inplace=True)
    return torch.add(y, 1, out=x).sin_()


def through_a_custom_op(x):
    out = torch.empty_like(x)
    negate(out, x)
    return out


def control_flow(x):
    count, y = torch.while_loop(
        lambda i, y: i < 2, lambda i, y: (i + 1, y * x), (torch.zeros((), dtype=torch.int64), x + 1)
    )
    return torch.cond(count > 1, lambda: y.sin(), lambda: x.cos())


FUNCTIONS = {
    "ops with no rule": lambda x: torch.linalg.vector_norm(torch.einsum("ij,kj->ik", x, x).cummax(0).values.mT, dim=0),
    "numbers": lambda x: x.T.to("cpu", torch.float64) * (x.sum().long().item() + 1) + torch.ones(2, device=x.device),
    "writes": writes,
    "a custom op": through_a_custom_op,
    "control flow": control_flow,
    "a module": nn.Sequential(nn.Linear(3, 4), nn.LayerNorm(4), nn.Dropout(), nn.ReLU(inplace=True)).eval(),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_an_imported_program_computes_the_same_once_saved_and_printed(name):
    imported = import_program(FUNCTIONS[name], X.clone())
    program = codec.decode(json.loads(json.dumps(codec.encode(imported))))
    assert torch.equal(program.function()(*program.example_inputs()), FUNCTIONS[name](X.clone()))


def test_symbolic_sizes_stay_symbolic():
    program = import_program(lambda x: x.reshape(x.size(0) * x.size(1)), X, dynamic=True)
    assert program.dynamic
    assert program.function()(torch.ones(4, 5)).shape == (20,)


def test_layouts_sharing_and_gradients_are_kept_and_huge_values_are_not():
    base, huge = torch.arange(8.0), torch.rand(300, 300, requires_grad=True)
    given = duplicate([base[1::2], base[:4], huge])
    program = import_program(lambda x, y, z: x + y + z.sum(), *given)
    x, y, z = program.example_inputs()
    assert (x.tolist(), x.stride(), storage_key(x)) == ([1, 3, 5, 7], (2,), storage_key(y))
    assert z.requires_grad and 0 <= z.min() < z.max() <= 1
    assert isinstance(program.tensor_inputs[2].data, Fill)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: x + torch.rand(3), "random numbers"),
        (lambda x: x + 1 if x.sum() > 0 else x, "branching"),
        (lambda x: x * 1j, "passes 1j"),
        (lambda x: torch.empty_like(x) + 1, "uninitialised memory"),
    ],
)
def test_what_a_program_cannot_hold_is_refused_with_the_reason(function, reason):
    with pytest.raises(UsageError, match=reason):
        import_program(function, X)


def test_dropping_the_write_to_an_empty_tensor_makes_a_program_undefined():
    program = import_program(through_a_custom_op, X)
    with pytest.raises(UndefinedBehaviour, match="uninitialised"):
        check_defined(replace(program, steps=program.steps[:1]))
