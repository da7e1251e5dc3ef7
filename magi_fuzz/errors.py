"""The errors that magi-fuzz raises."""

import errno
import os
import tempfile
import traceback
from typing import Any


class UsageError(Exception):
    """Something the user can fix: a flag, a file, a pass that does not load, a missing device."""


class InternalError(Exception):
    """A fault in magi-fuzz itself, which must never be reported as the user's."""

    # The Case that was being worked on, if that is known.
    case: Any = None

    @classmethod
    def from_error(cls, error: BaseException) -> "InternalError":
        return cls("".join(traceback.format_exception(error)))


class Unavailable(UsageError):
    """A device or backend that this machine lacks. `run` stops on it; `replay` skips the case."""


class DeviceBusy(UsageError):
    """A GPU that is there, and has no room for one more process."""


class DevicePoisoned(BaseException):
    """A GPU error after which nothing in this process can use the device. It ends the worker."""


class FaultFound(AssertionError):
    """`program` is the Program, or the kernel's Launch, that shows a fault of this `kind`."""

    def __init__(self, message: str, kind: str = "", blame: str = "", program: Any = None) -> None:
        super().__init__(message)
        self.kind, self.blame, self.program = kind, blame, program


class NothingTested(AssertionError):
    """The pass never changed a graph, or no result could be judged."""


def full_disk(error: BaseException) -> UsageError | None:
    """By its words, since a C++ compiler's complaint is only text."""
    for words in map(os.strerror, (errno.ENOSPC, errno.EDQUOT)):
        if words in str(error):
            where = getattr(error, "filename", None) or tempfile.tempdir or "the temporary folder"
            return UsageError(f"the disk is full: {words}, in {where}. Free some space, or point TMPDIR elsewhere")
    return None


def classified(error: BaseException) -> UsageError | InternalError:
    """For an error that nothing expected."""
    if isinstance(error, UsageError | InternalError):
        return error
    return full_disk(error) or InternalError.from_error(error)
