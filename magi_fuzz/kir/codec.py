"""A launch to and from strict JSON. A node is a list that starts with its tag, and a variable is its name."""

from __future__ import annotations

from dataclasses import fields
from typing import Any

from magi_fuzz.errors import UsageError
from magi_fuzz.fields import decode_number, encode_element, one_of, record, typed
from magi_fuzz.kir import nodes
from magi_fuzz.kir.kernel import Kernel, Launch
from magi_fuzz.kir.nodes import DTYPES, NUMBERS, Buffer, Const, Number, Type, Var
from magi_fuzz.kir.verifier import InvalidKernel, verify_launch
from magi_fuzz.program.dtypes import DTYPE_INFO

# After its tag come a node's fields, in order. Both are part of the corpus format.
_NODES: dict[str, Any] = {
    "const": Const,
    "program-id": nodes.ProgramId,
    "lanes": nodes.Lanes,
    "unary": nodes.Unary,
    "binary": nodes.Binary,
    "select": nodes.Select,
    "cast": nodes.Cast,
    "splat": nodes.Splat,
    "reduce": nodes.Reduce,
    "load": nodes.Load,
    "let": nodes.Let,
    "assign": nodes.Assign,
    "store": nodes.Store,
    "for": nodes.ForLoop,
    "if": nodes.IfThenElse,
}
_TAGS = {kind: tag for tag, kind in _NODES.items()}


def _encode(value: Any) -> Any:
    if isinstance(value, Var | Buffer):
        return value.name
    if isinstance(value, list):
        return list(map(_encode, value))
    if type(value) in _TAGS:
        return [_TAGS[type(value)], *(_encode(getattr(value, each.name)) for each in fields(value))]
    return encode_element(value) if isinstance(value, Number) else value


def to_json(launch: Launch) -> dict[str, Any]:
    """Plain data, ready for `json.dumps`."""
    parameters = []
    for each in launch.kernel.parameters:
        given = launch.arguments[each.name]
        values = {"values": _encode(list(given))} if isinstance(given, tuple) else {"scalar": _encode(given)}
        parameters.append({"name": each.name, "dtype": nodes.dtype_of(each), **values})
    kernel = launch.kernel
    return {"grid": list(launch.grid), "block": kernel.block, "parameters": parameters, "body": _encode(kernel.body)}


def _number(value: Any, dtype: str, where: str) -> Number:
    number: Number = decode_number(value, DTYPE_INFO[dtype].kind.__name__, where)
    return number


class _Decoder:
    def __init__(self) -> None:
        self.named: dict[str, Var | Buffer] = {}
        self.arguments: dict[str, Number | tuple[Number, ...]] = {}

    def parameter(self, value: Any) -> Var | Buffer:
        entry = record(value, "a parameter", ("name", "dtype"), ("values", "scalar"))
        name = typed(entry["name"], str, "a parameter's name")
        dtype = one_of(entry["dtype"], NUMBERS, f"the dtype of {name}")
        if ("values" in entry) == ("scalar" in entry):
            raise UsageError(f"the parameter {name} needs exactly one of 'values' and 'scalar'")
        if "scalar" in entry:
            self.arguments[name], self.named[name] = _number(entry["scalar"], dtype, name), Var(name, Type(dtype))
        else:
            self.arguments[name] = tuple(_number(item, dtype, name) for item in typed(entry["values"], list, name))
            self.named[name] = Buffer(name, dtype)
        return self.named[name]

    def look_up(self, name: Any, kind: type) -> Any:
        found = self.named.get(typed(name, str, "a name"))
        if not isinstance(found, kind):
            raise UsageError(f"{name!r:.60} is not a {'buffer' if kind is Buffer else 'variable'} declared earlier")
        return found

    def expression(self, value: Any) -> Any:
        return self.look_up(value, Var) if isinstance(value, str) else self.node(value, nodes.Expression)

    def scope(self, value: Any) -> nodes.Scope:
        return [self.node(statement, nodes.Statement) for statement in typed(value, list, "a scope")]

    def node(self, value: Any, expected: Any) -> Any:
        tags = [tag for tag, kind in _NODES.items() if issubclass(kind, expected)]
        tag, *parts = typed(value, list, "a node") or [""]
        kind = _NODES[one_of(tag, tags, "a node's tag")]
        names = [each.name for each in fields(kind)]
        if len(parts) != len(names):
            raise UsageError(f"after {tag!r} must come: {', '.join(names) or 'nothing'}")
        given = dict(zip(names, parts, strict=True))
        for name in kind.OPERANDS:
            if given[name] is not None or name not in ("mask", "other"):
                given[name] = self.expression(given[name])
        if "dtype" in given:
            given["dtype"] = one_of(given["dtype"], DTYPES, f"the dtype of a {tag}")
        if kind is Const:
            given["value"] = _number(given["value"], given["dtype"], "a constant")
        if "buffer" in given:
            given["buffer"] = self.look_up(given["buffer"], Buffer)
        if kind in (nodes.Let, nodes.ForLoop):
            name = typed(given["var"], str, "a name")
            self.named[name] = Var(name, given["value"].type if kind is nodes.Let else nodes.INDEX)
        if "var" in given:
            given["var"] = self.look_up(given["var"], Var)
        return kind(**given | {name: self.scope(given[name]) for name in kind.SCOPES})


def from_json(value: Any) -> Launch:
    """Raises UsageError, naming the cause, unless this is a launch that verifies."""
    entry, decoder = record(value, "the kernel", ("grid", "block", "parameters", "body")), _Decoder()
    parameters = tuple(map(decoder.parameter, typed(entry["parameters"], list, "parameters")))
    grid = tuple(typed(size, int, "a size of the grid") for size in typed(entry["grid"], list, "grid"))
    launch = Launch(Kernel(parameters, entry["block"], decoder.scope(entry["body"])), grid, decoder.arguments)
    try:
        verify_launch(launch)
    except InvalidKernel as error:
        raise UsageError(f"the kernel is not valid: {error}") from None
    return launch
