"""Node metadata from real values. Fake-tensor propagation would cost ten times as much."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch._guards import TracingContext, tracing
from torch._inductor.virtualized import V
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from magi_fuzz.program.tensors import storage_key

_META = torch.device("meta")
# Passes can leave facts and cached results in a fake mode, so it is not kept for ever.
_GRAPHS_PER_MODE = 1000


class _World:
    def __init__(self) -> None:
        self.shapes = ShapeEnv()
        self.mode = FakeTensorMode(shape_env=self.shapes, allow_non_fake_inputs=True, static_shapes=True)
        self.context = TracingContext(self.mode)
        self.symbols: dict[tuple[type, int], Any] = {}
        self.graphs = 0


_world = _World()


class Fakes:
    """The fake values of one program. The real values must stay alive while it is in use."""

    def __init__(self) -> None:
        global _world
        if _world.graphs >= _GRAPHS_PER_MODE:
            FakeTensorMode.cache_clear()
            _world = _World()
        _world.graphs += 1
        self._storages: dict[int, torch.UntypedStorage] = {}
        self._symbols = 0

    def of(self, real: Any) -> Any:
        if isinstance(real, torch.Tensor):
            return self._tensor(real)
        return type(real)([self.of(item) for item in real]) if isinstance(real, tuple | list) else real

    def _tensor(self, real: torch.Tensor) -> FakeTensor:
        key, offset = storage_key(real), real.storage_offset()
        if key in self._storages or offset:
            if key not in self._storages:
                self._storages[key] = torch.UntypedStorage(real.untyped_storage().nbytes(), device=_META)
            meta = torch.empty(0, dtype=real.dtype, device=_META)
            meta.set_(self._storages[key], offset, real.shape, real.stride())
        else:
            meta = torch.empty_strided(real.shape, real.stride(), dtype=real.dtype, device=_META)
            self._storages[key] = meta.untyped_storage()
        return FakeTensor(_world.mode, meta.requires_grad_() if real.requires_grad else meta, real.device)

    def symbol(self, kind: type) -> Any:
        """What `.item()` gives while tracing: an int or float of unknown value."""
        self._symbols += 1
        key = kind, self._symbols
        if key not in _world.symbols:
            with _world.shapes.ignore_fresh_unbacked_symbols():
                create = (
                    _world.shapes.create_unbacked_symfloat if kind is float else _world.shapes.create_unbacked_symint
                )
                _world.symbols[key] = create()
        return _world.symbols[key]


@contextlib.contextmanager
def tracing_context(own: TracingContext | None = None) -> Iterator[None]:
    """What a pass can rely on inside `torch.compile`, whether or not it is there now."""
    context = own or TracingContext.try_get() or _world.context
    with tracing(context), V.set_fake_mode(context.fake_mode):
        yield
