"""Inductor's own pipeline, with a rewrite at one of its hooks. Repro scripts copy these, so they need only torch."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch


def rewrite_in_place(rewrite: Any, module: Any) -> None:
    """Inductor ignores what a hook returns, so a new module's graph is moved into the old one."""
    result = rewrite(module)
    if result is not module:
        for node in result.graph.nodes:
            if node.op in ("get_attr", "call_module"):
                torch.fx.graph_module._copy_attr(result, module, node.target)
        module.graph = result.graph


def compute_symbols(module: Any) -> None:
    """Inductor accepts a symbolic size as an argument, where Python needs a node that computes it."""
    from torch.utils._sympy.interp import sympy_interp
    from torch.utils._sympy.reference import PythonReferenceAnalysis

    for graph in (each.graph for each in module.modules() if isinstance(each, torch.fx.GraphModule)):
        tracer, sources = torch.fx.proxy.GraphAppendingTracer(graph), dict[Any, Any]()

        def computed(value: Any, tracer: Any = tracer, sources: Any = sources) -> Any:
            if not isinstance(value, torch.types.py_sym_types) or not value.node.expr.free_symbols <= sources.keys():
                return value
            known = {}
            for symbol in value.node.expr.free_symbols:
                source, dim = torch.fx.Proxy(sources[symbol][0], tracer), sources[symbol][1]
                known[symbol] = source if dim is None else source.size(dim)
            result = sympy_interp(PythonReferenceAnalysis, known, value.node.expr)
            return getattr(result, "node", result)

        for node in list(graph.nodes):
            with graph.inserting_before(node):
                node.args, node.kwargs = torch.fx.node.map_aggregate((node.args, node.kwargs), computed)
            value = node.meta.get("val", node.meta.get("example_value"))
            for dim, size in enumerate(value.shape) if isinstance(value, torch.Tensor) else [(None, value)]:
                if isinstance(size, torch.types.py_sym_types):
                    sources.setdefault(size.node.expr, (node, dim))


@contextlib.contextmanager
def at_hook(hook: str, function: Any) -> Iterator[None]:
    """With no caches, which would hide an edited pass, and with the backward graph compiled before this ends."""
    from torch._functorch import config as autograd_config
    from torch._inductor import config

    # A pass may itself run the part of the pipeline that calls this hook.
    unhooked = config.patch({hook: None})(function)
    with (
        config.patch({hook: lambda graph: unhooked(graph.owning_module), "fx_graph_cache": False}),
        autograd_config.patch(enable_autograd_cache=False, force_non_lazy_backward_lowering=True),
    ):
        yield


def with_rewrite(hook: str, rewrite: Any, backend: Any) -> Any:
    def compile_graph(module: Any, example_inputs: Any) -> Any:
        with at_hook(hook, lambda each: rewrite_in_place(rewrite, each)):
            return backend(module, example_inputs)

    return compile_graph


def stopping_after(hook: str, rewrite: Any, compiler: Any) -> Any:
    """A backend that takes graphs as far as the hook, and then hands them to `compiler` in place of Inductor."""
    from torch._functorch._aot_autograd.utils import make_boxed_func
    from torch._inductor import compile_fx, pattern_matcher
    from torch._inductor.fx_passes.post_grad import view_to_reshape

    stage = "joint_graph" if hook.startswith("joint") else hook.partition("_custom")[0]
    passes = getattr(compile_fx, f"{stage}_passes")

    def unhooked(module: Any, example_inputs: Any) -> Any:
        compute_symbols(module)
        with torch._inductor.config.patch({hook: None}):
            return compiler(module, example_inputs)

    class Reached(BaseException):
        pass

    def stop(module: Any) -> None:
        rewrite_in_place(rewrite, module)
        raise Reached(module)

    def passes_up_to_hook(module: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return passes(module, *args, **kwargs)
        except Reached as reached:
            (module,) = reached.args
            pattern_matcher.stable_topological_sort(module.graph)
            module.recompile()
            return module

    def lower(module: Any, example_inputs: Any, is_inference: bool = False, **_: Any) -> Any:
        view_to_reshape(module)
        if stage == "post_grad":
            with torch.no_grad():
                fake_mode = compile_fx.fake_tensor_prop(module, example_inputs)
            with torch._inductor.virtualized.V.set_fake_mode(fake_mode):
                compile_fx._recursive_post_grad_passes(module, is_inference=is_inference)
        module.recompile()
        return make_boxed_func(unhooked(module, example_inputs))

    def compile_graph(module: Any, example_inputs: Any) -> Any:
        with at_hook(hook, stop), mock.patch.object(compile_fx, f"{stage}_passes", passes_up_to_hook):
            if stage == "pre_grad":
                return unhooked(compile_fx._recursive_pre_grad_passes(module, example_inputs), example_inputs)
            return compile_fx.compile_fx(module, example_inputs, inner_compile=lower)

    return compile_graph
