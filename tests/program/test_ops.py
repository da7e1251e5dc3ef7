import pytest
import torch

from magi_fuzz.errors import UsageError
from magi_fuzz.program.ops import resolve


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
