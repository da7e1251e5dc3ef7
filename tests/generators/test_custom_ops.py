import torch

from magi_fuzz.generators.choices import SeededChoices
from magi_fuzz.generators.programs import Options, generate
from magi_fuzz.program import ops
from magi_fuzz.targets.loading import overloads


@torch.library.custom_op("packets::triple", mutates_args=())
def triple(x: torch.Tensor) -> torch.Tensor:
    return x * 3


@torch.library.custom_op("packets::double_", mutates_args=("out",))
def double_(x: torch.Tensor, out: torch.Tensor) -> None:
    out.copy_(x * 2)


def test_they_are_called_as_packet_and_as_overload_and_their_writes_are_known_in_both():
    given = (*overloads(triple), *overloads(double_))
    ops.trust(op._schema.name for op in given)
    options = Options(dtypes=("float32",), gradients=False, custom_ops=given)
    steps = [step for seed in range(30) for step in generate(SeededChoices(seed), options).steps if step.is_custom]
    assert {ops.resolve(step.op) for step in steps} == {*given, *(op.overloadpacket for op in given)}
    assert all(bool(ops.writes(step)) == (step.name == "double_") for step in steps)
