"""The three ways to fail: the emulator cannot run here, cannot run this program, or ran it and caught a fault."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata


class EmulationUnavailable(Exception):
    """The installed torch and Triton do not fit the emulator."""


class EmulationLimit(Exception):
    """The emulator cannot run this program. That says nothing about the compiler."""


class KernelFault(RuntimeError):
    """A kernel did something that is wrong on a GPU too."""


@contextmanager
def misfits_explained() -> Iterator[None]:
    """Turn any failure into an `EmulationUnavailable` that names both versions."""
    try:
        yield
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "triton":
            reason = "Triton is missing; install magi-fuzz[triton]"
        else:
            first_line = str(error).strip().partition("\n")[0]
            reason = f"{type(error).__name__}: {first_line}"
        raise EmulationUnavailable(
            f"GPU emulation does not fit torch {_version('torch')} with Triton {_version('triton')}: {reason}"
        ) from error


def replace(owner: object, name: str, value: object) -> None:
    """Patches a private attribute, and fails loudly where a release has moved it."""
    # A bare setattr would add an attribute that nothing reads.
    if not hasattr(owner, name):
        raise AttributeError(f"the private API {getattr(owner, '__name__', owner)}.{name} has moved")
    setattr(owner, name, value)


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "(none)"
