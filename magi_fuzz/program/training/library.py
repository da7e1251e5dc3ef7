"""Custom ops that write, for testing what a compiler does around them. A printed program defines those that it calls.

Saved cases name these, so none ever changes. It does not import torch.
"""

from __future__ import annotations

NAMESPACE = "fuzzed"
PREFIX = f"torch.ops.{NAMESPACE}."

# name: its source
LIBRARY = {
    "add_into": """
@torch.library.custom_op("fuzzed::add_into", mutates_args=["out"])
def add_into(out: torch.Tensor, x: torch.Tensor) -> None:
    out.add_(x)
""",
    "double_both": """
@torch.library.custom_op("fuzzed::double_both", mutates_args=["first", "second"])
def double_both(first: torch.Tensor, second: torch.Tensor) -> None:
    first.mul_(2)
    second.mul_(2)
""",
    "increment_all": """
@torch.library.custom_op("fuzzed::increment_all", mutates_args=["tensors"])
def increment_all(tensors: list[torch.Tensor]) -> None:
    for tensor in tensors:
        tensor.add_(1)
""",
    "take_and_clear": """
@torch.library.custom_op("fuzzed::take_and_clear", mutates_args=["x"])
def take_and_clear(x: torch.Tensor) -> torch.Tensor:
    taken = x.new_empty(x.shape).copy_(x)
    x.zero_()
    return taken


take_and_clear.register_fake(lambda x: x.new_empty(x.shape))
""",
}
