"""Passes and backends with one planted fault each. The passes take Dynamo's graphs, and most rewrite `-x`."""

import ctypes
import itertools
import operator
import os

import torch

_calls = itertools.count()


def _tensor_calls(graph, *targets):
    return [node for node in graph.nodes if node.target in targets and torch.is_tensor(node.meta.get("example_value"))]


def _replace(graph, target, rule, keep_meta=False):
    for node in _tensor_calls(graph, target):
        with graph.inserting_before(node):
            result = rule(*(torch.fx.Proxy(a) if isinstance(a, torch.fx.Node) else a for a in node.args))
        node.replace_all_uses_with(result.node)
        result.node.meta.update(node.meta if keep_meta else {})
        graph.erase_node(node)


def _negations(rule):
    return lambda graph: _replace(graph, operator.neg, rule)


def _on_negation(act):
    return lambda graph: [act(graph, node) for node in _tensor_calls(graph, operator.neg)]


def _spin(*_):
    while True:
        pass


def _use_before_definition(graph, node):
    node.next.append(node)


def _misrecord(graph, node):
    node.meta["example_value"] = node.meta["example_value"].to(torch.complex64)


def _sometimes(graph, node):
    node.target = (torch.neg, torch.negative)[next(_calls) % 2]


sound = _negations(lambda x: x.neg())
value = _negations(lambda x: x.neg().abs())
dtype = _negations(lambda x: x.neg().double())
shape = _negations(lambda x: x.neg().unsqueeze(0))
python_type = _negations(lambda x: x.neg().tolist())
stride = _negations(lambda x: x.neg().contiguous())
mutation = _negations(lambda x: x.neg_().clone())
no_gradient = _negations(lambda x: x.detach().neg())
wrong_gradient = _negations(lambda x: x - 2 * x.detach())
signed_zero = _negations(lambda x: 0 - x)
graph_raises = _negations(lambda x: x.view(7, 11))
raises = _on_negation(lambda graph, node: node.meta["no such key"])
spins = _on_negation(_spin)
segfaults = _on_negation(lambda graph, node: ctypes.string_at(0))
exits = _on_negation(lambda graph, node: os._exit(7))
out_of_order = _on_negation(_use_before_definition)
stale_meta = _on_negation(_misrecord)
unstable = _on_negation(_sometimes)


def idle(graph):
    pass


def alias(graph):
    _replace(graph, "clone", lambda x: x)


def wrong_sine(graph):
    _replace(graph, "sin", lambda x: x.cos())


def wrong_product(graph):
    _replace(graph, operator.mul, lambda x, y: (x * y).roll(1))


def drops_assertion(graph):
    for node in graph.find_nodes(op="call_function", target=torch._assert_async):
        graph.erase_node(node)


def drops_output(graph):
    (output,) = graph.find_nodes(op="output")
    output.args = (output.args[0][:-1],)


def not_idempotent(graph):
    _replace(graph, operator.neg, lambda x: -x.clone(), keep_meta=True)


not_idempotent.idempotent = True


def wrong_backward(graph):
    """For stage aten, where only a backward graph has this op."""
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten.threshold_backward.default):
        node.replace_all_uses_with(node.args[0])


def _wrong_under_compile(x):
    return x if torch.compiler.is_compiling() or type(x) is not torch.Tensor else -x


def only_when_compiled(graph):
    for node in _tensor_calls(graph, operator.neg):
        node.target = _wrong_under_compile


def miscompiling_backend(module, example_inputs):
    """Takes tanh for sin."""
    for node in module.graph.nodes:
        if node.target in ("tanh", torch.tanh, torch.ops.aten.tanh.default):
            node.op, node.target = "call_function", torch.sin
    module.recompile()
    return module.forward


def negation_dropping_backend(module, example_inputs):
    for node in [*module.graph.find_nodes(op="call_method", target="neg"), *_tensor_calls(module.graph, operator.neg)]:
        node.op, node.target = "call_method", "clone"
    module.recompile()
    return module.forward


def _fail_with(error):
    def kernel(x):
        raise error

    return _on_negation(lambda graph, node: setattr(node, "target", kernel))


# The second stands in for the first, by raising what torch raises on a GPU.
allocates_a_petabyte = _negations(lambda x: x.new_zeros(1 << 50, dtype=torch.int8).sum() - x)
feigns_out_of_memory = _fail_with(torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 20.00 GiB"))
feigns_no_room_for_a_kernel = _fail_with(
    RuntimeError("CUDA error: out of memory\nCompile with `TORCH_USE_CUDA_DSA` to enable device-side assertions.")
)


def bakes_in_sizes(graph):
    """Takes each symbolic size for the value that it has now, and adds no guard."""
    for node in graph.find_nodes(op="placeholder"):
        if isinstance(size := node.meta["example_value"], torch.SymInt):
            for user in list(node.users):
                user.args = torch.fx.map_arg(
                    user.args, lambda a, node=node, size=size: size.node.hint if a is node else a
                )


def specialises_sizes(graph):
    """The same, soundly: `int` adds a guard."""
    for node in graph.find_nodes(op="placeholder"):
        if isinstance(size := node.meta["example_value"], torch.SymInt) and node.users:
            int(size)
    bakes_in_sizes(graph)


def size_baking_backend(module, example_inputs):
    bakes_in_sizes(module.graph)
    module.recompile()
    return module.forward


def _in_subgraphs(the_pass):
    return lambda graph: [the_pass(each.graph) for each in list(graph.owning_module.modules())[1:]]


nested_value = _in_subgraphs(value)
nested_stale_meta = _in_subgraphs(stale_meta)
nested_out_of_order = _in_subgraphs(out_of_order)
nested_unstable = _in_subgraphs(unstable)


def marks_negations(graph):
    """Sound, but leaves a form that no program has."""
    for node in _tensor_calls(graph, operator.neg):
        node.target = torch.negative


def mishandles_marked_negations(graph):
    for node in _tensor_calls(graph, torch.negative):
        node.target = torch.clone


def _retarget_negations(function, aten_op, *more):
    """For any stage. Like an Inductor pass, it leaves subgraphs to its caller."""

    def run(graph):
        for node in graph.nodes:
            if node.target is torch.ops.aten.neg.default:
                node.target, node.args = aten_op, (*node.args, *more)
            elif node.target is operator.neg:
                node.target = function

    return run


value_anywhere = _retarget_negations(torch.abs, torch.ops.aten.abs.default)
sound_anywhere = _retarget_negations(torch.neg, torch.ops.aten.mul.Tensor, -1)


def tidies_up(graph):
    for node in _tensor_calls(graph, operator.neg):
        if (inner := node.args[0]).target == "abs":
            node.args = inner.args
            if not inner.users:
                graph.erase_node(inner)


def both(module, example_inputs):
    """Miscompiles tanh, and traces the rest as a compiler would."""
    miscompiling_backend(module, example_inputs)
    return torch._dynamo.lookup_backend("aot_eager")(module, example_inputs)


def halves(module, example_inputs):
    return lambda *inputs: [each / 2 for each in module(*inputs)]


def wraps_indices(graph: torch.fx.Graph):
    for node in graph.find_nodes(op="call_method", target="index_select"):
        with graph.inserting_before(node):
            size = graph.call_method("size", node.args[:2])
            node.update_arg(2, graph.call_method("remainder", (node.args[2], size)))
