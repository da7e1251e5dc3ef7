"""A user's function or module as a Program. Dynamo reads it, so no op needs a rule of its own."""

from __future__ import annotations

import contextlib
import itertools
import operator
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch.fx import GraphModule, Node, map_arg
from torch.utils._pytree import tree_leaves

from magi_fuzz.errors import UsageError
from magi_fuzz.program import ops, placement
from magi_fuzz.program.checked import check_defined, is_defined, is_rejected
from magi_fuzz.program.data import Program
from magi_fuzz.program.form import check_form
from magi_fuzz.program.inputs import BUFFER, CONSTANT, PARAMETER, Call, Shared, TensorInput
from magi_fuzz.program.steps import COND, WHILE_LOOP, Block, Constant, Ref, Step, map_leaves
from magi_fuzz.program.tensors import as_inputs, duplicate, random_states
from magi_fuzz.stages.pipeline import compile_function

_IN_PLACE_ON_NUMBERS = {getattr(operator, f"i{name}"): getattr(operator, name) for name in ("add", "sub", "mul")}
# Dynamo adds these for the sizes that depend on data, and adds them again when the Program is compiled.
_BOOKKEEPING = frozenset({"_assert_scalar", "sym_constrain_range_for_size", "_check_is_size"})
_LOGGING = frozenset({"_log_api_usage_once", "_record_function_enter_new", "_record_function_exit", "_check"})


class NotImportable(UsageError):
    """The program may be fine, but a Program cannot hold it."""


def _value(node: Any) -> Any:
    return node.meta.get("example_value", node.meta.get("val")) if isinstance(node, Node) else node


def as_literal(leaf: Any) -> Any:
    device_types = "cuda", placement.device_in_use().partition(":")[0]
    if isinstance(leaf, torch.dtype | torch.memory_format):
        if (name := str(leaf).removeprefix("torch.")) in Constant.names():
            return Constant(name)
    elif isinstance(leaf, torch.device) or (isinstance(leaf, str) and leaf.partition(":")[0] in device_types):
        return "cpu"  # `Program.on` moves it
    elif leaf is ... or type(leaf) in (bool, int, float, str, type(None)):
        return leaf
    raise NotImportable(f"it passes {leaf!r:.60} to an op")


def _plain(argument: Any) -> Any:
    """FX has list types of its own."""
    if isinstance(argument, list | tuple):
        return (list if isinstance(argument, list) else tuple)(map(_plain, argument))
    return argument


def _gives_unaided(node: Node, dtype: torch.dtype) -> bool:
    """Whether the call has a result of this dtype without autocast."""
    args, kwargs = map_arg((node.args, node.kwargs), _value)
    function: Any = getattr(torch.Tensor, str(node.target)) if node.op == "call_method" else node.target
    try:
        with next(each for each in tree_leaves(args) if isinstance(each, torch.Tensor)).fake_mode:  # type: ignore[attr-defined]
            result = tree_leaves(function(*args, **kwargs))[0]
    except Exception:
        return False
    # A fake product lets mixed dtypes through.
    is_product = re.search("mm|matmul|linear|conv|attention|einsum", str(node.target))
    return bool(result.dtype == dtype and not is_product)


class NodeReader:
    """Turns one graph's nodes into steps. `known` holds a Ref, or a tuple of them, for each node."""

    def __init__(
        self, module: GraphModule, given: Sequence[Any], names: Iterator[str], attributes: dict[Node, Ref] | None = None
    ) -> None:
        self._module, self._names = module, names
        self.known: dict[Node, Any] = dict(zip(module.graph.find_nodes(op="placeholder"), given, strict=True))
        self.known |= attributes or {}
        self.steps: list[Step] = []
        self.outputs: tuple[str, ...] = ()
        self._has_gradients, self._autocasts = True, [False]
        for node in module.graph.nodes:
            if node.op == "output":
                returned = node.args[0] if isinstance(node.args[0], list | tuple) else (node.args[0],)
                self.outputs = tuple(self.known[each].name for each in returned)
            elif node.op.startswith("call") and not self._changes_mode(node):
                self._read(node)

    def _changes_mode(self, node: Node) -> bool:
        """Or does nothing that a result shows."""
        name = getattr(node.target, "_opname", None) or getattr(node.target, "__name__", "")
        if name == "_set_grad_enabled":
            self._has_gradients = bool(node.args[0])
        elif name == "_enter_autocast":
            self._autocasts.append(bool((*node.args, True, True)[2]))
        elif name == "_exit_autocast":
            self._autocasts.pop()
        else:
            return name in _BOOKKEEPING | _LOGGING
        return True

    def _converted(self, operand: Ref, method: str, *arguments: Any) -> Ref:
        self.steps.append(Step(f"Tensor.{method}", (operand, *arguments), {}, name := next(self._names)))
        return Ref(name)

    def _operands_in_mode(self, node: Node) -> dict[str, Ref]:
        """As `no_grad` and autocast leave them. Whatever its rule for an op, autocast casts to the result's dtype."""
        if self._has_gradients and not self._autocasts[-1]:
            return {}
        result = next(iter(tree_leaves(_value(node))), None)
        tensors = {each: value for each in node.all_input_nodes if isinstance(value := _value(each), torch.Tensor)}
        if not isinstance(result, torch.Tensor):
            return {}
        is_cast = self._autocasts[-1] and result.is_floating_point() and not _gives_unaided(node, result.dtype)
        found = {}
        for each, value in tensors.items():
            operand = self.known[each]
            if value.requires_grad and not self._has_gradients:
                operand = self._converted(operand, "detach")
            if is_cast and value.is_floating_point() and value.dtype != result.dtype:
                operand = self._converted(operand, "to", as_literal(result.dtype))
            found[self.known[each].name] = operand
        return found

    def _argument(self, argument: Any) -> Any:
        def leaf(each: Any) -> Any:
            if isinstance(each, Node) and each not in self.known:
                raise NotImportable(f"it reads the attribute {each.target}")
            return self.known[each] if isinstance(each, Node) else as_literal(each)

        return map_leaves(_plain(argument), leaf)

    def _block(self, node: Any, parameters: int, captured: Any, single: bool = False) -> Block:
        names = tuple(itertools.islice(self._names, parameters))
        given = [*map(Ref, names), *self._argument(captured)]
        inner = NodeReader(getattr(self._module, node.target), given, self._names)
        return Block(names, tuple(inner.steps), inner.outputs[0] if single else inner.outputs)

    def _call(self, node: Node) -> Step:
        target: Any = node.target
        args: Any = node.args
        if node.op == "call_module":
            raise NotImportable(f"Dynamo keeps the module {target} whole")
        if target is torch.ops.higher_order.cond:
            return Step(COND, (self._argument(args[0]), *(self._block(each, 0, args[3]) for each in args[1:3])))
        if target is torch.ops.higher_order.while_loop:
            test, body = (self._block(each, len(args[2]), args[3], each is args[0]) for each in args[:2])
            return Step(WHILE_LOOP, (test, body, tuple(self._argument(args[2]))))
        if target is getattr:
            return Step(f"Tensor.{args[1]}", (self._argument(args[0]),))
        if not isinstance(_value(node), torch.Tensor):
            target = _IN_PLACE_ON_NUMBERS.get(target, target)
        if isinstance(target, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
            ops.trust(["::".join(str(target).split(".")[:2])])
        op = f"Tensor.{target}" if node.op == "call_method" else ops.spelling(target)
        if op is None:
            raise NotImportable(f"it calls {getattr(target, '__name__', target)}, which is not a tensor operation")
        unsaid = ("layout", "device") if Step(op, ()).is_factory else ("layout",)
        kwargs = {key: self._argument(value) for key, value in node.kwargs.items() if key not in unsaid}
        if op.startswith("F.") and len(args) > 1 and args[-1] is True and _value(node) is _value(args[0]):
            args, kwargs = args[:-1], kwargs | {"inplace": True}
        return Step(op, self._argument(args), kwargs)

    def _read(self, node: Node) -> None:
        source = self.known.get(node.args[0]) if node.args and isinstance(node.args[0], Node) else None
        if node.target is operator.getitem and isinstance(source, tuple):
            self.known[node] = source[self._argument(node.args[1])]
            return
        step, value = self._call(node), _value(node)
        step = step.substituted(self._operands_in_mode(node))
        if value is None:
            self.steps.append(step)
        elif ops.is_in_place(replace(step, result="any")) and not isinstance(value, list | tuple):
            self.known[node] = Ref(ops.writes(step)[0])
            self.steps.append(step)
        elif step.mutates and step.name.startswith("_foreach_"):
            self.known[node] = tuple(map(Ref, ops.writes(step)))
            self.steps.append(step)
        elif isinstance(value, list | tuple) and not isinstance(value, torch.Size):
            names = tuple(itertools.islice(self._names, len(value)))
            self.known[node] = tuple(map(Ref, names))
            self.steps.append(replace(step, result=names))
        else:
            self.known[node] = Ref(name := next(self._names))
            self.steps.append(replace(step, result=name))


def _size_queries(module: GraphModule) -> dict[int, tuple[int, int]]:
    """For each input of the graph that is the size of another: which one, and in which dimension."""
    values = [_value(node) for node in module.graph.find_nodes(op="placeholder")]
    places = {
        str(size): (position, dim)
        for position, value in reversed(list(enumerate(values)))
        for dim, size in enumerate(getattr(value, "shape", ()))
    }
    return {at: places[str(v)] for at, v in enumerate(values) if isinstance(v, torch.SymInt) and str(v) in places}


def _program(module: GraphModule, calls: Sequence[Call], dynamic: bool, prefix: str) -> Program:
    inputs, sizes = module.graph.find_nodes(op="placeholder"), _size_queries(module)
    names = [f"{prefix}x{position}" for position in range(len(inputs))]
    reader = NodeReader(module, list(map(Ref, names)), (f"{prefix}v{number}" for number in itertools.count()))
    needed = {name for step in reader.steps for name in step.reads} | set(reader.outputs)
    queries = [
        Step("Tensor.size", (Ref(names[owner]), dim), {}, names[at])
        for at, (owner, dim) in sizes.items()
        if names[at] in needed
    ]
    needed = (needed | {query.reads[0] for query in queries}) - {names[at] for at in sizes}

    stored = [spec.data for call in calls for spec in call.values() if isinstance(spec, TensorInput)]
    needed |= {each.name for each in stored if isinstance(each, Shared)}
    kept = tuple({name: spec for name, spec in call.items() if name in needed} for call in calls)
    return Program(kept, (*queries, *reader.steps), reader.outputs, dynamic)


def roles_in(model: Any) -> dict[int, tuple[str, str]]:
    """For each tensor that a module holds, by its id: its role and its name."""
    if not isinstance(model, torch.nn.Module):
        return {}
    plain = [
        (f"{path}.{key}".lstrip("."), each) for path, part in model.named_modules() for key, each in vars(part).items()
    ]
    groups = ((CONSTANT, plain), (BUFFER, model.named_buffers()), (PARAMETER, model.named_parameters()))
    return {id(each): (role, name) for role, named in groups for name, each in named if isinstance(each, torch.Tensor)}


def attribute_path(name: str) -> str:
    """A Sequential numbers its layers, which a module's own attributes cannot be."""
    return f"layers.{name}" if name[:1].isdigit() else name


def _with_state(program: Program, roles: dict[str, tuple[str, str]]) -> Program:
    """Or as it is, if a module cannot hold them so."""
    state = {
        name: replace(spec, role=roles[name][0], attribute=attribute_path(roles[name][1]))
        for name, spec in program.calls[-1].items()
        if name in roles and isinstance(spec, TensorInput) and spec.is_compact
    }
    stateful = replace(program, calls=tuple({**call, **state} for call in program.calls))
    try:
        check_form(stateful)
    except UsageError:
        return program
    return stateful if not (state and program.mutates) or is_defined(stateful) else program


def _side_by_side(parts: Sequence[Program]) -> Program:
    call = {name: spec for part in parts for name, spec in part.calls[-1].items()}
    steps = tuple(step for part in parts for step in part.steps)
    return Program((call,), steps, tuple(name for part in parts for name in part.outputs))


class _Graphs:
    """A backend that keeps each graph, with its calls. With `side_by_side`, no two graphs share a name."""

    def __init__(self, side_by_side: bool = False, held: dict[int, tuple[str, str]] | None = None) -> None:
        self._side_by_side, self._held = side_by_side, held or {}
        # With the one that ran last at the end: the prefix of its names, and its calls.
        self.seen: dict[GraphModule, tuple[str, list[Call]]] = {}
        self.roles: dict[str, tuple[str, str]] = {}
        self.has_drawn = False
        # Whether a graph runs on copies, and so leaves the user's tensors as they are.
        self.copies = True

    def compile(self, module: GraphModule, example_inputs: Sequence[Any]) -> Callable[..., Any]:
        def run(*arguments: Any) -> Any:
            new = f"g{len(self.seen)}" if self._side_by_side else "", list[Call]()
            prefix, earlier = self.seen.pop(module, new)
            named = {f"{prefix}x{at}": each for at, each in enumerate(arguments)}
            self.seen[module] = prefix, [*earlier, as_inputs(named)]
            if not self._side_by_side:
                self.roles.clear()
            self.roles.update({name: self._held[id(each)] for name, each in named.items() if id(each) in self._held})
            before, results = random_states(), module(*(duplicate(arguments) if self.copies else arguments))
            self.has_drawn |= random_states() != before
            return results

        return run

    def programs(self, dynamic: bool, last_only: bool) -> list[Program]:
        if not self.seen:
            raise NotImportable("it has no tensor operation")
        graphs = list(self.seen.items())[-1 if last_only else 0 :]
        return [_program(module, given, dynamic, prefix) for module, (prefix, given) in graphs]


@contextlib.contextmanager
def _importing() -> Iterator[None]:
    try:
        torch._dynamo.reset()
        yield
    except NotImportable:
        raise
    except Exception as error:
        placement.require_usable(error)
        raise NotImportable(next(iter(str(error).strip().splitlines()), type(error).__name__)[:200]) from error


def import_rejected(function: Callable[..., Any], arguments: Sequence[Any]) -> Program:
    """For a call that eager rejects when it runs, and not already when it is traced. Raises NotImportable."""
    with _importing():
        graphs = _Graphs()
        with contextlib.suppress(Exception):
            compile_function(function, graphs.compile, False)(*arguments)
        check_form(program := graphs.programs(dynamic=False, last_only=True)[0])
        if not is_rejected(program):
            raise NotImportable("its graph does not hold the call that raises")
    return program


def import_graphs(run: Callable[[Callable[[Any], Any]], None], dynamic: bool) -> list[Program]:
    """`run` is given a function that compiles. Of the graphs that it then meets, those that a Program can hold."""
    graphs, found = _Graphs(), []
    graphs.copies = False
    with contextlib.suppress(NotImportable), _importing():
        run(lambda function: compile_function(function, graphs.compile, dynamic or None, fullgraph=False))
    for module, (_, calls) in graphs.seen.items():
        with contextlib.suppress(NotImportable), _importing():
            check_form(program := _program(module, calls, dynamic, ""))
            check_defined(program)
            found.append(program)
    return found


def import_with_dynamo(
    function: Callable[..., Any],
    calls: Sequence[Sequence[Any]],
    dynamic: bool,
    in_pieces: bool = False,
    may_draw: bool = False,
) -> Program:
    """Of the calls, it keeps those that Dynamo runs on the same graph as the last. Raises NotImportable.

    With `in_pieces` the function may break the graph. The Program then holds its graphs side by side.
    """
    graphs = _Graphs(in_pieces, roles_in(function))
    with _importing():
        compiled = compile_function(function, graphs.compile, dynamic, fullgraph=not in_pieces)
        for arguments in calls:
            compiled(*arguments)
        parts = graphs.programs(dynamic, last_only=not in_pieces)
        program = _side_by_side(parts) if in_pieces else parts[0]
        if graphs.has_drawn and not (may_draw and program.draws):
            raise NotImportable("it draws random numbers")
        check_form(program)
        check_defined(program)
    # A repro script tries several seeds only on a function.
    return program if graphs.has_drawn else _with_state(program, graphs.roles)
