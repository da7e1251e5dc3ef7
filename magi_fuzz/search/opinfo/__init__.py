"""Programs made from the samples with which the installed torch tests its own ops, modules and optimisers."""

from __future__ import annotations

import contextlib
import functools
import inspect
import re
from collections.abc import Collection
from importlib.util import find_spec

import torch

from magi_fuzz.generators.choices import Choices, Rejected
from magi_fuzz.program.checked import is_rejected
from magi_fuzz.program.data import Program
from magi_fuzz.program.ops import spelling
from magi_fuzz.search.opinfo.admission import agrees_with_itself
from magi_fuzz.search.opinfo.catalogue import Entry, entries, own_randomness
from magi_fuzz.search.opinfo.recording import recorded

_TRIES = 8
_PUBLIC = (torch, torch.nn.functional, torch.special, torch.linalg, torch.fft)
_AFFIXES = re.compile(r"^(native|special|linalg|fft)_|_(forward|backward|with_indices|copy|ex)$|(?<=sample)r(_\dd)?$")


def is_available() -> bool:
    """torch's tests import it."""
    return find_spec("expecttest") is not None


def stem(name: str) -> str:
    """What an ATen op and the function that leads to it have in common: `grid_sample` for `grid_sampler_2d`."""
    name = _AFFIXES.sub("", name.rpartition(".")[2].strip("_"))
    return "pad" if re.fullmatch(r"\w+_pad\dd", name) else "interpolate" if name.startswith("upsample_") else name


def is_public(name: str) -> bool:
    """Whether there may be samples for it. Importing them to find out takes seconds."""
    found = (getattr(owner, stem(name), None) for owner in _PUBLIC)
    return any(inspect.isroutine(each) and spelling(each) for each in found)


class Samples:
    """With `names`, only those of such ops, and none that draws random numbers."""

    def __init__(self, dtypes: Collection[str], names: Collection[str] | None = None) -> None:
        self._dtypes, self._stems = dtypes, None if names is None else set(map(stem, names))
        # The entries that do not agree with themselves.
        self.barred: set[str] = set()
        self._waiting: list[Entry] = []

    @functools.cached_property
    def entries(self) -> list[Entry]:
        found = entries() if is_available() else ()
        return [each for each in found if self._stems is None or self._stems.intersection(map(stem, each.aliases))]

    def of(self, entry: Entry, choices: Choices, dtype: str) -> Program:
        """In this dtype if the entry has it. Raises Rejected."""
        dtypes = [name for name in self._dtypes if name in entry.dtypes]
        dtype = dtype if dtype in dtypes else "float32" if "float32" in dtypes else choices.pick(dtypes)
        try:
            with own_randomness(choices.below(1 << 20)):
                program = recorded(entry.sample(choices, getattr(torch, dtype)))
                is_admitted = agrees_with_itself(program)
        except Exception as error:  # torch's samples are written for its own tests, and not all run outside them
            raise Rejected from error
        self.barred |= set() if is_admitted else {entry.name}
        if entry.name in self.barred or (program.draws and self._stems is not None):
            raise Rejected
        return program

    def __call__(self, choices: Choices, dtype: str) -> Program:
        """Each entry gets its turn before any gets a second."""
        for _ in range(_TRIES if self.entries else 0):
            self._waiting = self._waiting or choices.shuffled(self.entries)
            with contextlib.suppress(Rejected):
                return self.of(self._waiting.pop(), choices, dtype)
        raise Rejected

    def rejected(self, choices: Choices) -> Program | None:
        """A call that must raise."""
        with contextlib.suppress(Exception), own_randomness(choices.below(1 << 20)):
            entry = choices.pick([each for each in self.entries if each.bad_sample])
            assert entry.bad_sample is not None
            program = recorded(entry.bad_sample(choices), raises=True)
            return program if is_rejected(program) else None
        return None
