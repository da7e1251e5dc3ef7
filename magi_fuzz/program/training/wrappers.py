"""Steps that run a block under something else, such as a checkpoint or `vmap`. It does not import torch.

Such a step's arguments are its blocks and then its operands. It has one result, and its blocks write to nothing.
"""

from __future__ import annotations

from dataclasses import dataclass

CHECKPOINT, AUTOCAST, NO_GRAD = "torch.utils.checkpoint.checkpoint", "torch.autocast", "torch.no_grad"
FUNCTION = "torch.autograd.Function"


@dataclass(frozen=True)
class Wrapper:
    # In terms of its first block `f`, its operands by position, and its keywords.
    source: str
    operands: int = 1
    # How many parameters each of its blocks has.
    blocks: tuple[int, ...] = (1,)
    # Whether `source` opens a `with` statement, whose body is the block.
    is_context: bool = False


WRAPPERS = {
    CHECKPOINT: Wrapper(CHECKPOINT + "({f}, {0}, use_reentrant=False)"),
    AUTOCAST: Wrapper("torch.autocast({keywords})", 0, (0,), is_context=True),
    NO_GRAD: Wrapper("torch.no_grad()", 0, (0,), is_context=True),
    # The second block is given what was saved and a gradient, or with `jvp=True` a tangent.
    FUNCTION: Wrapper("{f}.apply({0})", blocks=(1, 2)),
    "torch.func.vmap": Wrapper("torch.func.vmap({f}, {keywords})({0})"),
    "torch.func.jvp": Wrapper("torch.func.jvp({f}, ({0},), ({1},))[1]", 2),
    "torch.func.vjp": Wrapper("torch.func.vjp({f}, {0})[1]({1})[0]", 2),
    **{f"torch.func.{name}": Wrapper(f"torch.func.{name}({{f}})({{0}})") for name in ("grad", "jacrev", "jacfwd")},
}
