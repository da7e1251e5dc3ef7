"""A saved case, to and from its JSON file. Every released version of this format must go on loading."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from magi_fuzz.corpus import limits
from magi_fuzz.domains.tensor_programs import codec
from magi_fuzz.errors import UsageError
from magi_fuzz.fields import conflict_in, one_of, plain_name, record, typed
from magi_fuzz.kir.codec import from_json, to_json
from magi_fuzz.kir.kernel import Launch
from magi_fuzz.oracles.kinds import KINDS
from magi_fuzz.program.data import Program, ProgramFile
from magi_fuzz.trial.verdict import KERNEL, Case, EarlierCalls, Origin, TargetName

# Format 2 adds `hash_seed` and `earlier`, and has other cotangents. A case stays in the format that it was saved in.
FORMAT = 2
STATUSES = ("new", "known", "fixed", "ignored")
_LINE_WIDTH = 116


@dataclass(frozen=True)
class SavedCase:
    id: str
    case: Case
    kind: str
    blame: str
    title: str
    expected: str = ""
    actual: str = ""
    # The passes that were being fuzzed, which a compiler's failure usually does not need.
    found_while_fuzzing: tuple[str, ...] = ()
    versions: Mapping[str, str] = field(default_factory=dict)
    status: str = "new"
    note: str = ""
    # The GPU that reproduced a failure which was found under emulation.
    confirmed_on: str = ""
    origin: Origin = field(default_factory=Origin)

    @property
    def emulated(self) -> bool:
        return self.case.backend == "emulated-gpu" and not self.confirmed_on


def layout(value: Any, indent: str = "") -> str:
    """JSON with whatever fits on a line kept on one, so that a step or an input reads at a glance."""
    compact = json.dumps(value, allow_nan=False)
    nested = isinstance(value, dict) or (isinstance(value, list) and any(isinstance(v, dict | list) for v in value))
    if not nested or len(indent) + len(compact) <= _LINE_WIDTH - 14:
        return compact
    inner = indent + "  "
    if isinstance(value, dict):
        items, brackets = [f"{json.dumps(key)}: {layout(item, inner)}" for key, item in value.items()], "{}"
    else:
        items, brackets = [layout(item, inner) for item in value], "[]"
    return f"{brackets[0]}\n{inner}" + f",\n{inner}".join(items) + f"\n{indent}{brackets[1]}"


def _encoded(program: Program | ProgramFile | Launch) -> dict[str, Any]:
    if isinstance(program, ProgramFile):
        return {"file": program.path}
    return {KERNEL: to_json(program)} if isinstance(program, Launch) else {"program": codec.encode(program)}


_DECODERS: dict[str, Callable[[Any], Program | ProgramFile | Launch]] = {
    "program": codec.decode,
    "file": lambda path: ProgramFile(typed(path, str, "file")),
    KERNEL: from_json,
}


def dumps(saved: SavedCase) -> str:
    case = saved.case
    earlier = [{"calls": list(each.calls), **_encoded(each.program)} for each in case.earlier]
    document = {
        "format": 1 if case.ramp_cotangents else FORMAT,
        "id": saved.id,
        "status": saved.status,
        "note": saved.note,
        "failure": {key: getattr(saved, key) for key in ("kind", "blame", "title", "expected", "actual")},
        **({"origin": asdict(saved.origin)} if saved.origin.layer else {}),
        "target": list(case.target.passes),
        "stage": case.target.stage,
        "backend": case.backend,
        "device": case.device,
        "settings": dict(case.settings),
        "found_while_fuzzing": list(saved.found_while_fuzzing),
        **({"confirmed_on": saved.confirmed_on} if saved.confirmed_on else {}),
        "versions": dict(saved.versions),
        **({"imports": list(case.imports)} if case.imports else {}),
        **({} if case.hash_seed is None or case.ramp_cotangents else {"hash_seed": case.hash_seed}),
        **_encoded(case.program),
        **({"earlier": earlier} if earlier else {}),
    }
    return layout(document) + "\n"


def _name(value: Any, where: str) -> str:
    """A built-in name in its plain form; a `module:attr` as it is."""
    return str(value) if ":" in typed(value, str, where) else plain_name(value)


def _names(value: Any, where: str) -> tuple[str, ...]:
    return tuple(_name(item, where) for item in typed(value, list, where))


def _device(value: Any) -> str:
    """Any other than these two has its index."""
    is_other = re.fullmatch(r"(?!cpu:|cuda:)[a-z]+:\d+", typed(value, str, "device"))
    return str(value) if is_other else one_of(value, ("cpu", "cuda"), "device")


def _whole_number(value: Any, where: str, most: int) -> int:
    if not 0 <= typed(value, int, where) <= most:
        raise UsageError(f"{where} is {value}, but must be from 0 to {most:,}")
    return int(value)


def _earlier(value: Any, is_kernel: bool) -> EarlierCalls:
    held = KERNEL if is_kernel else "program"
    entry = record(value, "earlier", ("calls", held))
    calls = (
        _whole_number(each, "earlier: calls", limits.MOST_EARLIER) for each in typed(entry["calls"], list, "calls")
    )
    return EarlierCalls(from_json(entry[held]) if is_kernel else codec.decode(entry[held]), tuple(calls))


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A badly resolved merge leaves a key twice, and `json` would keep the last."""
    if len(found := dict(pairs)) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise UsageError(f"it gives {key!r:.60} twice")
    return found


def parse(data: str | bytes) -> Any:
    if len(data) > limits.MOST_BYTES:
        raise UsageError(f"it is larger than the limit of {limits.MOST_BYTES >> 20} MiB")
    try:
        return json.loads(data, object_pairs_hook=_object)
    except RecursionError:
        raise UsageError("it is nested too deeply") from None
    except ValueError as error:
        conflict = conflict_in(getattr(error, "doc", ""))
        raise UsageError(conflict or f"it is not valid JSON, and may be cut short: {error}") from None


def loads(data: str | bytes) -> SavedCase:
    document = typed(parse(data), dict, "a case")
    plain = {plain_name(key): value for key, value in document.items()}
    if "format" not in plain:
        raise UsageError("it has no 'format', so it is not a magi-fuzz case")
    if (version := typed(plain["format"], int, "format")) not in range(1, FORMAT + 1):
        raise UsageError(
            f"it is in format {version}, and this magi-fuzz reads up to format {FORMAT}; upgrade magi-fuzz"
        )
    limits.check_nesting(document)
    is_kernel = plain_name(str(plain.get("stage"))) == KERNEL
    held = KERNEL if is_kernel else "file" if "file" in plain else "program"
    required = ("format", "id", "status", "failure", "target", "stage", "backend", "device", held)
    optional: tuple[str, ...] = (
        "note",
        "settings",
        "found_while_fuzzing",
        "confirmed_on",
        "versions",
        "imports",
        "origin",
    )
    optional += ("hash_seed", "earlier") if version > 1 else ()
    document = record(document, "the case", required, optional)
    failure = record(document["failure"], "failure", ("kind", "blame", "title"), ("expected", "actual"))
    passes = _names(document["target"], "target")
    settings = typed(document.get("settings", {}), dict, "settings")
    case = Case(
        _DECODERS[held](document[held]),
        TargetName(passes, _name(document["stage"], "stage") if passes or is_kernel else None),
        _name(document["backend"], "backend"),
        _device(document["device"]),
        {
            name: value if type(value) is int else typed(value, bool, f"settings: {name}")
            for name, value in settings.items()
        },
        _names(document.get("imports", []), "imports"),
        _whole_number(document["hash_seed"], "hash_seed", 2**32 - 1) if "hash_seed" in document else None,
        tuple(_earlier(each, is_kernel) for each in typed(document.get("earlier", []), list, "earlier")),
        ramp_cotangents=version == 1,
    )
    if case.earlier and not passes:
        raise UsageError("it has earlier calls of a pass, and its target names none")
    limits.check_size(case)
    if not passes and case.backend == "eager":
        raise UsageError("it has neither a target nor a compiling backend, so there is nothing to replay")
    blame = one_of(failure["blame"], ("pass", "compiler"), "blame")
    if not passes and blame == "pass":
        raise UsageError("it blames a pass, and its target names none")
    versions = typed(document.get("versions", {}), dict, "versions")
    origin = record(document.get("origin", {}), "origin", (), ("layer", "part"))
    return SavedCase(
        id=typed(document["id"], str, "id"),
        case=case,
        kind=one_of(failure["kind"], KINDS, "kind"),
        blame=blame,
        title=typed(failure["title"], str, "title"),
        expected=typed(failure.get("expected", ""), str, "expected"),
        actual=typed(failure.get("actual", ""), str, "actual"),
        found_while_fuzzing=_names(document.get("found_while_fuzzing", []), "found_while_fuzzing"),
        versions={name: typed(value, str, f"versions: {name}") for name, value in versions.items()},
        status=one_of(document["status"], STATUSES, "status"),
        note=typed(document.get("note", ""), str, "note"),
        confirmed_on=typed(document.get("confirmed_on", ""), str, "confirmed_on"),
        origin=Origin(**{key: typed(value, str, f"origin: {key}") for key, value in origin.items()}),
    )
