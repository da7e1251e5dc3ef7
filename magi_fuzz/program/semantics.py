"""What is known about ATen ops beyond their schemas. Names have no namespace, overload or outer underscores.

Any graph may hold these ops, so the tables need neither torch nor the generator. A row of the op table adds to them.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple


def names(text: str) -> set[str]:
    return set(text.split())


class Undefined(NamedTuple):
    """Given the arguments of the ATen call, `when` says whether eager leaves the result undefined."""

    reason: str
    when: Callable[..., bool]


# Those for the built-in ops need torch, and are in `defined.py`.
UNDEFINED: dict[str, Undefined] = {}
# Tensor operations that are written in Python or in the bindings, and so may be unknown to the dispatcher.
UNDISPATCHED = names(
    """tensor float double half bfloat16 long int short char byte bool softmin softsign tanhshrink normalize numel dim
    cpu new_tensor as_tensor cfloat cdouble unique unravel_index"""
)
UNINITIALISED = names("empty empty_like empty_strided empty_permuted new_empty new_empty_strided")
# They draw random numbers. So does any op with `dropout` in its name.
DRAWS = names(
    """rand randn randint randperm rand_like randn_like randint_like bernoulli normal uniform exponential cauchy
    geometric log_normal random multinomial poisson rrelu gumbel_softmax fractional_max_pool2d fractional_max_pool3d
    fractional_max_pool2d_with_indices fractional_max_pool3d_with_indices"""
)
# They take no tensor to learn their device from.
FACTORIES = names(
    """zeros ones empty empty_strided empty_permuted full arange range eye linspace logspace tensor as_tensor
    scalar_tensor rand randn randint randperm tril_indices triu_indices fftfreq rfftfreq fft_fftfreq fft_rfftfreq
    bartlett_window blackman_window hamming_window hann_window kaiser_window"""
)

# ---- rounding classes ----

CASTS = names("to_copy copy convert_element_type")
COMPARISONS = names("eq ne lt le gt ge")
# Move or choose values, and never round.
SELECTIONS = CASTS | names(
    """abs amax amin cat clamp clamp_max clamp_min clone constant_pad_nd copysign diagonal_backward diagonal_scatter
    embedding empty empty_like empty_strided eye fill flip floor ceil round trunc full full_like gather hardtanh
    hardtanh_backward index index_copy index_fill index_select lift_fresh_copy masked_fill max maximum min minimum
    nan_to_num neg new_empty new_empty_strided new_full new_ones new_zeros ones ones_like relu repeat roll
    scalar_tensor scatter select_backward select_scatter sgn sign slice_backward slice_scatter sort stack
    fmax fmin threshold threshold_backward topk tril triu where zero zeros zeros_like as_strided_scatter arange
    max_pool2d_with_indices efficientzerotensor"""
)
# Their error is relative to the sum of their terms' magnitudes, in whatever order those are added.
ADDITIONS = names("add sub rsub")
PRODUCT_SUMS = names("mul addcmul mm bmm addmm baddbmm mv addmv dot convolution scaled_mm")
SUMS = names(
    """sum mean cumsum scatter_add scatter_reduce index_add index_put index_put_impl unfold_backward
    embedding_dense_backward"""
)
# Of those, the ones that may round however plain their terms: they divide, or go through a transform.
ALWAYS_ROUND = names("mean scatter_reduce convolution embedding_dense_backward")
# Eager's kernel holds a float32 constant, even for float64.
FLOAT32_CONSTANTS = names("hardsigmoid_backward")
# Their backward pass looks for the result in the operand, so neither may be rounded without the other.
EXTREMES = names("amax amin aminmax max min median nanmedian")
# Their error is relative to their result. Any other op may cancel inside, so its operands are nudged as well.
ELEMENTARY = names("div reciprocal sqrt rsqrt log log2 atan atan2 erf")
# Nothing inside them grows with a very negative operand, such as a masked score.
SATURATING = names("exp exp2 sigmoid tanh softmax safe_softmax log_softmax logsumexp")
# A nudge can make these jump, so they need more samples.
JUMPS = names(
    """floor ceil round trunc sign sgn floor_divide remainder fmod div copysign atan2 threshold_backward
    hardtanh_backward leaky_relu_backward nan_to_num frac threshold hardswish_backward hardsigmoid_backward
    softshrink_backward"""
)
# Of those, the ones that are right to the last step if their operands are: nothing in them rounds before the jump.
STEPS = names("floor_divide remainder fmod div frac threshold hardshrink softshrink heaviside")
# The only ways from -0.0 to a result that is not a zero.
READS_ZERO_SIGNS = names("div floor_divide reciprocal rsqrt pow copysign signbit atan2 addcdiv")
# In training these update their running statistics, at these positions, though their schemas do not say so.
RUNNING_STATISTICS = names("native_batch_norm native_batch_norm_legit cudnn_batch_norm miopen_batch_norm")
# An element of the result is NaN whenever one that it depends on is.
CARRY_NAN = names(
    """cat stack flip roll repeat constant_pad_nd tril triu slice_scatter select_scatter diagonal_scatter
    as_strided_scatter slice_backward select_backward diagonal_backward unfold_backward gather index index_select
    embedding scatter scatter_add index_add index_put index_put_impl index_copy sum mean cumsum amax amin var
    var_mean mm bmm addmm baddbmm mv addmv dot softmax log_softmax safe_softmax softmax_backward_data
    log_softmax_backward_data native_layer_norm avg_pool2d"""
)
IGNORE_VALUES = names("fill zero empty_like zeros_like ones_like full_like new_empty new_zeros new_ones new_full")
_SIZED_BY_GRADIENT = names("log_softmax_backward_data nll_loss_backward max_pool2d_with_indices_backward")


def sized_operands(name: str) -> int | None:
    """How many of an op's first operands set the size of its error, if the rest may hold masked scores."""
    if name.startswith("scaled_dot_product"):
        return 4 if name.endswith("backward") else 3
    return 1 if name in _SIZED_BY_GRADIENT else None
