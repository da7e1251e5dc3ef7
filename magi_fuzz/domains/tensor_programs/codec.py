"""A program to and from strict JSON, in a form that survives reformatting by other tools.

Such tools turn 2.0 into 2 and round integers past 2**53, so those numbers are written as text.
"""

from __future__ import annotations

import keyword
import math
import re
from dataclasses import asdict
from typing import Any

from magi_fuzz.errors import UsageError
from magi_fuzz.fields import EXACT_IN_JSON, decode_number, encode_element, one_of, plain_name, record, typed
from magi_fuzz.program.data import Program
from magi_fuzz.program.dtypes import DTYPE_INFO, DTYPES
from magi_fuzz.program.form import check_form
from magi_fuzz.program.inputs import ROLES, Call, Fill, Input, Scalar, Shared, TensorInput
from magi_fuzz.program.printer import BLOCK_ROLES
from magi_fuzz.program.steps import BUILT_INS, Block, Constant, Ref, Step

_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
# Names that the printed source needs for itself.
_RESERVED = {"torch", "F", "fill", "calls", "program", "slice", "_", "__debug__"}
_RESERVED |= {op.partition(".")[2] for op in BUILT_INS}
_BLOCK_PREFIXES = tuple(f"{role}_" for roles in BLOCK_ROLES for role in roles)
_MOST_DIMENSIONS = 64
_TENSOR_KEYS = ("dtype", "shape", "strides", "offset", "requires_grad", "role", "attribute", "values", "fill", "shares")


def _encode_argument(value: Any) -> Any:
    match value:
        case Ref(name):
            return {"ref": name}
        case Constant(name):
            return {"torch": name}
        case Block(parameters, steps, result):
            fields = {"parameters": list(parameters), "steps": list(map(_encode_step, steps))}
            return {"block": {**fields, "return": result if isinstance(result, str) else list(result)}}
        case list():
            return [_encode_argument(item) for item in value]
        case tuple():
            return {"tuple": _encode_argument(list(value))}
        case slice():
            return {"slice": _encode_argument([value.start, value.stop, value.step])}
        case float() if not math.isfinite(value) or value.is_integer():
            return {"float": repr(value)}
        case int() if abs(value) > EXACT_IN_JSON:
            return {"int": str(value)}
    return {"ellipsis": True} if value is ... else value


def _decode_argument(value: Any, where: str) -> Any:
    if isinstance(value, list):
        return [_decode_argument(item, where) for item in value]
    if not isinstance(value, dict):
        return value
    match [(plain_name(key), item) for key, item in value.items()]:
        case [("ref", name)]:
            return Ref(_name(name, where))
        case [("torch", name)]:
            return Constant(one_of(name, Constant.names(), where))
        case [("tuple", list() as items)]:
            return tuple(_decode_argument(items, where))
        case [("slice", [_, _, _] as parts)]:
            return slice(*_decode_argument(parts, where))
        case [("float" | "int" as kind, number)]:
            return decode_number(number, kind, where)
        case [("block", fields)]:
            return _decode_block(record(fields, f"{where}: a block", ("parameters", "steps", "return")), where)
        case [("ellipsis", True)]:
            return ...
    raise UsageError(f"{where} has the unknown argument {value!r:.60}")


def _decode_block(entry: dict[str, Any], where: str) -> Block:
    def names(key: str) -> tuple[str, ...]:
        return tuple(_name(name, where) for name in typed(entry[key], list, f"{where}: a block's {key}"))

    steps = typed(entry["steps"], list, f"{where}: a block's steps")
    return Block(
        names("parameters"),
        tuple(_decode_step(step, f"{where}.{number}") for number, step in enumerate(steps, 1)),
        _name(entry["return"], where) if isinstance(entry["return"], str) else names("return"),
    )


def _identifier(value: Any, where: str) -> str:
    if not _IDENTIFIER.fullmatch(typed(value, str, where)) or keyword.iskeyword(value):
        raise UsageError(f"{where}: {value!r:.60} is not a name")
    return str(value)


def _name(value: Any, where: str) -> str:
    if _identifier(value, where) in _RESERVED or value.endswith("_storage") or value.startswith(_BLOCK_PREFIXES):
        raise UsageError(f"{where}: the name {value!r:.60} is reserved")
    return str(value)


def _count(value: Any, where: str) -> int:
    if not 0 <= typed(value, int, where) < 2**63:
        raise UsageError(f"{where} must not be negative, and must fit an int64")
    return int(value)


def _counts(value: Any, where: str) -> tuple[int, ...]:
    if len(typed(value, list, where)) > _MOST_DIMENSIONS:
        raise UsageError(f"{where} has {len(value):,} dimensions, and the limit is {_MOST_DIMENSIONS}")
    return tuple(_count(item, where) for item in value)


def _encode_input(name: str, spec: Input) -> dict[str, Any]:
    if not isinstance(spec, TensorInput):
        return {"name": name, "scalar": _encode_argument(spec)}
    entry: dict[str, Any] = {"name": name, "dtype": spec.dtype, "shape": list(spec.shape)}
    if spec.strides is not None:
        entry["strides"] = list(spec.strides)
    entry |= {key: getattr(spec, key) for key in ("offset", "requires_grad", "role", "attribute") if getattr(spec, key)}
    if isinstance(spec.data, Shared):
        return entry | {"shares": spec.data.name}
    if isinstance(spec.data, Fill):
        return entry | {"fill": asdict(spec.data)}
    return entry | {"values": [encode_element(value) for value in spec.data]}


def _decode_data(entry: dict[str, Any], earlier: Call, where: str) -> tuple[Scalar, ...] | Fill | Shared:
    if sum(key in entry for key in ("values", "fill", "shares")) != 1:
        raise UsageError(f"{where} needs exactly one of 'values', 'fill' and 'shares'")
    if "shares" in entry:
        owner = earlier.get(typed(entry["shares"], str, f"{where}: shares"))
        if not isinstance(owner, TensorInput) or isinstance(owner.data, Shared):
            raise UsageError(f"{where} must share with an earlier tensor that has values of its own")
        return Shared(entry["shares"])
    if "fill" in entry:
        fields = record(entry["fill"], f"{where}: fill", ("count", "seed", "low", "high", "divisor"))
        fill = Fill(**{key: typed(value, int, f"{where}: fill's {key}") for key, value in fields.items()})
        if fill.count < 0 or fill.low > fill.high or fill.divisor < 1:
            raise UsageError(f"{where}: a fill needs count >= 0, low <= high and divisor >= 1")
        return fill
    kind = DTYPE_INFO[entry["dtype"]].kind.__name__
    return tuple(decode_number(value, kind, where) for value in typed(entry["values"], list, f"{where}: values"))


def _decode_tensor(entry: dict[str, Any], earlier: Call, where: str) -> TensorInput:
    entry = record(entry, where, ("name", "dtype", "shape"), _TENSOR_KEYS)
    entry["dtype"] = one_of(entry["dtype"], DTYPES, f"{where}: dtype")
    spec = TensorInput(
        entry["dtype"],
        _counts(entry["shape"], f"{where}: shape"),
        _decode_data(entry, earlier, where),
        _counts(entry["strides"], f"{where}: strides") if "strides" in entry else None,
        _count(entry.get("offset", 0), f"{where}: offset"),
        typed(entry.get("requires_grad", False), bool, f"{where}: requires_grad"),
        one_of(entry["role"], ROLES, f"{where}: role") if "role" in entry else "",
        typed(entry.get("attribute", ""), str, f"{where}: attribute"),
    )
    if len(spec.effective_strides) != len(spec.shape):
        raise UsageError(f"{where} has {len(spec.shape)} sizes but {len(spec.effective_strides)} strides")
    if spec.numel and not isinstance(spec.data, Shared) and spec.stored < spec.reach:
        raise UsageError(f"{where} needs {spec.reach} values but has {spec.stored}")
    return spec


def _decode_call(entries: Any, where: str) -> Call:
    call: dict[str, Input] = {}
    for number, given in enumerate(typed(entries, list, where), 1):
        entry = record(given, f"input {number} of {where}", ("name",), ("scalar", *_TENSOR_KEYS))
        name = _name(entry["name"], f"an input's name in {where}")
        if name in call:
            raise UsageError(f"{where} gives the input {name} twice")
        if "scalar" in entry:
            scalar = _decode_argument(record(entry, f"input {name}", ("name", "scalar"))["scalar"], f"input {name}")
            if not isinstance(scalar, Scalar):
                raise UsageError(f"input {name} must be a number")
            call[name] = scalar
        else:
            call[name] = _decode_tensor(entry, call, f"input {name}")
    return call


def _encode_step(step: Step) -> dict[str, Any]:
    entry: dict[str, Any] = {}
    if step.result is not None:
        entry["let"] = step.result if isinstance(step.result, str) else list(step.result)
    entry |= {"op": step.op, "args": _encode_argument(list(step.args))}
    if step.kwargs:
        entry["kwargs"] = {key: _encode_argument(value) for key, value in step.kwargs.items()}
    return entry


def _decode_step(value: Any, where: str) -> Step:
    entry = record(value, where, ("op", "args"), ("let", "kwargs"))
    for part in typed(entry["op"], str, f"{where}: op").split("."):
        _identifier(part, f"{where}: op")
    result = entry.get("let")
    if isinstance(result, list) and result:
        result = tuple(_name(name, where) for name in result)
    elif result is not None:
        result = _name(result, where)
    kwargs = typed(entry.get("kwargs", {}), dict, f"{where}: kwargs")
    return Step(
        entry["op"],
        tuple(_decode_argument(typed(entry["args"], list, f"{where}: args"), where)),
        {_identifier(key, where): _decode_argument(item, where) for key, item in kwargs.items()},
        result,
    )


def encode(program: Program) -> dict[str, Any]:
    return {
        "calls": [[_encode_input(name, spec) for name, spec in call.items()] for call in program.calls],
        "steps": [_encode_step(step) for step in program.steps],
        "outputs": list(program.outputs),
        **({"dynamic": True} if program.dynamic else {}),
    }


def decode(value: Any) -> Program:
    entry = record(value, "the program", ("calls", "steps", "outputs"), ("dynamic",))
    calls = tuple(_decode_call(call, f"call {n}") for n, call in enumerate(typed(entry["calls"], list, "calls"), 1))
    if len({tuple(call) for call in calls}) != 1:
        raise UsageError("the program needs at least one call, and every call must name the same inputs in order")
    steps = tuple(_decode_step(step, f"step {n}") for n, step in enumerate(typed(entry["steps"], list, "steps"), 1))
    outputs = tuple(_name(name, "outputs") for name in typed(entry["outputs"], list, "outputs"))
    program = Program(calls, steps, outputs, typed(entry.get("dynamic", False), bool, "dynamic"))
    check_form(program)
    return program
