"""Writes a program file: a function, or for a program with state the small `nn.Module` that a person would."""

from __future__ import annotations

import itertools
from dataclasses import replace
from typing import Any

from magi_fuzz.program.inputs import PARAMETER, Call, TensorInput, state_of
from magi_fuzz.program.modules.layers import LAYERS, NAME, TRAINING, settings_of
from magi_fuzz.program.printer import Printable, definition, function_source, input_lines, literal, values_source
from magi_fuzz.program.steps import Ref, Step, walk
from magi_fuzz.program.training.library import LIBRARY

_UNNAMED = {PARAMETER: "weight", "buffer": "buffer", "constant": "constant"}


def is_module(program: Printable) -> bool:
    return bool(state_of(program.calls[0])) or any(step.is_layer for step in walk(program.steps))


def _code(path: str) -> str:
    """layers.0.conv  ->  .layers["0"].conv"""
    return "".join(f".{part}" if part.isidentifier() else f'["{part}"]' for part in path.split(".") if part)


def _identity(step: Step) -> str:
    """Steps that agree in all their keywords call one layer."""
    return repr((step.op, sorted(step.kwargs.items())))


class ModuleSource:
    """With `given`, the class takes its tensors from a dict, and its text holds no values."""

    def __init__(self, program: Printable, device: str = "cpu", given: bool = False) -> None:
        self._program, self._device, self._given = program, device, given
        self._state = state_of(program.calls[0])
        self._trains = any(spec.requires_grad for spec in self._state.values())
        self._lines: list[str] = []
        self._containers, self._taken = {""}, set[str]()
        # The path in the module of each tensor, and of each layer.
        self.paths: dict[str, str] = {}
        self._layers: dict[str, tuple[str, Step]] = {}
        for step in walk(program.steps):
            if step.is_layer and _identity(step) not in self._layers:
                self._add_layer(step)
        for name, spec in self._state.items():
            if name not in self.paths:
                self._assign(self._claim(spec.attribute or _UNNAMED[spec.role]), name, is_new=True)

    def _claim(self, wanted: str) -> str:
        """A free path like it, whose parents then exist."""
        parts = wanted.split(".")
        if any(".".join(parts[:depth]) in self._taken for depth in range(1, len(parts))):
            parts = ["_".join(parts)]
        names = itertools.chain([".".join(parts)], (f"{'.'.join(parts)}{number}" for number in itertools.count(2)))
        path = next(name for name in names if name not in self._taken and name not in self._containers)
        for depth in range(1, len(parts)):
            if (parent := ".".join(parts[:depth])) not in self._containers:
                self._containers.add(parent)
                self._lines.append(
                    f"self{_code(parent)} = nn.{'Module' if parts[depth].isidentifier() else 'ModuleDict'}()"
                )
        self._taken.add(path)
        return path

    def _add_layer(self, step: Step) -> None:
        layer = LAYERS[step.name]
        slots = {slot: step.kwargs[slot].name for slot in layer.slots if slot in step.kwargs}
        shapes = {slot: self._state[name].shape for slot, name in slots.items()}
        sizes, keywords = layer.arguments(shapes, settings_of(step.name, step.kwargs))
        arguments = [*map(literal, sizes.values()), *(f"{key}={literal(value)}" for key, value in keywords.items())]
        path = self._claim(step.kwargs.get(NAME, layer.attribute))
        self._layers[_identity(step)] = path, step
        self._lines.append(f"self{_code(path)} = {step.op}({', '.join(arguments)})")
        for slot, name in slots.items():
            own = f"{path}.{slot.replace('__', '.')}"
            if name not in self.paths and self._is_initial(self._state[name], layer.initial.get(slot)):
                self.paths[name] = own
            else:
                self._assign(own, name, is_new=False)

    def _is_initial(self, spec: TensorInput, value: float | None) -> bool:
        is_usual = spec.dtype == "float32" and (spec.requires_grad or not self._trains or spec.role != PARAMETER)
        return is_usual and not self._given and repr(spec.data) == repr((value,) * spec.numel)

    def _assign(self, path: str, name: str, is_new: bool) -> None:
        spec, (parent, _, last) = self._state[name], path.rpartition(".")
        if name in self.paths:  # it is tied
            value = f"self{_code(self.paths[name])}"
        elif self._given:
            value = f"state[{name!r}]"
        else:
            value = values_source(spec, self._device, spec.shape)
            frozen = ", requires_grad=False" if self._trains and not spec.requires_grad else ""
            value = f"nn.Parameter({value}{frozen})" if spec.role == PARAMETER else value
        self.paths.setdefault(name, path)
        registers = is_new and spec.role == "buffer"
        line = (
            f'self{_code(parent)}.register_buffer("{last}", {value})' if registers else f"self{_code(path)} = {value}"
        )
        self._lines.append(line)

    def code_of(self, name: str, module: str) -> str:
        return module + _code(self.paths[name])

    def _as_called(self, step: Step) -> Step:
        if step.is_layer:
            return Step(f"self{_code(self._layers[_identity(step)][0])}", step.args, {}, step.result)
        return step.map_blocks(lambda block: replace(block, steps=tuple(map(self._as_called, block.steps))))

    def forward(self) -> str:
        program, attributes = self._program, {name: Ref(self.code_of(name, "self")) for name in self._state}
        steps = tuple(self._as_called(step).substituted(attributes) for step in program.steps)
        outputs = tuple(attributes.get(name, Ref(name)).name for name in program.outputs)
        parameters: Any = ["self", *(name for name in program.calls[0] if name not in self._state)]
        return function_source(Printable((parameters,), steps, outputs), self._device, "forward")

    def __str__(self) -> str:
        modes = {path: bool(step.kwargs.get(TRAINING)) for path, step in self._layers.values()}
        is_training = any(modes.values())
        evaluated = [path for path, step in self._layers.values() if LAYERS[step.name].has_modes and not modes[path]]
        made = "Model(state)" if self._given else "Model()"
        made += "" if self._device == "cpu" else f".to({self._device!r})"
        made += ".train()" if is_training else ".eval()"
        if not (self._trains or self._given) and any(spec.role == PARAMETER for spec in self._state.values()):
            made += ".requires_grad_(False)"
        ending = [f"program = {made}", *(f"program{_code(path)}.eval()" for path in evaluated if is_training)]
        start = definition(f"__init__(self{', state' if self._given else ''})", ["super().__init__()", *self._lines])
        members = "\n".join(f"    {line}".rstrip() for line in f"{start}\n{self.forward()}".splitlines())
        last = definition("program(state)", [*ending, "return program"]) if self._given else "\n".join([*ending, ""])
        return f"class Model(nn.Module):\n{members}\n\n\n{last}"


def plain_inputs(call: Call) -> Call:
    return {name: spec for name, spec in call.items() if not getattr(spec, "role", "")}


def code_source(program: Printable, device: str = "cpu") -> str:
    """What defines `program`."""
    called = dict.fromkeys(step.name for step in walk(program.steps) if step.is_from_library)
    code = str(ModuleSource(program, device)) if is_module(program) else function_source(program, device)
    return "\n\n".join([*(LIBRARY.get(name, "").lstrip() for name in called), code])


def program_source(program: Printable, device: str = "cpu") -> str:
    """A program file: `program`, `example_inputs` and, where they apply, `earlier_calls` and `DYNAMIC`."""
    *earlier, last = map(plain_inputs, program.calls)
    arguments = f"({', '.join(last)}{',' if len(last) == 1 else ''})"
    parts = [
        code_source(program, device),
        definition("example_inputs()", [*input_lines(last, device), f"return {arguments}"]),
    ]
    if earlier:
        lines = [line for call in earlier for line in [*input_lines(call, device), f"calls.append({arguments})"]]
        parts.append(definition("earlier_calls()", ["calls = []", *lines, "return calls"]))
    return "\n\n".join([*parts, "DYNAMIC = True\n"] if program.dynamic else parts)
