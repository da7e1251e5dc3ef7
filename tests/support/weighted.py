"""Passes that read and rewrite weights, in the ways in which public ones are called."""

import copy

import torch
from torch import nn
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, InputSpec, TensorArgument
from torch.fx.passes.infra.pass_base import PassBase, PassResult
from torch.fx.passes.split_module import split_module

aten = torch.ops.aten


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.block = nn.Sequential(nn.Linear(3, 2))

    def forward(self, x):
        return self.block(x) * 2.0


class Counting(nn.Module):
    """In training, with a buffer of its own and those of a norm."""

    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(3)
        self.register_buffer("total", torch.ones(3))

    def forward(self, x):
        self.total.add_(x.sum(0))
        return self.norm(x).relu()


def _scaled_linears(program):
    names = program.graph_signature.inputs_to_parameters
    for node in program.graph.find_nodes(op="call_function", target=aten.mul.Tensor):
        source, factor = node.args
        if getattr(source, "target", None) is aten.linear.default and type(factor) is float and 0.1 < abs(factor) < 10:
            learnt = [each for each in source.args[1:] if each is not None]
            if all(len(each.users) == 1 for each in (source, *learnt)) and all(each.name in names for each in learnt):
                yield node, [names[each.name] for each in learnt], factor


def _fold(program, count):
    for node, targets, factor in list(_scaled_linears(program)):
        for target in targets[:count]:
            program.state_dict[target] = nn.Parameter(program.state_dict[target] * factor)
        node.target, node.args = aten.clone.default, node.args[:1]


def folds(exported_program):
    _fold(exported_program, 2)
    return exported_program


def forgets_bias(program: ExportedProgram):
    _fold(program, 1)


class ForgetsBias(PassBase):
    def __init__(self, edge_program):
        self.program = edge_program

    def call(self, graph_module):
        assert self.program.graph_module is graph_module
        _fold(self.program, 1)
        return PassResult(graph_module, True)


def lifts_scale(ep):
    """x * 2.0  ->  x * two, where `two` is a new buffer"""
    for node in ep.graph.find_nodes(op="call_function", target=aten.mul.Tensor):
        with ep.graph.inserting_before(next(iter(ep.graph.nodes))):
            two = ep.graph.placeholder("two")
        ep.graph_signature.input_specs.insert(0, InputSpec(InputKind.BUFFER, TensorArgument("two"), "two", True))
        ep.state_dict["two"], node.args = torch.tensor(node.args[1]), (node.args[0], two)
    return ep


def loses_a_weight(ep):
    ep.state_dict.popitem()


def drops_bias_input(gm):
    """It zeroes nothing, so the result is wrong, but the signature is not."""
    for node in gm.graph.find_nodes(op="call_function", target=aten.linear.default):
        bias, node.args = node.args[2], node.args[:2]
        gm.graph.erase_node(bias)


def drops_buffer_write(gm):
    for node in gm.graph.find_nodes(op="call_method", target="add_"):
        gm.graph.erase_node(node)


def doubles_momentum(model: nn.Module):
    model = copy.deepcopy(model)
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm1d):
            layer.momentum *= 2
    return model


def writes_back_input(gm):
    """The first of the buffers' new values becomes its old one."""
    output, first = gm.graph.output_node(), next(n for n in gm.graph.nodes if n.name == "b_total")
    at = next(at for at, node in enumerate(output.args[0]) if first in node.all_input_nodes)
    output.args = (tuple(first if index == at else node for index, node in enumerate(output.args[0])),)


def splits(gm):
    nodes = list(gm.graph.nodes)
    split = split_module(gm, gm, lambda node: 2 * nodes.index(node) // len(nodes))
    return split, list(split.children())


def only_for_eval(model: nn.Module):
    for layer in model.modules():
        assert not (isinstance(layer, nn.BatchNorm1d) and layer.training), "Only for eval!"


def relu_to_tanh(model: nn.Module):
    for name, layer in list(model.named_modules()):
        if isinstance(layer, nn.ReLU):
            model.set_submodule(name, nn.Tanh())


def halves_constants(gm):
    for node in gm.graph.find_nodes(op="get_attr"):
        owner, _, name = node.target.rpartition(".")
        getattr(gm.get_submodule(owner), name).data.mul_(0.5)


def removes_clones(gm):
    for node in gm.graph.find_nodes(op="call_function", target=aten.clone.default):
        node.replace_all_uses_with(node.args[0])


def _wrong(gm):
    gm = copy.deepcopy(gm)
    for node in gm.graph.find_nodes(op="call_function", target=aten.mul.Tensor):
        node.target = aten.add.Tensor
    gm.recompile()
    return gm


def returns_flag_first(gm):
    return True, _wrong(gm)


def returns_a_dict(gm):
    return {"module": _wrong(gm)}


def returns_a_closure(gm, example_inputs):
    wrong = _wrong(gm)
    return lambda *inputs: wrong(*inputs)


def returns_forward(gm, aot_example_inputs):
    assert len(aot_example_inputs) == len(gm.graph.find_nodes(op="placeholder"))
    return _wrong(gm).forward


def returns_statistics(gm):
    return {"nodes": list(gm.graph.nodes), "module": gm, "count": 0}


def reads_example_values(graph):
    for node in graph.nodes:
        if node.op == "placeholder" and node.meta["example_value"] is not None and not node.users:
            node.meta["unused"] = True


def swaps_sines(graph):
    for node in graph.find_nodes(op="call_function", target=aten.sin.default):
        node.target = aten.cos.default


def always_raises(graph):
    raise RuntimeError("no graph will do")
