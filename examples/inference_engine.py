"""A fusion as an inference engine writes it: add and RMS norm become one custom op that writes in place.

magi-fuzz run --pass examples/inference_engine.py:sound
magi-fuzz run --pass examples/inference_engine.py:faulty
"""

import contextlib
from dataclasses import dataclass

import torch
from torch._higher_order_ops.auto_functionalize import auto_functionalized
from torch._inductor import pattern_matcher
from torch._inductor.custom_graph_pass import CustomGraphPass

import magi_fuzz


@dataclass(frozen=True)
class EngineConfig:
    epsilons: tuple[float, ...] = (1e-5, 1e-6)
    # The planted fault: fuse even where the buffers differ in dtype, as with a float32 residual stream.
    faulty: bool = False


_current: list[EngineConfig] = []


@contextlib.contextmanager
def using(config: EngineConfig):
    _current.append(config)
    try:
        yield
    finally:
        _current.pop()


def _normalised(x: torch.Tensor, weight: torch.Tensor, epsilon: float) -> torch.Tensor:
    wide = x.float()
    return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + epsilon)).to(x.dtype) * weight


@torch.library.custom_op("engine::rms_norm", mutates_args=["result"])
def rms_norm(result: torch.Tensor, x: torch.Tensor, weight: torch.Tensor, epsilon: float) -> None:
    result.copy_(_normalised(x, weight, epsilon))


@torch.library.custom_op("engine::add_rms_norm", mutates_args=["x", "residual"])
def add_rms_norm(x: torch.Tensor, residual: torch.Tensor, weight: torch.Tensor, epsilon: float) -> None:
    residual.add_(x)
    x.copy_(_normalised(residual, weight, epsilon))


class AddNormFusion(CustomGraphPass):
    def __init__(self, config: EngineConfig) -> None:
        self.patterns = pattern_matcher.PatternMatcherPass()
        for epsilon in config.epsilons:
            self._register(epsilon)

    def _register(self, epsilon: float) -> None:
        def pattern(result, x, residual, weight):
            total = x + residual
            op = torch.ops.engine.rms_norm.default
            return auto_functionalized(op, result=result, x=total, weight=weight, epsilon=epsilon)[1], total

        def replacement(result, x, residual, weight):
            op = torch.ops.engine.add_rms_norm.default
            return auto_functionalized(op, x=x, residual=residual, weight=weight, epsilon=epsilon)[1:]

        inputs = [torch.empty(2, 4), torch.empty(2, 4), torch.empty(2, 4), torch.empty(4)]
        pattern_matcher.register_replacement(
            pattern, replacement, inputs, pattern_matcher.fwd_only, self.patterns, extra_check=self._fits
        )

    @staticmethod
    def _fits(match: pattern_matcher.Match) -> bool:
        result, x, residual = (match.kwargs[name] for name in ("result", "x", "residual"))
        if not all(isinstance(node, torch.fx.Node) for node in (x, residual)):
            return False
        # A pattern ignores the keywords that it does not name.
        if any("alpha" in node.kwargs for node in match.nodes):
            return False
        # Inductor would reuse an input that the graph writes to, even for another result.
        if any(user.target is torch.ops.aten.copy_.default for node in (x, residual) for user in node.users):
            return False
        values = [node.meta["val"] for node in (result, x, residual)]
        if not all(isinstance(value, torch.Tensor) and value.is_contiguous() for value in values):
            return False
        same_dtype = _current[-1].faulty or len({value.dtype for value in values}) == 1
        return same_dtype and len({str(value.shape) for value in values}) == 1

    def __call__(self, graph: torch.fx.Graph) -> None:
        self.patterns.apply(graph)

    def uuid(self) -> None:
        return None


def layer(x, residual, weight):
    total = x + residual
    result = torch.empty_like(total)
    rms_norm(result, total, weight, 1e-6)
    return result, total


def _target(config: EngineConfig) -> magi_fuzz.Target:
    return magi_fuzz.Target(
        factory=lambda: AddNormFusion(config),
        stage="post-grad",
        context=lambda: using(config),
        inductor={"enable_auto_functionalized_v2": False},
        examples=[(layer, (torch.linspace(-1, 1, 8).view(2, 4), torch.ones(2, 4), torch.arange(4.0)))],
        custom_ops=[rms_norm],
        dtypes=[torch.float16, torch.bfloat16, torch.float32],
        gradients=False,
        drops_guards=True,
    )


sound = _target(EngineConfig())
faulty = _target(EngineConfig(faulty=True))
