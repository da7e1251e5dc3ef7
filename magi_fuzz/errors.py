"""Errors that are not findings."""

import traceback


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
