"""What sort of call a node is, in any spelling: function, method, operator, ATen op or `torch.nn` module."""

import inspect
import operator

import torch
from torch import nn
from torch._ops import OpOverload, OpOverloadPacket
from torch.fx import GraphModule, Node
from torch.fx.node import Argument

_TORCH_MODULES = ("_operator", "torch._C", "torch.functional", "torch.nn.functional")
_ACTIVATIONS = "ReLU ReLU6 ELU GELU SiLU Mish Sigmoid Tanh Softplus Hardtanh Hardswish Hardsigmoid"
_ACTIVATION_MODULES = {getattr(nn, name): name.lower() for name in _ACTIVATIONS.split()} | {nn.LeakyReLU: "leaky_relu"}


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


RESHAPES = names("view reshape _unsafe_view flatten")
SIZE_QUERIES = names("size shape sym_size")
CASTS = names("to _to_copy convert_element_type float double half bfloat16 long int short bool")
_ELEMENTWISE = frozenset(_ACTIVATION_MODULES.values()) | names(
    """abs neg sign sgn square sqrt rsqrt reciprocal exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan
    sinh cosh erf erfc floor ceil round trunc frac clamp clip clamp_min clamp_max nan_to_num selu celu isnan isinf
    isfinite logical_not bitwise_not invert add sub rsub mul div truediv floordiv floor_divide mod remainder fmod pow
    maximum minimum atan2 copysign lerp addcmul addcdiv lt le gt ge eq ne and_ or_ xor bitwise_and bitwise_or
    bitwise_xor logical_and logical_or logical_xor"""
)


def op_name(node: Node) -> str:
    """`relu` for `torch.relu`, `x.relu()`, `aten.relu.default` and `nn.ReLU()`. Empty for what is not torch's own."""
    target = node.target
    if node.op == "call_method":
        return str(target)
    if node.op == "call_module":
        return _activation_name(node)
    if node.op != "call_function":
        return ""
    if isinstance(target, OpOverload):
        return target._opname if target.namespace in ("aten", "prims") else ""
    if isinstance(target, OpOverloadPacket):
        return target.__name__ if target._qualified_op_name.startswith("aten::") else ""
    if target is getattr:
        return "shape" if node.args[1] == "shape" else "getattr"
    module = getattr(target, "__module__", None) or ""
    is_torch_own = (module == "torch" and inspect.isbuiltin(target)) or module.startswith(_TORCH_MODULES)
    return getattr(target, "__name__", "") if is_torch_own else ""


def _activation_name(node: Node) -> str:
    module = attribute(node)
    if not isinstance(module, nn.Module) or module._forward_hooks or module._forward_pre_hooks:
        return ""
    name = _ACTIVATION_MODULES.get(type(module), "")
    return f"{name}_" if name and getattr(module, "inplace", False) else name


def attribute(node: Node) -> object:
    """What a `get_attr` or `call_module` node names, or None if its graph has no module."""
    owner = node.graph.owning_module
    return None if owner is None else operator.attrgetter(str(node.target))(owner)


def blocks_of(node: Node) -> list[GraphModule]:
    """The branches of a `cond`, or the test and body of a `while_loop`."""
    if node.target is not torch.ops.higher_order.cond and node.target is not torch.ops.higher_order.while_loop:
        return []
    found = [attribute(argument) for argument in node.all_input_nodes if argument.op == "get_attr"]
    return [block for block in found if isinstance(block, GraphModule)]


def argument_at(node: Node, index: int, keyword: str) -> Argument:
    return node.args[index] if index < len(node.args) else node.kwargs.get(keyword)


def subject(node: Node) -> Node | None:
    """The tensor that a method is called on, or a function's first argument."""
    first = argument_at(node, 0, "input")
    return first if isinstance(first, Node) else None


def is_reshape(node: Node) -> bool:
    """`x.view(torch.int32)` is not one."""
    arguments = (*node.args, *node.kwargs.values())
    return op_name(node) in RESHAPES and not any(isinstance(argument, torch.dtype) for argument in arguments)


def is_elementwise(node: Node) -> bool:
    """Each element of the result comes from the same place in its broadcast operands. The call may be in place."""
    name = op_name(node)
    if name in CASTS:
        return len(node.all_input_nodes) == 1 and node.kwargs.get("memory_format") in (None, torch.preserve_format)
    return name in _ELEMENTWISE
