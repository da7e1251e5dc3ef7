"""Skip work that cannot change a kernel or a result."""

import gc

from torch._dynamo import guards
from torch._inductor import config
from torch._inductor.codecache import CacheBase
from torch._inductor.dtype_propagation import DtypePropagationOpsHandler
from torch._inductor.utils import op_dtype_propagation_rules
from torch.utils import _triton
from triton import knobs

from .patching import replace


def take() -> None:
    # Only caches read these, and each hashes the whole Triton installation.
    replace(CacheBase, "get_system", staticmethod(lambda: {"hash": "emulated"}))
    replace(_triton, "triton_hash_with_backend", lambda: "emulated")
    # Only a log reads this benchmark of the guards, which flushes the processor's caches.
    replace(guards, "profile_guard_manager", lambda *arguments: 0.0)
    # Partitions serve CUDA graphs, the harness serves people and line tables serve debuggers.
    replace(config, "graph_partition", False)
    replace(config, "benchmark_harness", False)
    replace(knobs.compilation, "disable_line_info", True)
    _build_dtype_rules_once()
    # Each full collection would walk all of torch's long-lived objects.
    gc.freeze()


def _build_dtype_rules_once() -> None:
    """Inductor rebuilds this singleton for every operation that it generates."""
    build = DtypePropagationOpsHandler.__init__
    rules_built = -1

    def build_if_rules_were_added(handler: DtypePropagationOpsHandler) -> None:
        nonlocal rules_built
        if rules_built != len(op_dtype_propagation_rules):
            build(handler)
            rules_built = len(op_dtype_propagation_rules)

    replace(DtypePropagationOpsHandler, "__init__", build_if_rules_were_added)
