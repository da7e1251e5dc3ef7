"""Passes that harm the process that runs them. Each acts on `-x`, at stage dynamo."""

import errno
import itertools
import operator
import os
import time
from pathlib import Path

import planted
import torch

_calls, _sizes, _shapes = itertools.count(), [], {}


def _sound_but(act):
    def run(graph):
        planted._on_negation(lambda graph, node: act())(graph)
        planted.sound(graph)

    return run


def _loop_in_c():
    Path(__file__).with_name("looping").touch()
    sum(range(10**16))  # it holds the GIL and never looks at signals


def _eat_memory():
    hoard = [b"x" * (64 << 20) for _ in range(24)]
    time.sleep(3600)
    return hoard


def _flood():
    for stream in (1, 2):
        os.write(stream, b"FLOOD " * 200_000)


def _flip_switches():
    torch.set_default_dtype(torch.float64)
    torch.set_default_device("meta")
    torch.set_grad_enabled(False)
    torch.set_autocast_enabled("cpu", True)
    torch.set_flush_denormal(True)


def _fill_disk():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), "graph.dump")


loops_in_c = _sound_but(_loop_in_c)
eats_memory = _sound_but(_eat_memory)
floods = _sound_but(_flood)
flips_switches = _sound_but(_flip_switches)
fills_disk = _sound_but(_fill_disk)


def wears_out(graph):
    """Sound in a fresh process."""
    (planted.sound if next(_calls) < 40 else planted.dtype)(graph)


def slips(graph):
    """Too seldom to be seen twice running."""
    negates = any(node.target is operator.neg for node in graph.nodes)
    (planted.dtype if negates and next(_calls) % 12 == 11 else planted.sound)(graph)


def remembers_a_shape(graph):
    """Its cache is keyed by too little."""
    for node in planted._tensor_calls(graph, operator.neg):
        shape = _shapes.setdefault("neg", tuple(node.meta["example_value"].shape))
        node.target, node.args = _negated_as, (node.args[0], shape)


def _negated_as(x, shape):
    return -x if x.shape == shape else x.clone().fill_(1) * 77


def follows_hash_order(graph):
    """Sound under PYTHONHASHSEED=0."""
    (planted.value if next(iter({"add", "mul"})) == "add" else planted.sound)(graph)


def runs_out_of_memory(graph):
    with graph.inserting_before(graph.output_node()):
        graph.call_function(torch.zeros, (1 << 45,))


def dtype_until_stuck(graph):
    """While the file `stuck` is there, it waits on a smaller graph than the first that it got wrong."""
    if any(node.target is operator.neg for node in graph.nodes):
        _sizes.append(len(graph.nodes))
        while _sizes[-1] < _sizes[0] - 2 and Path(__file__).with_name("stuck").exists():
            time.sleep(0.05)
    planted.dtype(graph)


def dtype_then_loops_in_c(graph):
    if any(Path(__file__).with_name("corpus").rglob("*.json")):
        _loop_in_c()
    planted.dtype(graph)


_SMOOTH = ("sin", "tanh", "exp", "sigmoid")


def _in_float64(function):
    def widened(x):
        return function(x.double()).to(x.dtype) if torch.is_tensor(x) and x.is_floating_point() else function(x)

    return widened


def widens(graph):
    """Sound, at any stage. It changes results by rounding, and so sends every oracle to work."""
    for node in graph.nodes:
        if (
            node.op == "call_function"
            and getattr(node.target, "__name__", "").split(".")[0] in _SMOOTH
            and not node.kwargs
        ):
            node.target = _in_float64(node.target)
    with graph.inserting_before(graph.output_node()):
        graph.call_function(torch.zeros, (1,))
