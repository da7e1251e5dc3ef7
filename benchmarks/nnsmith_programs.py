"""NNSmith's generator in place of ours, as a baseline.

    pip install nnsmith==0.1.0

Its settings are its defaults, except for the sizes: 5 to 10 operators, and at most 256 elements a tensor.
"""

import functools
import logging
import random
import warnings

import torch
import z3

import magi_fuzz

with warnings.catch_warnings(action="ignore"):
    from nnsmith.abstract.extension import activate_ext, patch_requires
    from nnsmith.abstract.op import AbsOpBase, Reshape
    from nnsmith.graph_gen import model_gen
    from nnsmith.materialize.torch import TorchModelCPU
    from nnsmith.materialize.torch.symbolnet import SymbolNet
    from nnsmith.narrow_spec import auto_opset


@functools.cache
def _opset() -> list[type[AbsOpBase]]:
    for name in ("dtest", "mgen", "smt"):
        logging.getLogger(name).disabled = True
    # Otherwise Z3 gives negative sizes to NNSmith's trial of reshape, which then leaves the op set.
    patch_requires("global", Reshape.name())(lambda op, _: [size > 0 for size in op.target_shape])
    activate_ext([Reshape])
    opset = auto_opset(TorchModelCPU)
    for op in opset:
        # NNSmith lists these from sets, so their order would differ from one disk cache to the next.
        op.in_dtypes, op.out_dtypes = sorted(op.in_dtypes, key=str), sorted(op.out_dtypes, key=str)
    return opset


def _model(opset: list[type[AbsOpBase]], seed: int) -> SymbolNet:
    # In a used context, Z3's solutions depend on the earlier seeds.
    z3.z3._main_ctx = None
    torch.manual_seed(seed)
    ops = random.Random(seed).randint(5, 10)
    # The method is the default of NNSmith's commands, which is not that of model_gen.
    generator = model_gen(opset, method="symbolic-cinit", max_nodes=ops, seed=seed, max_elem_per_tensor=256)
    # No refine_weights(): its search runs against the clock, so a seed would not repeat.
    return TorchModelCPU.from_gir(generator.make_concrete()).native_model.eval()


def nnsmith_program(seed: int) -> magi_fuzz.Program | None:
    """One NNSmith model, or None if generation or import fails. Reseeds `random`, NumPy and torch."""
    with warnings.catch_warnings(action="ignore"):
        opset = _opset()
        try:
            model = _model(opset, seed % 2**32)
            inputs = model.get_random_inps()
        except Exception:
            return None
        names, outputs = list(inputs), list(model.output_like)
        steps = [instruction[:3] for instruction in model.instructions]

        # Dynamo cannot trace the module's own forward.
        def function(*tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
            values = dict(zip(names, tensors, strict=True))
            for call, arguments, results in steps:
                result = call(*[values[name] for name in arguments])
                values.update(zip(results, result if isinstance(result, list) else [result], strict=True))
            return tuple(values[name] for name in outputs)

        try:
            return magi_fuzz.import_program(function, *inputs.values())
        except magi_fuzz.UsageError:
            return None
