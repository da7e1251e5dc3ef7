import pytest
import torch

from magi_fuzz.errors import UsageError
from magi_fuzz.program.ops import is_in_place, resolve, trust, writes
from magi_fuzz.program.steps import Ref, Step


def test_every_spelling_resolves():
    x = torch.tensor([-1.0, 2.0])
    for op in ("torch.relu", "Tensor.relu", "F.relu", "torch.ops.aten.relu.default"):
        assert resolve(op)(x).tolist() == [0.0, 2.0]


@pytest.mark.parametrize(
    "op",
    [
        "torch.save",
        "torch.load",
        "torch.from_file",
        "torch.ops.aten.from_file.default",
        "torch.ops.aten.save.default",
        "torch.ops.aten.add.__class__",
        "torch.compile",
        "torch.hub.load",
        "Tensor.apply_",
        "Tensor.numpy",
        "operator.attrgetter",
        "F.handle_torch_function",
        "torch.ops.debugprims.load_tensor.default",
        "torch.ops.c10d.barrier",
        "torch.ops.load_library",
    ],
)
def test_only_tensor_operations_resolve(op):
    with pytest.raises(UsageError, match="not a tensor operation"):
        resolve(op)


def test_an_overload_writes_what_its_schema_says_whatever_its_name():
    library = torch.library.Library("schemas", "FRAGMENT")
    library.define("pure_(Tensor x) -> Tensor")
    library.define("into(Tensor x, Tensor(a!) y) -> Tensor(a!)")
    library.define("counted(Tensor x, *, Tensor(a!) count) -> Tensor")
    trust(f"schemas::{name}" for name in ("pure_", "into", "counted"))
    x, y = Ref("x"), Ref("y")
    for step, written, in_place in [
        (Step("torch.ops.schemas.pure_.default", (x,)), [], False),
        (Step("torch.ops.schemas.into.default", (x, y)), ["y"], True),
        (Step("torch.ops.schemas.counted.default", (x,), {"count": y}), ["y"], False),
        (Step("torch.ops.aten.__and__.Tensor", (x, y)), [], False),
        (Step("torch.ops.aten.neg.out", (x,), {"out": y}), ["y"], True),
        (Step("Tensor.add_", (x, y)), ["x"], True),
    ]:
        assert (writes(step), is_in_place(step)) == (written, in_place), step.op
