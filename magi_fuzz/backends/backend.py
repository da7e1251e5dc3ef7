"""What a backend can do. This is plain data, which the parent process reads without importing torch."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

DYNAMO, AOT_AUTOGRAD, INDUCTOR = "Dynamo", "AOTAutograd", "Inductor"


@dataclass(frozen=True)
class Toolchain:
    """A backend that has been loaded for one device."""

    # A `torch.compile` backend.
    compiler: Callable[..., Any] | None = None
    # Given a kernel's Launch, it gives the buffers afterwards.
    launcher: Callable[..., Any] | None = None
    # Errors that mean that the backend cannot run a program, and not that it is wrong.
    limits: tuple[type[Exception], ...] = ()
    # Raises Unavailable. It is too slow for every worker, and so runs once, before a campaign.
    self_check: Callable[[], None] = lambda: None


@dataclass(frozen=True)
class Backend:
    name: str = ""
    # Given a device. It may import torch, and raises Unavailable if it cannot run on this machine.
    load: Callable[[str], Toolchain] | None = None
    # What it compiles: "graphs", "kernels", both, or nothing, which leaves the pass lane alone.
    compiles: tuple[str, ...] = ("graphs",)
    # Seconds added to the timeout, since a first compile also builds headers and probes the machine.
    allowance: float = 0.0
    # Roughly how many pass-lane cases take as long as one compile.
    cost: int = 50
    # The last layer of torch.compile that it uses, if its faults can be bisected.
    layer: str = ""
    # Backends on which a failure is tried again. It is saved with the last that shows it.
    cheaper: tuple[str, ...] = ()
    # Options of the generator under which it has something to do.
    generator_options: Mapping[str, Any] = field(default_factory=dict)
    # False if it is certain never to call Inductor's hooks.
    may_use_inductor: bool = True
    # Whether it is Inductor as users have it, with graph caches, and C++ on the host.
    is_stock_inductor: bool = False
    is_host_only: bool = False
    # It works wherever torch does.
    is_portable: bool = False
    # The GPU backend that it stands in for. An emulator patches its process for good.
    emulates: str = ""
    # On a GPU, the backend that takes what this one does not compile.
    beneath: str = ""
    # With `{}` for what `--backend` names, a script's code for the compiler, if that needs nothing of magi-fuzz.
    plain_code: str = ""
    # It was named as `module:attr`. A failure that one of `cheaper` shows too is then torch's, and not the user's.
    is_users: bool = False

    def builds_cpp(self, device: str) -> bool:
        return self.is_stock_inductor and device == "cpu"

    def script(self, named: str, device: str) -> str:
        return self.plain_code.format(named) or f"load_toolchain({named}, {device!r}).compiler"


class PartKind(StrEnum):
    """The values are part of the corpus format."""

    PATTERN = "pattern"
    PASS = "pass"
    SETTING = "setting"
    DECOMPOSITION = "decomposition of"
    LOWERING = "lowering of"
    OTHER = ""


@dataclass(frozen=True)
class Part:
    """Something in torch.compile that can be turned off, such as the pass remove_noop_ops."""

    kind: PartKind
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.name}".strip()
