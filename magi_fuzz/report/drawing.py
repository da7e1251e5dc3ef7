"""Lays out a graph, given as the Python that it runs, in boxes and arrows."""

from __future__ import annotations

import ast
import re
import statistics
from collections import defaultdict
from dataclasses import dataclass, field

_MOST_NODES, _LONGEST_LABEL = 60, 46
# A write has a row to itself, since what comes before it and after it matters.
_WRITES = re.compile(r"\.\w*[a-z]_(\.\w+)?\(|\] = |\bout ?=|inplace ?= ?True")
# In pixels.
_CHARACTER, _PADDING, _GAP, _HEIGHT, _PITCH = 7.3, 16, 14, 26, 52


@dataclass(eq=False)
class Box:
    # What it defines, and how. An arrow that passes a row has a box there with no text, to keep its way free.
    names: tuple[str, ...]
    text: str
    row: int
    operands: list[Box] = field(default_factory=list)
    # `only` if the other graph lacks it, and `changed` if it has other arguments there.
    mark: str = ""
    x: float = 0.0

    @property
    def label(self) -> str:
        text = self.text.replace("torch.ops.", "")
        return text if len(text) <= _LONGEST_LABEL else f"{text[: _LONGEST_LABEL - 1]}\u2026"

    @property
    def width(self) -> float:
        return len(self.label) * _CHARACTER + _PADDING * bool(self.text)

    @property
    def y(self) -> int:
        return self.row * _PITCH + _GAP // 2


@dataclass(frozen=True)
class Drawing:
    boxes: list[Box]
    # SVG paths, and whether each ends in an arrowhead.
    arrows: list[tuple[str, bool]]
    width: float
    height: int


def _boxes(function: ast.FunctionDef) -> list[Box]:
    defined = {each.arg: Box((each.arg,), each.arg, 0) for each in function.args.args if each.arg != "self"}
    boxes, floor = list(defined.values()), -1
    for statement in function.body:
        names = [node for node in ast.walk(statement) if isinstance(node, ast.Name)]
        stored = [node.id for node in names if isinstance(node.ctx, ast.Store)]
        reads = [node.id for node in names if isinstance(node.ctx, ast.Load) or isinstance(statement, ast.AugAssign)]
        operands = [defined[name] for name in dict.fromkeys(reads) if name in defined]
        match statement:
            case ast.Assign(value=ast.Name(id=source)) if stored == [source.lower()] and source in defined:
                box = defined[source]  # Dynamo's `l_x_ = L_x_`
                box.names, box.text = (stored[0],), stored[0]
            case ast.FunctionDef(name=name):
                box, stored = Box((name,), f"def {name}", 0, operands), [name]
            case _:
                defines = ("return",) if isinstance(statement, ast.Return) else tuple(stored)
                box = Box(defines, ast.unparse(statement), 0, operands)
        if box not in boxes:
            is_barrier = isinstance(statement, ast.Return | ast.AugAssign) or bool(_WRITES.search(box.text))
            box.row = 1 + max([floor, *(each.row for each in (boxes if is_barrier else operands))])
            floor = box.row if is_barrier else floor
            boxes.append(box)
        defined |= dict.fromkeys(stored, box)
    return boxes


def parse(code: str) -> list[Box] | None:
    """Of the first function. None if the text is not Python, or is too much to draw."""
    try:
        function = next(each for each in ast.parse(code).body if isinstance(each, ast.FunctionDef))
    except (SyntaxError, ValueError, RecursionError, StopIteration):
        return None
    return _boxes(function) if len(function.body) <= _MOST_NODES else None


def mark_changes(boxes: list[Box], others: list[Box]) -> None:
    texts, names = {box.text for box in others}, {box.names for box in others}
    for box in boxes:
        box.mark = "" if box.text in texts else "changed" if box.names in names else "only"


def draw(boxes: list[Box]) -> Drawing:
    rows: defaultdict[int, list[Box]] = defaultdict(list)
    ways: dict[tuple[Box, int], Box] = {}
    above: dict[Box, list[Box]] = {}

    def way(source: Box, row: int) -> Box:
        if row > source.row and (source, row) not in ways:
            ways[source, row] = passing = Box((), "", row)
            above[passing] = [way(source, row - 1)]
        return ways.get((source, row), source)

    for box in boxes:
        above[box] = [way(operand, box.row - 1) for operand in box.operands]
    for box in above:
        rows[box.row].append(box)
    width = max(sum(box.width + _GAP for box in row) for row in rows.values()) + _GAP
    for _, row in sorted(rows.items()):
        row.sort(key=lambda box: statistics.mean([each.x for each in above[box]] or [0]))
        left = (width - sum(box.width + _GAP for box in row) + _GAP) / 2
        for box in row:
            box.x, left = left + box.width / 2, left + box.width + _GAP
    arrows = []
    for box, sources in above.items():
        for number, source in enumerate(sorted(sources, key=lambda each: each.x)):
            x, start = box.x + min(20, box.width / len(sources)) * (number - (len(sources) - 1) / 2), source.y + _HEIGHT
            middle = (start + box.y) / 2
            curve = f"M{source.x:.0f},{start} C{source.x:.0f},{middle} {x:.0f},{middle - 6} {x:.0f},{box.y - 6}"
            arrows.append((f"{curve} V{box.y + _HEIGHT * (not box.text)}", bool(box.text)))
    return Drawing(boxes, arrows, width, (len(rows) - 1) * _PITCH + _HEIGHT + _GAP)
