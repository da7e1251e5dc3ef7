# crash fault in examples/torch_passes.py:reinplace_inplaceable_ops at post-grad:
# the rewritten graph raises RuntimeError: unsupported operation: some elements of the input tensor and the written-to
# Written by magi-fuzz. Exits 1 while the fault is there, 0 when it is gone, and 2 when it cannot run.
import contextlib
import functools
import importlib.util
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

try:
    import torch
    import torch._dynamo
    import torch._inductor.config
    import torch._inductor.pattern_matcher
    from torch._inductor.virtualized import V

    from magi_fuzz.targets.loading import as_pass
except ImportError:
    traceback.print_exc()
    sys.exit(2)


def program(x, y):
    a = x + 1
    return a.index_put((y,), a)


def example_inputs():
    x = torch.tensor([1.0])
    y = torch.tensor([0])
    return (x, y)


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


@functools.cache
def load_file(path):
    spec = importlib.util.spec_from_file_location("under_test" if path.stem in sys.modules else path.stem, path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def load(source, folders):
    here = Path(__file__).resolve().parent
    for folder in folders:
        sys.path.insert(0, str(here / folder))
    return load_file(here / source) if source.endswith(".py") else importlib.import_module(source)


def apply(passes, module):
    for function in passes:
        with V.set_fake_mode(torch._guards.TracingContext.get().fake_mode):
            module = function(module)
    torch._inductor.pattern_matcher.stable_topological_sort(module.graph)
    module.graph.lint()
    module.recompile()
    return module


def backend_with(passes):
    def rewrite(module):
        module = apply(passes, module)
        return module

    def hook(module, example_inputs):
        return module.forward

    return stopping_after('post_grad_custom_post_pass', rewrite, hook)


def observe(backend):
    def traced(function):
        return torch.compile(function, backend=backend, fullgraph=True, dynamic=False)

    torch._dynamo.reset()
    function = traced(program) if backend else program
    inputs = example_inputs()
    outputs = function(*inputs)
    outputs = outputs if isinstance(outputs, tuple | list) else (outputs,)
    return outputs


def main():
    try:
        torch._dynamo.config.capture_scalar_outputs = True
        torch._dynamo.config.capture_dynamic_output_shape_ops = True
        source_0 = load('../../examples/torch_passes.py', ['../..', '../../examples'])
        passes = [
            as_pass(source_0.reinplace_inplaceable_ops).with_neighbours,
        ]
        backend = backend_with(passes)
        torch._inductor.config.patch(source_0.reinplace_inplaceable_ops.inductor).__enter__()
        observe(backend_with([]))
    except Exception:
        traceback.print_exc()
        return 2
    try:
        observe(backend)
    except (Exception, SystemExit):
        traceback.print_exc()
        print("The fault is there.")
        return 1
    print("The fault is gone.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
