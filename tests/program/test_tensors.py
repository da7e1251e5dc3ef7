import torch

from magi_fuzz.program.inputs import Shared, TensorInput
from magi_fuzz.program.tensors import duplicate, fill, materialise

OVERLAPPING = {
    "x": TensorInput("int64", (2, 2), (0, 1, 2, 3, 4, 5), strides=(1, 2), offset=1),
    "y": TensorInput("int64", (2,), Shared("x"), offset=4),
}


def test_the_fill_formula_never_changes():
    assert fill(6, 7, -4, 4, 1).tolist() == [-3, 2, -2, 2, 3, -1]
    assert fill(70001, 1048575, -3000, 3000, 1000)[-3:].tolist() == [-2.639, -1.974, 0.351]


def test_inputs_keep_their_strides_offsets_and_sharing():
    x, y = materialise(OVERLAPPING)
    assert (x.tolist(), x.stride(), y.tolist()) == ([[1, 3], [2, 4]], (1, 2), [4, 5])
    y.zero_()
    assert x[1, 1] == 0
    assert materialise(OVERLAPPING)[0][1, 1] == 4


def test_duplicates_share_with_each_other_and_not_with_the_originals():
    originals = materialise(OVERLAPPING)
    x, y = duplicate(originals)
    y.zero_()
    assert x.tolist() == [[1, 3], [2, 0]]
    assert torch.equal(originals[1], torch.tensor([4, 5]))
