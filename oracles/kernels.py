"""Oracles over a kernel. Generated kernels compute exactly, so any other number is a fault; a zero's sign is not."""

from __future__ import annotations

import contextlib
from dataclasses import replace

import numpy as np

from magi_fuzz.kir import InvalidKernel, Kernel, KernelFault, Launch, run, verify, with_plain_names
from magi_fuzz.kir.interpreter import Buffers
from magi_fuzz.oracles.difference import Difference

_SHOWN = 12


def text_of(kernel: Kernel) -> str:
    """Also of a kernel so broken that it cannot be laid out."""
    with contextlib.suppress(Exception):
        return str(kernel)
    return repr(kernel)


def form(kernel: Kernel) -> object:
    """Equal for kernels that differ only in their variables' names."""
    with contextlib.suppress(InvalidKernel):
        verify(kernel)
        return with_plain_names(kernel)
    return None


def validity(before: Kernel, after: Kernel) -> Difference | None:
    try:
        verify(after)
    except InvalidKernel as error:
        return Difference("invalid-graph", f"the kernel does not verify: {error}", cause=error.rule)
    if (tuple(after.parameters), after.block) != (before.parameters, before.block):
        return Difference("invalid-graph", "the kernel's parameters or block size changed", cause="inputs")
    return None


def contents(expected: Buffers, actual: Buffers) -> Difference | None:
    for name, wanted in expected.items():
        if len(wrong := np.flatnonzero(wanted != actual[name])):
            first = int(wrong[0])
            start = first // _SHOWN * _SHOWN
            part = name if len(wanted) <= _SHOWN else f"{name}[{start}:{min(start + _SHOWN, len(wanted))}]"
            right, got = (f"{part} = {side[start : start + _SHOWN].tolist()}" for side in (wanted, actual[name]))
            title = f"{name}[{first}] ends as {actual[name][first]}, expected {wanted[first]}"
            return Difference("value", title, right, got)
    return None


def behaviour(expected: Buffers, rewritten: Launch) -> Difference | None:
    try:
        difference = contents(expected, run(rewritten))
    except KernelFault as fault:
        crash = Difference("crash", f"the rewritten kernel {fault}", "no error", str(fault), cause=fault.cause)
        return replace(crash, kind="hang") if fault.cause == "endless" else crash
    # Arithmetic in another order can round where the original did not.
    with contextlib.suppress(KernelFault):
        if difference and not contents(expected, run(rewritten, wide=True)):
            return None
    return difference
