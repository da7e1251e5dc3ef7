"""What the frozen scripts beside this file load."""

import operator

import torch

from magi_fuzz import Target, kir


def run(graph: torch.fx.Graph):
    for node in graph.find_nodes(op="call_function", target=operator.neg):
        node.target = torch.abs


def empties(kernel):
    return kir.Kernel(kernel.parameters, kernel.block, [])


target, kernel_target = Target(run, stage="dynamo"), Target(empties, stage="kernel")
