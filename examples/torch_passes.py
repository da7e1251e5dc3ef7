"""Passes that ship inside torch, as targets.

magi-fuzz run --pass examples/torch_passes.py:remove_noop_ops --backend eager
"""

import torch
from torch._functorch import compile_utils
from torch._inductor import constant_folding
from torch._inductor.fx_passes import joint_graph, post_grad, pre_grad, reinplace
from torch._inductor.fx_utils import FakeTensorUpdater
from torch.fx.experimental import merge_matmul as matmul_merging
from torch.fx.passes.dialect.common.cse_pass import CSEPass, get_CSE_banned_ops

from magi_fuzz import Target


@torch.library.custom_op("example::scale_", mutates_args=["x"])
def scale_(x: torch.Tensor, factor: float) -> None:
    x.mul_(factor)


def _reinplace(graph: torch.fx.Graph) -> None:
    reinplace.reinplace_inplaceable_ops(FakeTensorUpdater(graph.owning_module), graph)


def _cat_then_relu(x, y):
    return torch.cat([x, y], dim=1).relu()


def _two_products(x, y, w):
    return torch.matmul(x, w), torch.matmul(y, w)


def _repeated(x, y):
    return (x + y) * (x + y)


def _two_dtype_views(x):
    return x.view(torch.int32).view(torch.float32) + 1


_MATRICES = tuple(torch.arange(4.0).view(2, 2) - shift for shift in range(3))

remove_noop_ops = Target(post_grad.remove_noop_ops, stage="joint")
reorder_for_locality = Target(post_grad.reorder_for_locality, stage="aten")
view_to_reshape = Target(post_grad.view_to_reshape, stage="aten")
decompose_auto_functionalized = Target(post_grad.decompose_auto_functionalized, stage="post-grad", custom_ops=[scale_])
reinplace_inplaceable_ops = Target(_reinplace, stage="post-grad", custom_ops=[scale_])
constant_fold_uniform_value = Target(joint_graph.constant_fold_uniform_value, stage="joint")
remove_redundant_views = Target(
    joint_graph.remove_redundant_views, stage="joint", examples=[(_two_dtype_views, _MATRICES[:1])]
)
joint_graph_passes = Target(joint_graph.joint_graph_passes, stage="joint", takes="module", inductor={})
sink_cat_after_pointwise = Target(
    pre_grad.sink_cat_after_pointwise, stage="pre-grad", examples=[(_cat_then_relu, _MATRICES[:2])]
)
constant_fold = Target(constant_folding.constant_fold, stage="export")
fx_graph_cse = Target(compile_utils.fx_graph_cse, stage="aten", examples=[(_repeated, _MATRICES[:2])])
cse_pass = Target(CSEPass(get_CSE_banned_ops()), stage="aten", examples=[(_repeated, _MATRICES[:2])])
merge_matmul = Target(
    matmul_merging.merge_matmul, stage="dynamo", takes="module", examples=[(_two_products, _MATRICES)]
)
