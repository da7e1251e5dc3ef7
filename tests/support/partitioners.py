"""Partitioners, faulty and sound."""

import torch
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._inductor.custom_graph_pass import CustomPartitionerFn

from magi_fuzz import Target


def scaling(joint_module, joint_inputs, factor, **kwargs):
    forward, backward = min_cut_rematerialization_partition(joint_module, joint_inputs, **kwargs)
    graph, output = backward.graph, backward.graph.output_node()
    with graph.inserting_before(output):
        scaled = lambda node: graph.call_function(torch.ops.aten.mul.Tensor, (node, factor))  # noqa: E731
        output.args = torch.fx.map_arg(output.args, scaled)
    backward.recompile()
    return forward, backward


class Scaling(CustomPartitionerFn):
    factor = 1

    def __call__(self, gm, joint_inputs, **kwargs):
        assert kwargs["compiler"] == "inductor"
        return scaling(gm, joint_inputs, self.factor, **kwargs)

    def uuid(self):
        return None


class Doubling(Scaling):
    factor = 2


tripling = Target(scaling, kwargs={"factor": 3})


def raising(joint_module, joint_inputs, *, num_fwd_outputs):
    raise KeyError("tangents_1")
