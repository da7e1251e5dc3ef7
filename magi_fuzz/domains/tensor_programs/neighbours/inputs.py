"""Factors of a program's inputs: shapes, dtypes, layouts, sharing and gradients."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from itertools import cycle, islice, permutations

from magi_fuzz.domains.factors import Factor, Neighbour, Tier, fact
from magi_fuzz.domains.tensor_programs.neighbours.arguments import op_of
from magi_fuzz.domains.tensor_programs.neighbours.structure import described
from magi_fuzz.domains.tensor_programs.neighbours.values import as_element
from magi_fuzz.generators.table import ROW_OF
from magi_fuzz.program import interpreter
from magi_fuzz.program.data import Program
from magi_fuzz.program.dtypes import DIFFERENTIABLE, DTYPE_INFO, FLOATS, INTEGERS, USUAL
from magi_fuzz.program.inputs import EXPLICIT_LIMIT, Fill, Shared, TensorInput, dense_strides, row_major
from magi_fuzz.program.steps import Constant, Ref, Step
from magi_fuzz.program.tensors import as_input, materialise

Shape = tuple[int, ...]
_MOST_ELEMENTS = 1 << 16
_POINTWISE = ("arithmetic", "logic")
_DTYPE_CLASSES = {"a float dtype": FLOATS, "an integer dtype": INTEGERS}


def _specs(program: Program) -> dict[str, TensorInput]:
    return {name: spec for name, spec in program.calls[-1].items() if isinstance(spec, TensorInput)}


def _given(program: Program) -> dict[str, TensorInput]:
    return {name: spec for name, spec in _specs(program).items() if not spec.role}


def _with(program: Program, names: Mapping[str, object], change: Callable[[str, TensorInput], TensorInput]) -> Program:
    calls = [
        {
            name: change(name, spec) if name in names and isinstance(spec, TensorInput) else spec
            for name, spec in call.items()
        }
        for call in program.calls
    ]
    return replace(program, calls=tuple(calls))


def _laid_out(spec: TensorInput, shape: Shape, strides: Shape, offset: int = 0) -> TensorInput:
    """With its old values over again."""
    spec = replace(spec, shape=shape, strides=None if strides == row_major(shape) else strides, offset=offset)
    if isinstance(spec.data, Fill):
        return replace(spec, data=replace(spec.data, count=spec.reach))
    if isinstance(spec.data, Shared) or spec.reach > EXPLICIT_LIMIT:
        return replace(spec, data=Fill(spec.reach, 0, 1, 4))
    return replace(spec, data=tuple(islice(cycle(spec.data or (DTYPE_INFO[spec.dtype].kind(1),)), spec.reach)))


def reshaped(program: Program, shapes: Mapping[str, Shape]) -> Program:
    def change(name: str, spec: TensorInput) -> TensorInput:
        shape, extra = shapes[name], len(shapes[name]) - len(spec.shape)
        order = sorted(range(len(spec.shape)), key=lambda dim: -spec.effective_strides[dim])
        order = [*range(extra), *(dim + extra for dim in order)] if extra >= 0 else list(range(len(shape)))
        return spec if shape == spec.shape else _laid_out(spec, shape, dense_strides(shape, order))

    return _with(program, shapes, change)


def _can_be_reshaped(program: Program) -> bool:
    return len(program.calls) == 1 and not any(isinstance(spec.data, Shared) for spec in program.tensor_inputs)


def _shape_neighbour(program: Program, shapes: Mapping[str, Shape], sizes: Mapping[int, int]) -> Neighbour:
    """`sizes` may also have to change in the literals."""
    specs, shown = _specs(program), _given(program) or _specs(program)
    is_small = all(math.prod(shape) <= _MOST_ELEMENTS for shape in shapes.values())
    changed = [reshaped(program, shapes)] if is_small else []
    changed += [each.with_literals(sizes) for each in changed if sizes]
    # With fewer elements, there are fewer ways to be wrong.
    may_mask = any(math.prod(shape) < specs[name].numel for name, shape in shapes.items())
    may_mask |= any(len(shape) < len(specs[name].shape) for name, shape in shapes.items())
    return Neighbour(_listed({name: shapes[name] for name in shapes if name in shown}), changed, may_mask)


def _listed(shapes: Mapping[str, Shape]) -> str:
    texts = [str(list(shape)) for shape in shapes.values()]
    return texts[0] if len(set(texts)) == 1 else f"({', '.join(texts)})"


def _distinct(neighbours: list[Neighbour], value: str) -> list[Neighbour]:
    by_value: dict[str, Neighbour] = {}
    for each in neighbours:
        old = by_value.get(each.value)
        by_value[each.value] = replace(old, programs=[*old.programs, *each.programs]) if old else each
    return [each for each in by_value.values() if each.value != value]


def _shape_name(specs: Mapping[str, TensorInput]) -> str:
    return "emptiness" if any(not spec.numel for spec in specs.values()) else "shape"


def shapes(program: Program) -> Iterator[Factor]:
    """Of all inputs together."""
    specs, given = _specs(program), _given(program) or _specs(program)
    if not (specs and _can_be_reshaped(program)):
        return
    old = {name: spec.shape for name, spec in specs.items()}

    def ranked(change: Callable[[Shape], Shape]) -> Neighbour:
        return _shape_neighbour(program, {name: change(old[name]) for name in given}, {})

    def resized(sizes: Mapping[int, int]) -> Neighbour:
        changed = {name: tuple(sizes.get(size, size) for size in shape) for name, shape in old.items()}
        return _shape_neighbour(program, changed, {was: now for was, now in sizes.items() if was > 1})

    sizes = sorted({size for shape in old.values() for size in shape})
    found = [ranked(lambda shape: (2, *shape)), resized({size: size + 1 for size in sizes})]
    found += [resized({size: 2 * size + 2 for size in sizes}), ranked(lambda shape: (2, 3, *shape))]
    found += [resized({size: new}) for size in sizes for new in (size + 1, size + 2, 1)]
    found += [ranked(lambda shape: (1, *shape)), ranked(lambda shape: shape[1:])]
    for end in (0, -1):
        found.append(ranked(lambda shape, end=end: shape and _at(shape, end, shape[end] + 1)))  # type: ignore[misc]
    value = _listed({name: old[name] for name in given})
    subject = f"the shape of {_names(given)}" if len(given) == 1 else f"the shape of ({', '.join(given)})"
    yield Factor(_shape_name(specs), Tier.SHAPE, subject, value, _distinct(found, value))


def _at(shape: Shape, dim: int, size: int) -> Shape:
    return tuple(size if at == dim % len(shape) else each for at, each in enumerate(shape))


def _names(specs: Mapping[str, TensorInput]) -> str:
    if all(spec.role for spec in specs.values()):
        return "the weights"
    return " and ".join(name for name, spec in specs.items() if not spec.role)


def single_shapes(program: Program) -> Iterator[Factor]:
    """Of one input, which may then broadcast, or no longer."""
    specs = _specs(program)
    literals = [each for step in program.steps if step.is_factory for each in step.args[:1] if type(each) is tuple]
    others = [spec.shape for spec in specs.values()] + [each for each in literals if all(type(n) is int for n in each)]
    for name, spec in _given(program).items() if len(others) > 1 and _can_be_reshaped(program) else ():
        shape = spec.shape
        changed = [*others, (2, *shape), shape[1:], *(_at(shape, d, 1 if n > 1 else 2) for d, n in enumerate(shape))]
        found = _distinct([_shape_neighbour(program, {name: each}, {}) for each in changed], str(list(shape)))
        yield Factor(_shape_name(specs), Tier.SHAPE, f"the shape of {name}", str(list(shape)), found)


def broadcasts(program: Program) -> Iterator[Factor]:
    if not _can_be_reshaped(program):
        return
    given, reads = _given(program), [name for step in program.steps for name in step.reads]
    names = (*program.parameters, *(name for step in program.steps for name in step.defines))
    values = interpreter.run(replace(program, outputs=names), materialise(program.calls[0]))
    shapes = {name: tuple(value.shape) for name, value in zip(names, values, strict=True) if hasattr(value, "shape")}
    for step in program.steps:
        is_pointwise = step.op in ROW_OF and ROW_OF[step.op].group in _POINTWISE
        if is_pointwise and isinstance(step.result, str) and {*step.reads, step.result} <= set(shapes):
            for small, large in permutations(dict.fromkeys(step.reads), 2):
                if shapes[small] != shapes[large] == shapes[step.result]:
                    ways = [{small: shapes[large]}] if small in given else []
                    ways += [{large: shapes[small]}] if large in given and reads.count(large) == 1 else []
                    statement = f"{op_of(step)} broadcasts {described(program, small)} to a larger shape"
                    yield fact(
                        "broadcast", Tier.SHAPE, statement, [reshaped(program, each) for each in ways], refines="shape"
                    )


def retyped(program: Program, names: Mapping[str, object], dtype: str) -> Program:
    old, new = DTYPE_INFO, DTYPE_INFO[dtype]

    def element(value: float, was: str) -> object:
        """A value at the limit of its dtype stays at the limit."""
        is_extreme = old[was].kind is not bool and math.isfinite(value) and abs(value) > old[was].highest / 2
        return as_element((new.highest if value > 0 else new.lowest) if is_extreme else value, new)

    def change(name: str, spec: TensorInput) -> TensorInput:
        data = tuple(element(x.real, spec.dtype) for x in spec.data) if isinstance(spec.data, tuple) else spec.data
        return replace(spec, dtype=dtype, data=data, requires_grad=spec.requires_grad and dtype in DIFFERENTIABLE)

    return _with(program, names, change)


def dtypes(program: Program) -> Iterator[Factor]:
    specs = _specs(program)
    for old in dict.fromkeys(spec.dtype for spec in specs.values()):
        alike = {name: spec for name, spec in specs.items() if spec.dtype == old}
        keeps_gradient = not any(spec.requires_grad for spec in alike.values())
        others = [each for each in USUAL if each != old and (keeps_gradient or each in DIFFERENTIABLE)]
        changed = {each: retyped(program, alike, each) for each in others}
        found = [
            Neighbour(new, [each, each.with_literals({Constant(old): Constant(new)})]) for new, each in changed.items()
        ]
        subject = "the dtype" if len(alike) == len(specs) else f"the dtype of {_names(alike)}"
        name = "float dtype" if DTYPE_INFO[old].kind in (float, complex) else "integer dtype"
        yield Factor(name, Tier.CALL, subject, old, found, _DTYPE_CLASSES)


def _dense(program: Program, names: Mapping[str, object], keep_order: bool) -> Program:
    calls = []
    for call in program.calls:
        tensors = dict(zip(call, materialise(call), strict=True))
        calls.append({**call, **{name: as_input(tensors[name], keep_order) for name in names}})
    return replace(program, calls=tuple(calls))


def _with_views(program: Program, names: Collection[str]) -> list[Program]:
    """These inputs become results: views of inputs that are contiguous and share nothing."""
    call, steps = dict(program.calls[0]), []
    for name, spec in _specs(program).items() if len(program.calls) == 1 else ():
        if name in names:
            del call[name]
            base = f"{spec.data.name if isinstance(spec.data, Shared) else name}_base"
            order = sorted(range(len(spec.shape)), key=lambda dim: -spec.effective_strides[dim])
            shape: Shape = (spec.stored,)
            step = Step("Tensor.as_strided", (Ref(base), spec.shape, spec.effective_strides, spec.offset), {}, name)
            if len(names) == 1 and spec.stored == spec.numel and spec.strides == dense_strides(spec.shape, order):
                shape = tuple(spec.shape[dim] for dim in order)
                step = Step("Tensor.permute", (Ref(base), tuple(map(order.index, range(len(order))))), {}, name)
            call.setdefault(base, replace(spec, shape=shape, strides=None, offset=0))
            steps.append(step)
    return [replace(program, calls=(call,), steps=(*steps, *program.steps))] if steps else []


def layouts(program: Program) -> Iterator[Factor]:
    given = _given(program)
    if any(isinstance(spec.data, Shared) for spec in given.values()):
        return
    if strided := {name: spec for name, spec in given.items() if not spec.is_compact}:
        statement = f"{_names(strided)} {'are' if len(strided) > 1 else 'is'} not contiguous"
        yield fact("layout", Tier.CALL, statement, [_dense(program, strided, keep_order=False)], is_essential=True)
        yield fact("input's layout", Tier.INCIDENTAL, "no step makes that layout", _with_views(program, strided))
        return

    def restrided(strides: Callable[[Shape], Shape]) -> list[Program]:
        return [_with(program, given, lambda _, spec: _laid_out(spec, spec.shape, strides(spec.shape)))]

    found = []
    if any(spec.numel > 1 for spec in given.values()):
        found.append(Neighbour("with gaps", restrided(lambda shape: tuple(2 * each for each in row_major(shape)))))
    if any(sum(size > 1 for size in spec.shape) > 1 for spec in given.values()):
        found.append(Neighbour("transposed", restrided(lambda shape: dense_strides(shape, range(len(shape))[::-1]))))
    yield Factor("layout", Tier.INCIDENTAL, "the layout", "contiguous", found)


def sharing(program: Program) -> Iterator[Factor]:
    specs = _specs(program)
    if shared := {name: spec.data.name for name, spec in specs.items() if isinstance(spec.data, Shared)}:
        statement = f"{' and '.join(dict.fromkeys([*shared.values(), *shared]))} share storage"
        yield fact("sharing", Tier.STRUCTURE, statement, [_dense(program, shared, True)], is_essential=True)
        views = _with_views(program, {*shared.values(), *shared})
        yield fact("inputs' sharing", Tier.INCIDENTAL, "they are inputs, and no step makes them views", views)


def gradients(program: Program) -> Iterator[Factor]:
    if needy := {name: spec for name, spec in _specs(program).items() if spec.requires_grad}:
        statement = f"a gradient is required for {_names(needy)}"
        yield fact("gradient", Tier.STRUCTURE, statement, [program.without_gradients()], is_essential=True)
