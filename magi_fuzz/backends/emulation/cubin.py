"""Put a kernel through Triton's real compiler and ptxas, which reject code that the interpreter accepts."""

from typing import Any

from triton._C.libtriton import ir
from triton.compiler.compiler import ASTSource, make_backend
from triton.runtime.errors import OutOfResources

from .device import H100, TARGET


def build(function: Any, meta: dict[str, Any], requested_options: dict[str, Any]) -> bytes:
    """Run the stages directly: `triton.compile` hashes the installation and writes each stage to disk for a cache."""
    source = ASTSource(function, meta["signature"], meta["constants"], meta["configs"][0])
    backend = make_backend(TARGET)
    # The cubin never runs, so to save time it is left unoptimised by ptxas and unlinked from libdevice.
    options = backend.parse_options({**requested_options, "ptx_options": "--compile-only --opt-level 0"})
    object.__setattr__(options, "extern_libs", ())
    context = ir.context()
    ir.load_dialects(context)
    backend.load_dialects(context)
    codegen = backend.get_codegen_implementation(options)
    code = source.make_ir(TARGET, options, codegen, backend.get_module_map(), context)

    stages: dict[str, Any] = {}
    backend.add_stages(stages, options, source.language)
    facts = {"target": TARGET, **vars(options)}
    for stage in stages.values():
        code = stage(code, facts)
    if facts["shared"] > H100.shared_memory_per_block_optin:
        raise OutOfResources(facts["shared"], H100.shared_memory_per_block_optin, "shared memory")
    return bytes(code)
