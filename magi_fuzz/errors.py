"""The errors that magi-fuzz raises."""

import traceback
from typing import Any


class UsageError(Exception):
    """Something the user can fix: a flag, a file, a pass that does not load, a missing device."""


class InternalError(Exception):
    """A fault in magi-fuzz itself, which must never be reported as the user's."""

    @classmethod
    def from_error(cls, error: BaseException) -> "InternalError":
        return cls("".join(traceback.format_exception(error)))


class Unavailable(UsageError):
    """A device or backend that this machine lacks. `run` stops on it; `replay` skips the case."""


class DevicePoisoned(BaseException):
    """A GPU error after which nothing in this process can use the device. It ends the worker."""


class FaultFound(AssertionError):
    """`program` is the Program, or the kernel's Launch, that shows a fault of this `kind`."""

    def __init__(self, message: str, kind: str = "", blame: str = "", program: Any = None) -> None:
        super().__init__(message)
        self.kind, self.blame, self.program = kind, blame, program


class NothingTested(AssertionError):
    """The pass never changed a graph."""
