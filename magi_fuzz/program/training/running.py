"""Runs a wrapper's step, so that it means just what its printed source does."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
import torch.utils.checkpoint

from magi_fuzz.program.training.wrappers import AUTOCAST, CHECKPOINT, FUNCTION, NO_GRAD

Function = Callable[..., Any]


def _apply(function: Function, rule: Function, x: torch.Tensor, jvp: bool = False, saves_output: bool = False) -> Any:
    def setup_context(ctx: Any, inputs: Any, output: torch.Tensor) -> None:
        (ctx.save_for_forward if jvp else ctx.save_for_backward)(output if saves_output else inputs[0])

    methods: dict[str, Function] = {"forward": lambda x: function(x), "setup_context": setup_context}
    methods["jvp" if jvp else "backward"] = lambda ctx, given: rule(*ctx.saved_tensors, given)
    made: Any = type("Function", (torch.autograd.Function,), {name: staticmethod(f) for name, f in methods.items()})
    return made.apply(x)


WRAPPED: dict[str, Function] = {
    CHECKPOINT: lambda f, x: torch.utils.checkpoint.checkpoint(f, x, use_reentrant=False),
    AUTOCAST: lambda f, **keywords: torch.autocast(**keywords)(f)(),
    NO_GRAD: lambda f: torch.no_grad()(lambda: f())(),
    FUNCTION: _apply,
    "torch.func.vmap": lambda f, x, **keywords: torch.func.vmap(f, **keywords)(x),
    "torch.func.jvp": lambda f, x, tangent: torch.func.jvp(f, (x,), (tangent,))[1],
    "torch.func.vjp": lambda f, x, cotangent: torch.func.vjp(f, x)[1](cotangent)[0],
    "torch.func.grad": lambda f, x: torch.func.grad(f)(x),
    "torch.func.jacrev": lambda f, x: torch.func.jacrev(f)(x),
    "torch.func.jacfwd": lambda f, x: torch.func.jacfwd(f)(x),
}
