"""The public passes that need arguments or set-up, each in at most three lines."""

from torch._inductor.fx_passes import freezing_patterns, group_batch_fusion
from torch.fx.passes.split_module import split_module

from magi_fuzz import Target

binary_folding = Target(
    factory=lambda: freezing_patterns.lazy_init() or freezing_patterns.binary_folding_pass, stage="frozen"
)

split_in_two = Target(
    lambda gm: split_module(gm, gm, lambda node: 2 * list(gm.graph.nodes).index(node) // len(gm.graph.nodes))
)

fusions = {name: {"min_fuse_set_size": 2} for name in ("batch_linear", "batch_layernorm", "batch_tanh", "batch_relu")}
batch_fusion = Target(
    group_batch_fusion.group_batch_fusion_passes, stage="dynamo", inductor={"pre_grad_fusion_options": fusions}
)
