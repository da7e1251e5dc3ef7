"""What a program needs of the compiler, in words that do not depend on how it is spelled."""

from __future__ import annotations

from magi_fuzz.generators import rare_ops  # noqa: F401  (for its rows)
from magi_fuzz.generators.table import COMMONPLACE, LIKE
from magi_fuzz.program.data import Program
from magi_fuzz.program.inputs import Shared, TensorInput
from magi_fuzz.program.steps import Constant, Step
from magi_fuzz.program.training.library import LIBRARY

# For spellings and ops that have no row to say what they are like.
_ALIKE = {"size": COMMONPLACE, "shape": COMMONPLACE, "T": "view", "mT": "view", "masked_select": "nonzero"}
_ALIKE |= {"truediv": "div", "floordiv": "floor_divide", "mod": "remainder"}
_ALIKE |= dict.fromkeys(("grad", "jvp", "vjp", "jacrev", "jacfwd"), "derivative") | dict.fromkeys(LIBRARY, "custom op")
_ODD_SHARING = frozenset({"shared inputs", "dtype view", "unfold", "expand", "diagonal"})
_OF_THE_PROGRAM = frozenset({"write", "gradients", "symbols"})


def _word_for(step: Step) -> str:
    name = (step.name[1:] if step.augments else step.name).rstrip("_")
    if name.startswith("_foreach_"):
        return "foreach"
    is_dtype_view = name == "view" and any(isinstance(argument, Constant) for argument in step.args)
    return "dtype view" if is_dtype_view else LIKE.get(name, _ALIKE.get(name, name))


def program_features(program: Program) -> frozenset[str]:
    has = {
        "write": program.mutates,
        "out": any("out" in step.kwargs for step in program.all_steps),
        "shared inputs": any(isinstance(spec.data, Shared) for spec in program.tensor_inputs),
        "gradients": program.has_gradients,
        "scalars": any(not isinstance(spec, TensorInput) for spec in program.calls[0].values()),
        "symbols": program.dynamic or len(program.calls) > 1,
    }
    return frozenset({*map(_word_for, program.all_steps), *(word for word in has if has[word])} - {COMMONPLACE})


def needed_features(found: frozenset[str]) -> frozenset[str]:
    """If a fault needs an autograd.Function, or a write to oddly shared memory, the other ops do not matter."""
    if "Function" in found:
        return found & {"Function", "derivative", "vmap", *_OF_THE_PROGRAM}
    return found & (_ODD_SHARING | _OF_THE_PROGRAM) if "write" in found and found & _ODD_SHARING else found
