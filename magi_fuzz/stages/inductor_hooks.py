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

    unhooked = torch._inductor.config.patch({hook: None})(compiler)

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
