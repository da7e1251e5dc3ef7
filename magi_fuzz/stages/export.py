"""The stages that begin with `torch.export`. Repro scripts copy their methods, which so need only torch."""

from __future__ import annotations

import copy
import functools
import importlib
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch._inductor.constant_folding import constant_fold
from torch._inductor.decomposition import select_decomp_table
from torch.fx import GraphModule

from magi_fuzz.errors import Unavailable
from magi_fuzz.oracles.observation import Cotangent, Observation, observe
from magi_fuzz.program.data import Program
from magi_fuzz.stages.direct.edge import EdgeRecorder, verifier
from magi_fuzz.stages.direct.recorded_export import ExportRecorder, keeps_whole, recorded_export, recorded_program
from magi_fuzz.stages.stage import DirectGraphs, as_module
from magi_fuzz.stages.weights import HoldsWeights, frozen
from magi_fuzz.targets.exported import module_of, program_of


def unlifted(module: Any) -> Any:
    """With the weights of its ExportedProgram as attributes, and with its writes as trailing `copy_` nodes."""
    if (program := program_of(module)) is None:
        return module
    graph, values, attributes, written = torch.fx.Graph(), {}, {}, {}
    signature, weights = program.graph_signature, {**program.constants, **program.state_dict}
    inputs = [node for node in module.graph.nodes if node.op == "placeholder"]
    if len(inputs) != len(signature.input_specs):
        raise ValueError(f"its graph has {len(inputs)} inputs, and its signature {len(signature.input_specs)}")
    specs = dict(zip(inputs, signature.input_specs, strict=True))
    for node in sorted(inputs, key=lambda node: specs[node].kind.name != "USER_INPUT"):
        spec = specs[node]
        if spec.kind.name == "USER_INPUT":
            values[node] = written[spec.arg.name] = graph.node_copy(node)
        elif spec.target not in weights:
            raise ValueError(f"it has no value for {spec.target}")
        else:
            attributes[spec.target] = weights[spec.target]
            values[node] = written[spec.target] = graph.create_node("get_attr", spec.target, name=node.name)
            values[node].meta = dict(node.meta)
    for node in module.graph.nodes:
        if node.op in ("get_attr", "call_module"):
            attributes[node.target] = operator.attrgetter(node.target)(module)
    results: Any = graph.graph_copy(module.graph, values)
    outputs = []
    for at, result in enumerate(results):
        spec = signature.output_specs[min(at, len(signature.output_specs) - 1)]
        if spec.kind.name.endswith("MUTATION") and len(results) == len(signature.output_specs):
            graph.call_function(torch.ops.aten.copy_.default, (written[spec.target], result))
        else:
            outputs.append(result)
    graph.output(tuple(outputs))
    return as_module(graph, attributes)


def exported(model: Any, inputs: Any, dynamic: bool) -> Any:
    class Module(torch.nn.Module):
        def forward(self, *inputs: Any) -> Any:
            return model(*inputs)

    def symbolic(x: Any) -> Any:
        return dict.fromkeys(range(x.dim()), torch.export.Dim.AUTO) if isinstance(x, torch.Tensor) else None

    is_module, sizes = isinstance(model, torch.nn.Module), torch.utils._pytree.tree_map(symbolic, tuple(inputs))
    shapes = (sizes if is_module else (sizes,)) if dynamic and inputs else None
    return torch.export.export(model if is_module else Module(), tuple(inputs), dynamic_shapes=shapes, strict=False)


def guards_of(program: Any, dynamic: bool) -> Any:
    if not dynamic:
        return lambda inputs: True
    guarded = copy.deepcopy(program.module())

    def accepts(inputs: Any) -> bool:
        try:
            guarded(*copy.deepcopy(inputs))
        except Exception:
            return False
        return True

    return accepts


class Export(HoldsWeights):
    """The functional graph of an ExportedProgram, as ExecuTorch and Torch-TensorRT start from."""

    name, capture_every, cost = "export", 200, 10
    trains, has_program = False, True
    direct_options: ClassVar[Mapping[str, Any]] = {"item_dtypes": (), "writes": False}

    def decompositions(self) -> Any:
        return {}

    def lowered(self, program: Any) -> Any:
        return program.run_decompositions(self.decompositions())

    def graph_of(self, program: Any) -> Any:
        return module_of(program)

    def capture(self, model: Any, inputs: Any, dynamic: bool) -> tuple[GraphModule, Callable[[Any], bool]]:
        program = self.lowered(exported(model, inputs, dynamic))
        accepts = guards_of(program, dynamic)
        return self.graph_of(program), accepts

    def as_graph_takes(self, inputs: Any) -> Any:
        return torch.utils._pytree.tree_leaves(inputs)

    def standalone(self, module: GraphModule) -> GraphModule:
        return frozen(unlifted(module))

    @functools.cached_property
    def _table(self) -> dict[Any, Any]:
        return dict(self.decompositions().items())

    def recorder(self) -> ExportRecorder:
        return ExportRecorder(self._table, keeps_whole)

    def build(self, program: Program, device: str) -> DirectGraphs:
        recorded = recorded_export(program, device, self.recorder())
        positions = [at for at, name in enumerate(program.parameters) if name not in program.state]

        def run(graphs: Sequence[Callable[..., Any]], arguments: Sequence[Any], make: Cotangent) -> Observation:
            return observe(lambda *given: graphs[0](*[given[at] for at in positions]), arguments, make)

        return DirectGraphs([self.graph_of(recorded)], run)

    def in_aten(self, program: Program) -> Program | None:
        return recorded_program(program, ExportRecorder(self._table, keeps_whole))


class CoreAten(Export):
    name, capture_every = "core-aten", 400
    # Its decompositions choose other layouts than eager.
    follows_eager = False

    def decompositions(self) -> Any:
        return torch.export.default_decompositions()


class Edge(CoreAten):
    """Through the user's own ExecuTorch, whose runtime has neither views nor strides."""

    name, capture_every, cost = "edge", 800, 15
    is_imitated = True
    generator_options: ClassVar[Mapping[str, Any]] = {"strided_inputs": False}
    is_compiled, unobserved = False, ("alias", "stride")

    def require_usable(self) -> None:
        try:
            importlib.import_module("executorch.exir")
        except ImportError as error:
            raise Unavailable(f"stage edge needs ExecuTorch: pip install executorch ({error})") from None

    def lowered(self, program: Any) -> Any:
        return importlib.import_module("executorch.exir").to_edge(program).exported_program()

    def recorder(self) -> ExportRecorder:
        return EdgeRecorder(self._table, keeps_whole)

    def build(self, program: Program, device: str) -> DirectGraphs:
        graphs = super().build(program, device)
        program_of(graphs.modules[0])._verifiers = [verifier()]
        return graphs


class Unlifted(Export):
    """As `torch.export.export(...).module()` gives it, and quantisation takes it: weights are `get_attr` nodes."""

    name, capture_every, cost = "unlifted", 40, 10
    has_program, is_imitated = False, True

    def lowered(self, program: Any) -> Any:
        return program

    def graph_of(self, program: Any) -> Any:
        module = unlifted(module_of(program))
        return torch.fx.GraphModule(module, module.graph)

    def recorder(self) -> ExportRecorder:
        recorder = ExportRecorder({}, lambda op: True)
        recorder.keeps_dead_code = True
        return recorder


class Frozen(Export):
    """As Inductor's freezing has it: decomposed, with the weights, and what they alone decide, as constants."""

    name, capture_every = "frozen", 600
    has_program = follows_eager = False
    unobserved = ("stride",)

    def decompositions(self) -> Any:
        composite = {op: each for op, each in torch.export.default_decompositions().items() if op._can_decompose()}
        return composite | select_decomp_table()

    def graph_of(self, program: Any) -> Any:
        module = unlifted(module_of(program))
        module = torch.fx.GraphModule(module, module.graph)
        if not module.graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default):
            constant_fold(module)
        return module
