"""Let callers watch which kernels Inductor generates."""

from collections.abc import Iterator
from contextlib import contextmanager

_open_records: list[list[str]] = []


@contextmanager
def recorded_kernels() -> Iterator[list[str]]:
    """Yield a list that fills with the source of each kernel generated inside, even one that fails to compile."""
    _open_records.append([])
    try:
        yield _open_records[-1]
    finally:
        _open_records.pop()


def record(module_source: str) -> None:
    """Keep a kernel and its local helpers, without the imports and the long heuristics decorator."""
    before_heuristics, _, after_heuristics = module_source.partition("@triton_heuristics.")
    source = "".join(
        part[part.index("@triton.jit") :] for part in (before_heuristics, after_heuristics) if "@triton.jit" in part
    )
    for kernels in _open_records:
        kernels.append(source.strip() + "\n")
