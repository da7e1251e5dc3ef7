"""Reads the ops, modules and optimisers that the installed torch has, as calls that can be made."""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
import random
import warnings
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from magi_fuzz.generators.choices import Choices
from magi_fuzz.program.defined import tensors_in
from magi_fuzz.program.dtypes import FLOATS, dtype_name

Call = Callable[[], Any]
# Some ops have thousands, which differ little.
_MOST_SAMPLES = 120
_OPTIMISER_SETTINGS: dict[str, Any] = {"weight_decay": 0.1, "maximize": True, "momentum": 0.5, "amsgrad": True}
_OPTIMISER_SETTINGS |= {"centered": True, "foreach": True, "decoupled_weight_decay": True}


@dataclass(frozen=True)
class Entry:
    name: str
    # Its names in Python and in ATen.
    aliases: tuple[str, ...]
    dtypes: Collection[str]
    sample: Callable[[Choices, torch.dtype], Call]
    # One that must raise.
    bad_sample: Callable[[Choices], Call] | None = None


@contextlib.contextmanager
def own_randomness(seed: int) -> Iterator[None]:
    """torch's samples use the global generators, which may be a user's, and many warn."""
    python, numpy = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]), warnings.catch_warnings(action="ignore"):
            random.seed(seed)
            np.random.seed(seed)
            torch.default_generator.manual_seed(seed)
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


def _one(choices: Choices, samples: Any) -> Any:
    """Half the samples of some ops are empty, and those show little."""
    found = list(itertools.islice(samples, _MOST_SAMPLES))
    full = [each for each in found if all(x.numel() for x in tensors_in([getattr(each, "input", None)]))]
    return choices.pick(full if full and choices.chance(0.9) else found)


def _call(function: Any, sample: Any) -> Call:
    return functools.partial(function, sample.input, *sample.args, **sample.kwargs)


def _op_entry(info: Any, **sampling: Any) -> Entry:
    def sample(choices: Choices, dtype: torch.dtype) -> Call:
        chosen = _one(choices, info.sample_inputs_func(info, "cpu", dtype, False, **sampling))
        in_place = callable(info.inplace_variant) and not chosen.broadcasts_input and choices.chance(0.15)
        function = info.inplace_variant if in_place else info.op or info.method_variant
        return _call(function, chosen)

    def bad_sample(choices: Choices) -> Call:
        return _call(info.op, _one(choices, info.error_inputs_func(info, "cpu")).sample_input)

    name = ".".join(filter(None, (info.name, info.variant_test_name)))
    aliases = (info.name, info.aten_name or info.name, *(alias.name for alias in info.aliases))
    dtypes = frozenset(map(dtype_name, info.supported_dtypes("cpu")))
    return Entry(name, aliases, dtypes, sample, bad_sample if info.error_inputs_func else None)


def _module_entry(info: Any) -> Entry:
    def sample(choices: Choices, dtype: torch.dtype) -> Call:
        is_training = choices.chance(0.6)
        chosen = _one(choices, info.module_inputs_func(info, "cpu", dtype, False, is_training))
        made, given = chosen.constructor_input, chosen.forward_input
        module = info.module_cls(*made.args, **made.kwargs).to(dtype).train(is_training).requires_grad_(False)
        return functools.partial(module, *given.args, **given.kwargs)

    return Entry(info.name, (), FLOATS, sample)


def _optimiser_entry(kind: Any) -> Entry:
    def sample(choices: Choices, dtype: torch.dtype) -> Call:
        """Its second step, since the first makes its state."""
        accepted = inspect.signature(kind).parameters
        settings = {key: value for key, value in _OPTIMISER_SETTINGS.items() if key in accepted and choices.chance(0.5)}
        weights = [torch.randn(shape).to(dtype) for shape in ((2, 3), (3, 1))[: 1 + ("foreach" in settings)]]
        for weight in weights:
            weight.grad = torch.randn_like(weight)
        (optimiser := kind(weights, lr=0.125, **settings)).step()
        return functools.partial(optimiser.step)

    return Entry(f"optim.{kind.__name__}", (), FLOATS, sample)


@functools.cache
def entries() -> tuple[Entry, ...]:
    is_frozen = torch.backends.flags_frozen()
    with own_randomness(0):
        from torch.testing._internal import common_methods_invocations as tests
        from torch.testing._internal.common_modules import module_db
    # Importing them forbids setting `torch.backends` flags, as a case on a GPU does.
    torch.backends.flags_frozen.__globals__["__allow_nonbracketed_mutation_flag"] = not is_frozen
    foreach = [
        info
        for name, infos in vars(tests).items()
        if name.startswith("foreach_") and name.endswith("_db")
        for info in infos
    ]
    optimisers = [
        each for each in vars(torch.optim).values() if inspect.isclass(each) and each is not torch.optim.Optimizer
    ]
    return (
        *(_op_entry(info) for info in tests.op_db if not info.has_nondeterministic_output),
        *(_op_entry(info, num_input_tensors=[2]) for info in foreach),
        *map(_module_entry, module_db),
        # There are few of them, and every model is trained with one.
        *[_optimiser_entry(each) for each in optimisers] * 2,
    )
