"""Passes as an inference engine writes them. Their ops have a kernel for the accelerator, and none for the host."""

import operator

import torch

from magi_fuzz import Target

aten = torch.ops.aten
DEVICE_TYPE = "strict" if hasattr(torch, "strict") else "cuda"
IMPORTED_ON = torch.get_device_module(DEVICE_TYPE).current_device()
torch.set_float32_matmul_precision("high")

_library = torch.library.Library("engine", "FRAGMENT")


def _define(schema, kernel, fake):
    _library.define(schema)
    name = schema.partition("(")[0]
    _library.impl(name, kernel, "PrivateUse1" if DEVICE_TYPE == "strict" else "CUDA")
    torch.library.register_fake(f"engine::{name}", fake, lib=_library)
    return getattr(torch.ops.engine, name).default


def _double_in_place(x):
    x.mul_(2)


def _like(x):
    return x.new_empty(x.shape)


triple = _define("triple(Tensor x) -> Tensor", lambda x: (x * 3).to(x.dtype).contiguous(), _like)
double_ = _define("double_(Tensor(a!) x) -> ()", _double_in_place, lambda x: None)
trips = _define("trips(Tensor x) -> Tensor", lambda x: x.flatten()[x.new_full((1,), 1 << 30, dtype=torch.int64)], _like)


def _calls(graph, *targets):
    return [node for node in graph.nodes if node.target in targets]


def _tripling_by(factor):
    def run(graph: torch.fx.Graph):
        for node in _calls(graph, triple):
            with graph.inserting_before(node):
                product = graph.call_function(aten.mul.Tensor, (node.args[0], factor))
            node.target, node.args = aten.clone.default, (product,)
            node.kwargs = {"memory_format": torch.contiguous_format}

    return Target(run, custom_ops=[triple, double_], dtypes=[torch.float32], gradients=False)


sound, faulty = _tripling_by(3), _tripling_by(2)


def asserts_on_the_device(graph: torch.fx.Graph):
    """Nothing reads the result, so only waiting for the device shows it."""
    for node in _calls(graph, operator.neg, aten.neg.default):
        with graph.inserting_before(graph.output_node()):
            graph.call_function(trips, (node,))


def _crash(x):
    raise KeyError("on the host") if x.is_cpu else ValueError("on the device")


def crashes_in_two_ways(graph: torch.fx.Graph):
    for node in _calls(graph, operator.neg):
        node.target = _crash


def _negate_in_full_precision(x):
    return -x if torch.get_float32_matmul_precision() == "highest" and not torch.backends.cudnn.allow_tf32 else x


def needs_full_precision(graph: torch.fx.Graph):
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    for node in _calls(graph, operator.neg):
        node.target = _negate_in_full_precision


def scales_attention(factor):
    def run(graph: torch.fx.Graph):
        for node in _calls(graph, aten._scaled_dot_product_efficient_attention.default):
            node.kwargs = {"scale": node.args[0].meta["val"].size(-1) ** -0.5 * factor}

    return run


rounds_attention, spoils_attention = scales_attention(1 + 2e-7), scales_attention(1.5)


def reports(graph: torch.fx.Graph):
    raise RuntimeError(f"imported on {IMPORTED_ON}, with {torch._inductor.config.compile_threads} compile threads")
