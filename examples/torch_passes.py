"""Passes that ship inside torch, as targets. Each `accepts` or `waive` states a limit of the pass's contract.

magi-fuzz run --pass examples/torch_passes.py:remove_noop_ops --backend eager
"""

import inspect
import operator

import torch
from torch._functorch import compile_utils
from torch._inductor import constant_folding
from torch._inductor.fx_passes import joint_graph, post_grad, pre_grad, reinplace
from torch._inductor.fx_utils import FakeTensorUpdater
from torch.fx import Graph, GraphModule
from torch.fx.experimental.merge_matmul import merge_matmul as merge_products
from torch.fx.passes.dialect.common.cse_pass import CSEPass, get_CSE_banned_ops
from torch.fx.passes.reinplace import reinplace as reinplace_module

from magi_fuzz import Target


@torch.library.custom_op("example::scale_", mutates_args=["x"])
def scale_(x: torch.Tensor, factor: float) -> None:
    x.mul_(factor)


def _example(function):
    """A program that makes the pass fire, on matrices."""
    return [(function, [torch.arange(4.0).view(2, 2) - shift for shift in range(function.__code__.co_argcount)])]


def _scaled_copy(x):
    y = x + 1
    scale_(y, 2.0)
    return y


def _used_late(x, y):
    early = x.sin()
    return y.cos().exp() * early


def _reinplace_ops(graph: Graph) -> None:
    takes_graph = "graph" in inspect.signature(FakeTensorUpdater).parameters  # as in torch 2.11
    reinplace.reinplace_inplaceable_ops(FakeTensorUpdater(graph if takes_graph else graph.owning_module), graph)


def _reinplace_module(gm: GraphModule, example_inputs: list) -> GraphModule:
    return reinplace_module(gm, *example_inputs)


def _has_only_static_tensors(gm: GraphModule) -> bool:
    values = [node.meta.get("val") for node in gm.graph.nodes if node.op != "output"]
    leaves = torch.utils._pytree.tree_leaves(values)
    return all(torch.is_tensor(leaf) and all(type(size) is int for size in leaf.shape) for leaf in leaves)


def _has_no_mask(gm: GraphModule) -> bool:
    return all(getattr(node.meta.get("example_value"), "dtype", None) != torch.bool for node in gm.graph.nodes)


def _is_pure_with_plain_products(gm: GraphModule) -> bool:
    def is_pure(node):
        name = getattr(node.target, "__name__", node.target)
        writes = name.endswith("_") or node.kwargs.get("inplace") or "out" in node.kwargs
        augments = getattr(operator, name, None) is node.target and name.startswith("i")
        return torch.is_tensor(node.meta.get("example_value")) and not writes and not augments

    products = gm.graph.find_nodes(op="call_function", target=torch.matmul)
    matrices = all(each.meta["example_value"].dim() == 2 for node in products for each in node.args)
    return (
        len(products) > 1 and matrices and all(is_pure(node) for node in gm.graph.nodes if node.op.startswith("call"))
    )


remove_noop_ops = Target(post_grad.remove_noop_ops, stage="joint", examples=_example(lambda x: x.clone() + 1))
reorder_for_locality = Target(post_grad.reorder_for_locality, stage="aten", examples=_example(_used_late))
view_to_reshape = Target(post_grad.view_to_reshape, stage="aten", examples=_example(lambda x: x.view(4) + 1))
decompose_auto_functionalized = Target(
    post_grad.decompose_auto_functionalized,
    stage="post-grad",
    before=[_reinplace_ops],
    custom_ops=[scale_],
    examples=_example(_scaled_copy),
)
reinplace_inplaceable_ops = Target(
    _reinplace_ops,
    stage="post-grad",
    custom_ops=[scale_],
    examples=_example(lambda x: (x + 1).index_put((x[0].long(),), x)),
)
constant_fold_uniform_value = Target(
    joint_graph.constant_fold_uniform_value, stage="joint", examples=_example(lambda x: x * (torch.ones(2, 2) + 1))
)
remove_redundant_views = Target(
    joint_graph.remove_redundant_views,
    stage="joint",
    examples=_example(lambda x: x.view(torch.int32) + x.view(torch.int32)),
)
joint_graph_passes = Target(joint_graph.joint_graph_passes, stage="joint", examples=_example(lambda x: x.clone() + 1))
# Inductor has already run it by the time of its pre-grad hook. It may apply relu to a mask, as only Inductor can.
sink_cat_after_pointwise = Target(
    pre_grad.sink_cat_after_pointwise,
    stage="dynamo",
    accepts=_has_no_mask,
    examples=_example(lambda x, y: torch.cat([x, y], 1).relu()),
)
constant_fold = Target(
    constant_folding.constant_fold, stage="aten", examples=_example(lambda x: x + torch.tensor([1.0, 2.0]).sin())
)
fx_graph_cse = Target(compile_utils.fx_graph_cse, stage="aten", examples=_example(lambda x, y: (x + y) * (x + y)))
cse_pass = Target(CSEPass(get_CSE_banned_ops()), stage="export", examples=_example(lambda x, y: (x + y) * (x + y)))
# It propagates fake tensors of its own, which have no symbolic sizes or numbers.
fx_reinplace = Target(
    _reinplace_module, stage="aten", accepts=_has_only_static_tensors, examples=_example(lambda x, y: (x + 1) * y)
)
# It traces the module again, and by design returns its results as pieces of one tensor.
merge_matmul = Target(
    merge_products,
    stage="dynamo",
    takes="module",
    accepts=_is_pure_with_plain_products,
    waive=["alias"],
    examples=_example(lambda x, y, w: (torch.matmul(x, w), torch.matmul(y, w))),
)
