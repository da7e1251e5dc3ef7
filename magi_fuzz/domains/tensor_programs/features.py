"""What a program needs of the compiler, in words that do not depend on how it is spelled."""

from __future__ import annotations

from collections.abc import Iterator

from magi_fuzz.program.data import Program
from magi_fuzz.program.inputs import Shared, TensorInput
from magi_fuzz.program.steps import Constant, Step

_ALIKE = {
    # Nearly any fault can be dressed in these.
    "": "add sub mul neg clone copy setitem fill zero contiguous size shape",
    "view": """getitem view reshape t T mT transpose movedim permute flatten squeeze unsqueeze narrow select swapaxes
        unflatten ravel reshape_as split chunk unbind tensor_split""",
    "expand": "expand_as broadcast_to",
    "constant": "zeros ones full zeros_like ones_like full_like new_zeros new_ones new_full tensor",
    "to": "float double half bfloat16 long int bool type_as",
    "cat": "stack hstack vstack",
    "matmul": "mm bmm addmm baddbmm linear mv dot einsum",
    "div": "truediv true_divide",
    "floor_divide": "floordiv",
    "remainder": "mod",
    "extremum": "max min amax amin",
    "argmax": "argmin",
    "compare": "lt gt le ge eq ne",
    "triu": "tril",
    "var": "std var_mean std_mean",
    "softmax": "log_softmax",
    "sort": "argsort",
    "clamp": "clamp_min clamp_max",
    "nonzero": "masked_select",
}
_ODD_SHARING = frozenset({"shared inputs", "dtype view", "unfold", "expand", "diagonal"})
_OF_THE_PROGRAM = frozenset({"write", "gradients", "symbols"})
_WORD_FOR = {name: word for word, names in _ALIKE.items() for name in names.split()}


def _of_step(step: Step) -> Iterator[str]:
    name = step.name.removeprefix("i" * step.augments).rstrip("_")
    is_dtype_view = name == "view" and any(isinstance(argument, Constant) for argument in step.args)
    yield "dtype view" if is_dtype_view else _WORD_FOR.get(name, name)
    yield "write" * step.mutates
    yield "out" * ("out" in step.kwargs)


def _of_program(program: Program) -> Iterator[str]:
    for step in program.all_steps:
        yield from _of_step(step)
    yield "shared inputs" * any(isinstance(spec.data, Shared) for spec in program.tensor_inputs)
    yield "gradients" * program.has_gradients
    yield "scalars" * any(not isinstance(spec, TensorInput) for spec in program.calls[0].values())
    yield "symbols" * (program.dynamic or len(program.calls) > 1)


def program_features(program: Program) -> frozenset[str]:
    return frozenset(filter(None, _of_program(program)))


def needed_features(found: frozenset[str]) -> frozenset[str]:
    """Where a fault needs a write to oddly shared memory, the op that writes or reads is beside the point."""
    return found & (_ODD_SHARING | _OF_THE_PROGRAM) if "write" in found and found & _ODD_SHARING else found
