import torch


@torch.library.custom_op("frozen::triple", mutates_args=[])
def triple(x: torch.Tensor) -> torch.Tensor:
    return x * 3


triple.register_fake(torch.empty_like)


def program(x):
    return -triple(x)


def example_inputs():
    return (torch.tensor([1.0, 2.0]),)
