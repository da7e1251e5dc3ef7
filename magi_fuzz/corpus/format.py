"""A saved case, to and from its JSON file. Every released version of this format must go on loading."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from magi_fuzz.assumptions import Scope
from magi_fuzz.backends.backend import Part, PartKind
from magi_fuzz.backends.registry import backend_named
from magi_fuzz.corpus import limits
from magi_fuzz.domains import DOMAINS, domain_at, domain_of
from magi_fuzz.domains.domain import Domain
from magi_fuzz.errors import UsageError
from magi_fuzz.fields import conflict_in, one_of, plain_name, record, typed
from magi_fuzz.oracles.kinds import checked_kind
from magi_fuzz.trial.verdict import Case, EarlierCalls, Origin, TargetName

# Format 2 adds `hash_seed` and `earlier`, and has other cotangents. Format 3 adds weights, layers and fp8, and is
# written only for a case that has them. So are format 4, which adds `waive`, and format 5, which adds complex dtypes,
# wrappers, scripts and reduced files. A case stays in the format that it was saved in.
FORMAT = 5
STATUSES = ("new", "known", "fixed", "ignored")
_TEXTS = ("id", "title", "expected", "actual", "note", "confirmed_on")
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
        return bool(backend_named(self.case.backend).emulates) and not self.confirmed_on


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


def _encoded(program: Any) -> dict[str, Any]:
    domain = domain_of(program)
    return {domain.key: domain.encode(program)}


def dumps(saved: SavedCase) -> str:
    case = saved.case
    earlier = [{"calls": list(each.calls), **_encoded(each.program)} for each in case.earlier]
    programs = [case.program, *(each.program for each in case.earlier)]
    origin = {"layer": saved.origin.layer, "part": str(saved.origin.part or "")}
    document = {
        "format": max(4 if case.scope.waived else 1 if case.ramp_cotangents else 2, *map(case.domain.format, programs)),
        "id": saved.id,
        "status": saved.status,
        "note": saved.note,
        "failure": {key: getattr(saved, key) for key in ("kind", "blame", "title", "expected", "actual")},
        **({"origin": origin} if saved.origin.layer else {}),
        "target": list(case.target.passes),
        "stage": case.target.stage,
        "backend": case.backend,
        "device": case.device,
        "settings": dict(case.torch_config),
        **({"waive": sorted(case.scope.waived)} if case.scope.waived else {}),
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


def _earlier(value: Any, domain: Domain[Any]) -> EarlierCalls:
    entry = record(value, "earlier", ("calls", domain.key))
    calls = (
        _whole_number(each, "earlier: calls", limits.MOST_EARLIER) for each in typed(entry["calls"], list, "calls")
    )
    return EarlierCalls(domain.decode(entry[domain.key]), tuple(calls))


def _origin(value: Any) -> Origin:
    entry = record(value, "origin", (), ("layer", "part"))
    layer, part = (typed(entry.get(key, ""), str, f"origin: {key}") for key in ("layer", "part"))
    kind = next((each for each in PartKind if part.startswith(f"{each} ")), PartKind.OTHER)
    return Origin(layer, Part(kind, part.removeprefix(kind).strip()) if part else None)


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
    generated = domain_at(plain_name(str(plain.get("stage"))))
    held = [each for each in DOMAINS.values() if each.stage == generated.stage and each.key in plain]
    domain = held[-1] if held else generated
    required = ("format", "id", "status", "failure", "target", "stage", "backend", "device", domain.key)
    optional = ["note", "settings", "found_while_fuzzing", "confirmed_on", "versions", "imports", "origin"]
    optional += ["hash_seed", "earlier"] if version > 1 else []
    optional += ["waive"] if version > 3 else []
    document = record(document, "the case", required, optional)
    failure = record(document["failure"], "failure", ("kind", "blame", "title"), ("expected", "actual"))
    passes = _names(document["target"], "target")
    settings = typed(document.get("settings", {}), dict, "settings")
    case = Case(
        domain.decode(document[domain.key]),
        TargetName(passes, _name(document["stage"], "stage") if passes else domain.stage),
        _name(document["backend"], "backend"),
        _device(document["device"]),
        {key: each if type(each) is int else typed(each, bool, f"settings: {key}") for key, each in settings.items()},
        _names(document.get("imports", []), "imports"),
        _whole_number(document["hash_seed"], "hash_seed", 2**32 - 1) if "hash_seed" in document else None,
        tuple(_earlier(each, generated) for each in typed(document.get("earlier", []), list, "earlier")),
        ramp_cotangents=version == 1,
        scope=Scope(
            waived=frozenset(checked_kind(kind, "waive") for kind in _names(document.get("waive", []), "waive"))
        ),
    )
    if case.earlier and not passes:
        raise UsageError("it has earlier calls of a pass, and its target names none")
    limits.check_size(case)
    if case.tests_nothing:
        raise UsageError("it has neither a target nor a compiling backend, so there is nothing to replay")
    blame = one_of(failure["blame"], ("pass", "compiler"), "blame")
    if not passes and blame == "pass":
        raise UsageError("it blames a pass, and its target names none")
    versions = typed(document.get("versions", {}), dict, "versions")
    return SavedCase(
        **{key: typed((document | failure).get(key, ""), str, key) for key in _TEXTS},
        case=case,
        kind=checked_kind(failure["kind"], "kind"),
        blame=blame,
        found_while_fuzzing=_names(document.get("found_while_fuzzing", []), "found_while_fuzzing"),
        versions={name: typed(value, str, f"versions: {name}") for name, value in versions.items()},
        status=one_of(document["status"], STATUSES, "status"),
        origin=_origin(document.get("origin", {})),
    )
