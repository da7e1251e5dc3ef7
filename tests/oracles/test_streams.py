"""Each side stands for a compiler with random numbers of its own."""

import pytest
import torch

from magi_fuzz.oracles.observation import observe
from magi_fuzz.oracles.streams import stream_fault


def side(function, offset=0):
    def run(seed, prepare):
        inputs = [torch.linspace(1, 3, 256).view(8, 32).detach().requires_grad_()]
        prepare(inputs)
        torch.manual_seed(seed + offset)
        seen = observe(function, inputs)
        return seen.inputs, seen.outputs, seen.gradients

    return run


def dropout(x):
    return torch.nn.functional.dropout(x, 0.5)


def two_masks(x):
    other = dropout(x)
    return dropout(x).detach() + other - other.detach()


def twice(x):
    return torch.rand_like(x), torch.rand_like(x)


def few_bits(x):
    return torch.rand(x.shape, dtype=torch.bfloat16)


FAULTS = {
    "different draws": (dropout, two_masks),
    "the same in output 0": (twice, lambda x: (draw := torch.rand_like(x), draw.clone())),
    "outside [0, 1)": (few_bits, lambda x: torch.rand_like(x).bfloat16()),
    "outside [0, 10)": (lambda x: torch.randint(10, x.shape), lambda x: torch.randint(11, x.shape)),
    "under another seed": (torch.rand_like, lambda x: torch.rand(x.shape, generator=torch.Generator())),
    "rows that repeat": (torch.rand_like, lambda x: torch.rand(32).repeat(8, 1)),
    "greatest value|mean value": (dropout, lambda x: dropout(x) / 2),
}


@pytest.mark.parametrize("words", FAULTS)
def test_a_planted_fault_is_named(words):
    sound, faulty = FAULTS[words]
    *_, title = stream_fault(side(sound), side(faulty, 1000))
    assert any(each in title for each in words.split("|")), title


SOUND = [
    *(sound for sound, _ in FAULTS.values()),
    lambda x: dropout(x).relu().square(),
    lambda x: (dropout(x) - 2).abs(),
    lambda x: dropout(x).round().detach() + x - x.detach(),
    lambda x: dropout(x.bfloat16()).softmax(1),
    lambda x: x * (torch.rand(()) < 0.5),
    lambda x: torch.empty_like(x).cauchy_(),
    lambda x: torch.rand_like(x).add_(5),
]


@pytest.mark.parametrize("number", range(len(SOUND)))
def test_another_stream_is_no_fault(number):
    assert [stream_fault(side(SOUND[number]), side(SOUND[number], 100 * k)) for k in range(1, 6)] == [None] * 5
