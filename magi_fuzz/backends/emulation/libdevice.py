"""CUDA's maths library, computed in float64 and rounded once. It does not reproduce libdevice's own errors."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from .blocks import Array
from .errors import EmulationLimit


def fused_multiply_add(x: Array, y: Array, z: Array) -> Array:
    return np.asarray(x.astype(np.longdouble) * y + z)


def _by_torch(function: Callable[[torch.Tensor], torch.Tensor]) -> Callable[[Array], Array]:
    return lambda x: function(torch.from_numpy(x)).numpy()


def _ilogb(x: Array) -> Array:
    limits = np.iinfo(np.int32)
    return np.select([np.isinf(x), np.isnan(x) | (x == 0)], [limits.max, limits.min], np.frexp(x)[1] - 1)


_NAMED_AS_IN_NUMPY = """
    acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh exp exp2 expm1 fabs floor fmod hypot isinf isnan
    log log10 log1p log2 rint signbit sin sinh sqrt tan tanh trunc
"""
# NumPy 1 lacks the C names of these.
_NUMPY_SPELLINGS = {f"a{name}": f"arc{name}" for name in ("cos", "cosh", "sin", "sinh", "tan", "tan2", "tanh")}

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, _NUMPY_SPELLINGS.get(name, name)) for name in _NAMED_AS_IN_NUMPY.split()},
    **{name: _by_torch(getattr(torch.special, name)) for name in ("erf", "erfc", "erfcx", "erfinv")},
    **{name: _by_torch(getattr(torch.special, f"bessel_{name}")) for name in ("j0", "j1", "y0", "y1")},
    **{f"cyl_bessel_{name}": _by_torch(getattr(torch.special, name)) for name in ("i0", "i1")},
    "lgamma": _by_torch(torch.lgamma),
    **dict.fromkeys(("finite", "isfinite"), np.isfinite),
    "fma": fused_multiply_add,
    "ilogb": _ilogb,
    "ldexp": np.ldexp,
    **dict.fromkeys(("llrint", "nearbyint"), np.rint),
    **dict.fromkeys(("pow", "powi"), np.power),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    **dict.fromkeys(("fadd_rn", "dadd_rn"), np.add),
    **dict.fromkeys(("fsub_rn", "dsub_rn"), np.subtract),
    **dict.fromkeys(("fmul_rn", "dmul_rn"), np.multiply),
    **dict.fromkeys(("fdiv_rn", "ddiv_rn"), np.divide),
}

# Inductor spells out atan with these.
_PTX: dict[str, Callable[..., Array]] = {
    "fma.rn.f32 $0, $1, $2, $3;": fused_multiply_add,
    "rcp.approx.ftz.f32 $0, $1;": np.reciprocal,
}


def evaluate_ptx(assembly: str, operands: list[Array]) -> Array:
    if assembly not in _PTX:
        raise EmulationLimit(f"the inline assembly {assembly!r} is not emulated")
    return _PTX[assembly](*operands)


def evaluate(symbol: str, operands: list[Array]) -> Array:
    name = symbol.removeprefix("__nv_")
    if name.startswith("nextafter"):  # the step depends on the width
        return np.asarray(np.nextafter(operands[0], operands[1]))
    # A final f or d names the width: sinf, isnand.
    function = _FUNCTIONS.get(name) or _FUNCTIONS.get(name.removesuffix("f")) or _FUNCTIONS.get(name.removesuffix("d"))
    if function is None:
        raise EmulationLimit(f"libdevice's {name} is not emulated")
    return np.asarray(function(*(x.astype(np.float64) if x.dtype.kind == "f" else x for x in operands)))
