"""From the verdicts on a program's neighbours to sentences. They say only what was tried."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from magi_fuzz.domains.factors import Factor, Neighbour, Tier

_MOST_CONDITIONS, _MOST_VALUES, _MOST_FREE, _LONG_VALUE = 4, 4, 6, 20
VALUES, AND = "values", " and "


class Result(Enum):
    WRONG = auto()
    RIGHT = auto()
    # The fault is gone, and another is there.
    OTHERWISE = auto()
    IDLE = auto()
    UNKNOWN = auto()


@dataclass(frozen=True)
class Trial:
    neighbour: Neighbour
    program: Any
    result: Result
    # Where the pass crashed, if it did.
    stop: str = ""


@dataclass
class Varied:
    factor: Factor
    trials: list[Trial] = field(default_factory=list)

    def gave(self, result: Result) -> list[Trial]:
        return [each for each in self.trials if each.result is result]

    @property
    def cures(self) -> list[Trial]:
        """The most telling first."""
        return sorted(self.gave(Result.RIGHT) or self.gave(Result.OTHERWISE), key=lambda each: each.neighbour.may_mask)

    @property
    def is_needed(self) -> bool:
        return bool(self.cures) or (self.factor.is_essential and not self.gave(Result.WRONG))

    @property
    def is_only_masked(self) -> bool:
        return bool(self.cures) and self.cures[0].neighbour.may_mask

    @property
    def tier(self) -> Tier:
        return Tier.INCIDENTAL if self.is_only_masked else self.factor.tier

    @property
    def sureness(self) -> tuple[bool, Tier, bool]:
        """The least is the surest. Trading one failure for another is the weakest sign."""
        is_traded = bool(self.cures) and not self.gave(Result.RIGHT) and not self.factor.is_essential
        return is_traded, self.tier, not self.factor.is_essential


def _needs_special(values: Sequence[Trial]) -> bool:
    results = {each.result for each in values}
    return Result.RIGHT in results and Result.WRONG not in results


def _needed(found: Sequence[Varied]) -> list[Varied]:
    """The surest first."""
    refined = {each.factor.refines for each in found if each.is_needed}
    needed = [each for each in found if each.is_needed and each.factor.name not in refined]
    return sorted(needed, key=lambda each: each.sureness)


def telling_factors(found: Sequence[Varied], values: Sequence[Trial]) -> frozenset[str]:
    """The names of those that the fault depends on, of the surest sort that has any."""
    needed = [(each.sureness, each.factor.name) for each in _needed(found) if each.tier < Tier.INCIDENTAL]
    needed += [((False, Tier.SHAPE, True), VALUES)] if _needs_special(values) else []
    names = sorted({name for sureness, name in needed if sureness == min(needed)[0]})
    # A fault that needs a write and a gradient is not the one that needs only a write.
    return frozenset([AND.join(names)] if names and not min(needed)[0][-1] else names)


def other_stops(found: Sequence[Varied], names: frozenset[str]) -> frozenset[str]:
    """Where the pass crashes instead, if something that is not the cause is changed."""
    trials = (trial for each in found if each.factor.name not in names for trial in each.trials)
    return frozenset(trial.stop for trial in trials if trial.stop and names)


def _joined(words: Sequence[str], last: str) -> str:
    return f" {last} ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def _values(factor: Factor, values: list[str]) -> str:
    for name, members in factor.classes.items():
        if set(members) <= set(values):
            values = list(dict.fromkeys(name if each in members else each for each in values))
    return _joined(values[: _MOST_VALUES if len(factor.value) < _LONG_VALUE else 1], "or")


def sentence_for(varied: Varied) -> str:
    factor, is_right = varied.factor, bool(varied.gave(Result.RIGHT))
    wrong, right = "Wrong" if is_right or not varied.cures else "Wrong in this way", "right" if is_right else "not"
    if not varied.cures:
        idle = " Otherwise the pass does not fire." if varied.gave(Result.IDLE) else ""
        return f"Seen only when {factor.subject}.{idle}"
    if not factor.value:
        return f"{wrong} only when {factor.subject}."
    cures = [each.neighbour.value for each in varied.cures]
    others = [factor.value, *(each.neighbour.value for each in varied.gave(Result.WRONG))]
    if cures == ["not given"]:
        return f"{wrong} only when {factor.subject} is given."
    if {*cures, *others} == {"True", "False"}:
        return f"{wrong} only when {factor.subject} is {factor.value}."
    is_class = _values(factor, others) in factor.classes
    # Of a list's many values, too few were tried to speak for the rest.
    is_single = factor.tier is Tier.CALL and not factor.value.startswith("[")
    if len(cures) == 1 and len(others) > 2 and is_single and not is_class:
        return f"{wrong} only when {factor.subject} is not {cures[0]}."
    return (
        f"{wrong} when {factor.subject} is {_values(factor, others)}, and {right} when it is {_values(factor, cures)}."
    )


def _about_values(values: Sequence[Trial], special: str, difference: Callable[[Any], str]) -> list[str]:
    if not (right := [each.program for each in values if each.result is Result.RIGHT]):
        return []
    opening = "Depends on the values"
    if _needs_special(values):
        opening = f"Wrong with {special or 'these values'}, and with none of the ordinary values that were tried"
    return [f"{opening}: right for {difference(right[0]).removeprefix('the same with ')}."]


def _everywhere(found: Sequence[Varied], masked: Sequence[Varied]) -> list[str]:
    """For a fault that no one change cures, but for those that would hide any."""
    trials = [trial for each in found for trial in each.trials]
    if not (count := sum(trial.result is Result.WRONG for trial in trials)):
        return []
    exceptions = [
        f"{each.factor.subject} is {_values(each.factor, [t.neighbour.value for t in each.cures])}" for each in masked
    ]
    exceptions = list(dict(zip((each.factor.name for each in masked), exceptions, strict=True)).values())
    but = f", except for some, as where {' or where '.join(exceptions[:2])}" if masked else ""
    return [f"Wrong on every neighbour on which the pass fired{but}: {count} of the {len(trials)} that were tried."]


def _where_it_fires(found: Sequence[Varied]) -> list[str]:
    dtypes = [
        each for each in found if each.factor.name.endswith("dtype") and each.gave(Result.IDLE) and not each.is_needed
    ]
    return [
        f"Seen only when {each.factor.subject} is {each.factor.value}. With the others tried, the pass does not fire."
        for each in dtypes
        if len(each.gave(Result.IDLE)) == len(each.trials)
    ]


def _free(found: Sequence[Varied], values: Sequence[Trial]) -> list[str]:
    """What was varied, and made no difference wherever the pass fired."""
    needed = {
        word
        for each in found
        if each.is_needed
        for word in (each.factor.name.split()[-1], each.factor.subject, each.factor.refines)
    }
    free = [each.factor for each in found if each.factor.value and each.factor.is_notable and each.gave(Result.WRONG)]
    free = sorted(
        (each for each in free if not {each.name.split()[-1], each.subject} & needed), key=lambda each: "=" in each.name
    )
    names = [each.subject.removeprefix("the ") if "=" in each.name else each.name.split()[-1] for each in free]
    results = {each.result for each in values}
    at = sum("=" not in each.name for each in free)
    names[at:at] = [VALUES] if Result.WRONG in results and Result.RIGHT not in results else []
    return list(dict.fromkeys(names))[:_MOST_FREE]


def conditions_of(
    found: Sequence[Varied], values: Sequence[Trial], special: str, difference: Callable[[Any], str], is_whole: bool
) -> tuple[tuple[str, ...], Any]:
    """With the nearest program that the pass rewrites rightly, if there is one.

    `special` says what is unusual about the values that the fault needs, and `difference` describes a program.
    """
    needed = [each for each in _needed(found) if not each.is_only_masked]
    masked = [each for each in _needed(found) if each.is_only_masked]
    needed = [each for each in needed if each.sureness[0] == needed[0].sureness[0]]
    if needed and needed[0].tier is Tier.STRUCTURE:
        needed = [each for each in needed if each.tier is not Tier.SHAPE]
    by_subject = {each.factor.subject: each for each in reversed(needed)}
    sentences = [sentence_for(each) for each in needed if by_subject[each.factor.subject] is each][:_MOST_CONDITIONS]
    if _needs_special(values) or not sentences:
        sentences = _about_values(values, special, difference) + sentences
    sentences = sentences or _everywhere(found, masked)
    if not telling_factors(found, values):
        sentences += _where_it_fires(found)
    if free := _free(found, values):
        sentences.append(f"Any {_joined(free, 'and')}, of those tried.")
    if not is_whole:
        sentences.append("Time ran out before everything had been varied; `magi-fuzz show` goes on.")
    right = (trial.program for each in (*needed, *masked) for trial in each.cures if trial.result is Result.RIGHT)
    return tuple(sentences), next(right, None)
