"""Three passes as an inference engine writes them. None needs a GPU, or a second process.

magi-fuzz run --pass examples/inference_engine.py:sound               add and RMS norm become an op that writes in place
magi-fuzz run --pass examples/inference_engine.py:faulty              the same, with a guard missing
magi-fuzz run --pass examples/inference_engine.py:fp8_fusion          fusions into ops that have only a CUDA kernel
magi-fuzz run --pass examples/inference_engine.py:sequence_parallel   each rank does the work after an all-reduce once
"""

import contextlib
from dataclasses import dataclass

import torch
import torch.distributed as dist
import torch.nn.functional as F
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


# ---- fp8, and kernels that this machine may not have ----

aten, FP8 = torch.ops.aten, torch.float8_e4m3fn


def quant(x, scale):
    return (x.float() / scale).clamp(-448, 448).to(FP8)


def quant_per_token(x):
    scale = x.float().abs().amax(-1, keepdim=True).clamp(min=1e-4) / 448
    return quant(x, scale), scale


def silu_mul_quant(gate, up, scale):
    return quant(F.silu(gate.float()) * up.float(), scale)


def silu_mul_quant_per_token(gate, up):
    return quant_per_token(F.silu(gate.float()) * up.float())


def _fake_quant(x, scale):
    return x.new_empty(x.shape, dtype=FP8)


def _fake_quant_per_token(x):
    return x.new_empty(x.shape, dtype=FP8), x.new_empty((*x.shape[:-1], 1), dtype=torch.float32)


_library, REFERENCES = torch.library.Library("engine", "FRAGMENT"), {}
for reference, signature, fake in (
    (quant, "(Tensor x, Tensor scale) -> Tensor", _fake_quant),
    (quant_per_token, "(Tensor x) -> (Tensor, Tensor)", _fake_quant_per_token),
    (silu_mul_quant, "(Tensor gate, Tensor up, Tensor scale) -> Tensor", lambda x, up, scale: _fake_quant(x, scale)),
    (silu_mul_quant_per_token, "(Tensor gate, Tensor up) -> (Tensor, Tensor)", lambda x, up: _fake_quant_per_token(x)),
):
    name = _library.define(reference.__name__ + signature)
    _library.impl(name, reference, "CUDA")  # an engine has a real kernel here
    torch.library.register_fake(f"engine::{name}", fake)
    REFERENCES[getattr(torch.ops.engine, name).default] = reference


def _gate_and_up(product):
    """Of silu(gate) * up, in either order."""
    if product.target is not aten.mul.Tensor or not all(isinstance(each, torch.fx.Node) for each in product.args):
        return None
    for activated, up in (product.args, product.args[::-1]):
        if activated.target is aten.silu.default:
            gate = activated.args[0]
            values = [each.meta["val"] for each in (gate, up)]
            if (
                all(isinstance(each, torch.Tensor) for each in values)
                and len({str(each.shape) for each in values}) == 1
            ):
                return (gate, up) if values[0].dtype == values[1].dtype else None
    return None


def fuse_quantisation(graph: torch.fx.Graph) -> None:
    engine = torch.ops.engine
    fused = {
        engine.quant.default: engine.silu_mul_quant.default,
        engine.quant_per_token.default: engine.silu_mul_quant_per_token.default,
    }
    for node in graph.nodes:
        if node.target in fused and (operands := _gate_and_up(node.args[0])):
            node.target, node.args = fused[node.target], (*operands, *node.args[1:])
    # _scaled_mm(x, w, x_scale, w_scale) * c  ->  _scaled_mm(x, w, x_scale, w_scale * c)
    for node in graph.find_nodes(op="call_function", target=aten.mul.Tensor):
        product, factor = node.args
        if getattr(product, "target", None) is not aten._scaled_mm.default or factor not in (0.5, 0.25):
            continue
        x, weight, x_scale, weight_scale, *rest = product.args
        is_wide = product.meta["val"].dtype in (torch.float32, torch.bfloat16)
        if is_wide and all(each is None for each in rest[:2]):
            with graph.inserting_before(node):
                weight_scale = graph.call_function(aten.mul.Tensor, (weight_scale, factor))
            node.target, node.args = product.target, (x, weight, x_scale, weight_scale, *rest)


def static_mlp(gate, up, scale):
    return torch.ops.engine.quant(F.silu(gate) * up, scale)


def dynamic_mlp(gate, up, weight, weight_scale):
    x, scale = torch.ops.engine.quant_per_token(F.silu(gate) * up)
    return torch._scaled_mm(x, weight.t(), scale, weight_scale, out_dtype=gate.dtype) * 0.5


def _wave(*shape):
    return torch.arange(torch.Size(shape).numel()).sin().view(shape)


fp8_fusion = magi_fuzz.Target(
    fuse_quantisation,
    stage="aten",
    references=REFERENCES,
    examples=[
        (static_mlp, ((3 * _wave(2, 4)).bfloat16(), _wave(2, 4).cos().bfloat16(), torch.tensor([0.013]))),
        (dynamic_mlp, (3 * _wave(3, 16), _wave(3, 16).cos(), _wave(16, 16).to(FP8), torch.full((1, 16), 0.1))),
    ],
    dtypes=[torch.float16, torch.bfloat16, torch.float32, FP8],
    gradients=False,
)


# ---- collectives, and compile ranges ----

c10d = torch.ops._c10d_functional


class SequenceParallel:
    """f(all_reduce(x))  ->  all_gather(f(reduce_scatter(x))), where f works on each token alone"""

    def __init__(self, ranks: int) -> None:
        self.ranks = ranks

    def is_applicable_for_range(self, compile_range) -> bool:
        return compile_range.is_single_size() and compile_range.end % self.ranks == 0

    @staticmethod
    def _is_per_token(node: torch.fx.Node) -> bool:
        if node.target is aten._softmax.default:
            return node.args[1] % node.meta["val"].dim() != 0
        if node.target is aten.mul.Tensor:
            return isinstance(node.args[1], float)
        return node.target in (aten.relu.default, aten.silu.default)

    def __call__(self, graph: torch.fx.Graph) -> None:
        def waited(op, *args):
            return graph.call_function(c10d.wait_tensor.default, (graph.call_function(op, args),))

        for reduce in graph.find_nodes(op="call_function", target=c10d.all_reduce.default):
            (x, reduction, group), wait = reduce.args, reduce.next
            if list(reduce.users) != [wait] or list(wait.users) != [node := wait.next]:
                continue
            if x.meta["val"].dim() < 2 or node.args[0] is not wait or not self._is_per_token(node):
                continue
            with graph.inserting_before(node):
                part = waited(c10d.reduce_scatter_tensor.default, x, reduction, self.ranks, group)
                part = graph.call_function(node.target, (part, *node.args[1:]))
                whole = waited(c10d.all_gather_into_tensor.default, part, self.ranks, group)
            whole.meta = node.meta
            node.replace_all_uses_with(whole)
            for each in (node, wait, reduce):
                graph.erase_node(each)


def row_parallel(x, weight):
    return F.silu(c10d.wait_tensor(c10d.all_reduce(x @ weight, "sum", dist.group.WORLD.group_name)))


sequence_parallel = magi_fuzz.Target(
    SequenceParallel(2), stage="aten", ranks=2, examples=[(row_parallel, (_wave(4, 3), _wave(3, 2)))]
)
