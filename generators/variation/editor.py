"""Emits a program's steps into a builder, so that an edit can see real values and add steps of its own."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from typing import Any

from magi_fuzz.generators.builder import Builder, Rejected, Value
from magi_fuzz.generators.motifs import networks
from magi_fuzz.generators.table import ROW_OF, Op
from magi_fuzz.program.data import Program
from magi_fuzz.program.inputs import Shared, TensorInput
from magi_fuzz.program.steps import Ref, Step, leaves, map_leaves


def _masks(step: Step, args: Any) -> list[Value]:
    """The operands whose values decide the size of the result."""
    operands = [leaf for leaf in leaves(args) if isinstance(leaf, Value)]
    if step.name in ("getitem", "masked_select"):
        return [x for x in operands[1:] if x.dtype in ("bool", "uint8")]
    return operands if step.name == "nonzero" else []


class Editor:
    def __init__(self, builder: Builder, program: Program) -> None:
        self.builder, self.choices, self._outputs = builder, builder.choices, program.outputs
        read = {name for step in program.steps for name in step.reads} | set(program.outputs)
        self._unread = [name for step in program.steps for name in step.defines if name not in read]
        # What each of the program's names stands for now: a Value, or a Python number.
        self.known: dict[str, Any] = {}
        for name, spec in program.calls[-1].items():
            if isinstance(spec, TensorInput) and isinstance(spec.data, Shared):
                spec = replace(spec, data=Shared(self.known[spec.data.name].ref.name))
            self.known[name] = builder.add_input(spec) if isinstance(spec, TensorInput) else spec

    def _live(self, leaf: Any) -> Any:
        if type(leaf) is Ref and leaf.name not in self.known:
            raise Rejected
        return self.known[leaf.name] if type(leaf) is Ref else leaf

    def tensors(self, step: Step) -> list[Value]:
        """The tensors that the step reads."""
        found = (self.known.get(leaf.name) if type(leaf) is Ref else leaf for leaf in step.leaves())
        return [value for value in found if isinstance(value, Value) and value.dtype]

    def subject(self, step: Step) -> Value:
        if not (tensors := self.tensors(step)):
            raise Rejected
        return tensors[0]

    def result(self, step: Step) -> Value:
        """A tensor that the step, once emitted, has made or written."""
        made = [value for name in step.defines if isinstance(value := self.known.get(name), Value) and value.dtype]
        return self.choices.pick(made) if made else self.subject(step)

    def bind(self, step: Step, result: Any) -> None:
        parts = result if isinstance(result, list) else [] if result is None else [result]
        if parts:  # with fewer parts than names, the last stands in for the rest
            self.known |= {name: parts[min(at, len(parts) - 1)] for at, name in enumerate(step.defines)}

    def _is_beyond_rounding(self, x: Value) -> bool:
        made = (step for step in self.builder.steps if x.ref.name in step.defines)
        return all(self.builder.value_of(Ref(name)).is_input for step in made for name in step.reads)

    def emit(self, step: Step) -> None:
        """Its arguments may hold Values. Raises Rejected."""
        args = map_leaves(step.args, self._live)
        kwargs = {key: map_leaves(value, self._live) for key, value in step.kwargs.items()}
        if (step.op.startswith("Tensor.") or step.mutates) and not (args and getattr(args[0], "dtype", None)):
            raise Rejected
        # An overload takes a number for a tensor, but no traced program gives it only numbers.
        if step.op.startswith("torch.ops.") and not step.is_factory and not self.tensors(step):
            raise Rejected
        if not all(map(self._is_beyond_rounding, _masks(step, args))):
            raise Rejected
        row = ROW_OF.get(step.op)
        self.bind(step, self.builder.emit(step.op, args, kwargs, total=bool(row and row.total) and not kwargs))

    def redraw(self, step: Step, row: Op) -> None:
        """Emits the row's op in the step's place, on its first computed operand, with arguments that suit it."""
        self.builder.focus = min(self.tensors(step), key=lambda x: x.is_input and not step.mutates, default=None)
        in_place = not row.spellings or (step.mutates and bool(row.in_place_spellings))
        try:
            self.bind(step, row.emit(self.builder, in_place) or self.subject(step))
        finally:
            self.builder.focus = None

    def replace(self, old: Value, new: Value) -> None:
        self.known = {name: new if value is old else value for name, value in self.known.items()}

    def repeated(self, made: Step, old: Value, new: Value) -> Value:
        """One of the builder's own steps once more, with another operand."""
        again = made.substituted({old.ref.name: new.ref})
        return self.builder.compute(again.op, again.args, dict(again.kwargs))

    def _with_fitting_inputs(self, step: Step) -> Step:
        """Its computed operands stay where they are, and its inputs give way to ones that broadcast with those."""
        computed = [x for x in self.tensors(step) if not x.is_input]
        if not computed or step.mutates:
            raise Rejected

        def fitting(leaf: Any) -> Any:
            x = self._live(leaf)
            return self.builder.partner(computed[0], grow=False) if getattr(x, "is_input", False) else x

        return step.map_leaves(fitting)

    def emit_or_repair(self, step: Step) -> None:
        """An earlier change may have left the step's arguments unfit. It then gets others, or is left out."""
        try:
            self.emit(step)
        except Rejected:
            with contextlib.suppress(Rejected):
                return self.emit(self._with_fitting_inputs(step))
            with contextlib.suppress(Rejected):
                if step.op in ROW_OF:
                    return self.redraw(step, ROW_OF[step.op])
                if step.is_layer:
                    return self.bind(step, networks.layer(self.builder, self.subject(step), [step.name]))
            self.bind(step, self.subject(step))

    def _observe(self, x: Value) -> None:
        """Often through a sum, since many passes leave an output alone."""
        with contextlib.suppress(Rejected):
            x = self.builder.emit("operator.add", (x, 1), total=True) if self.choices.chance(0.6) else x
        x.returned = True

    def finish(self) -> Program:
        for name in self._unread:
            if isinstance(x := self.known.get(name), Value) and not x.uses and self.choices.chance(0.8):
                self._observe(x)
        outputs = [value for name in self._outputs if isinstance(value := self.known.get(name), Value)]
        for value in self.known.values():
            if isinstance(value, Value) and value.returned is None:
                value.returned = value in outputs
        return self.builder.finish()
