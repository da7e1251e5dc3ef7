"""What every FX pass here has in common: Inductor's interface, and the descent into subgraphs."""

import hashlib
import inspect
from abc import abstractmethod
from functools import cache
from pathlib import Path
from typing import ClassVar

from torch._inductor.custom_graph_pass import CustomGraphPass
from torch.fx import Graph, GraphModule

from magi_fuzz.passes.calls import attribute


class GraphPass(CustomGraphPass):
    """A subclass handles one flat graph; this class applies it to the nested ones too."""

    stages: ClassVar[tuple[str, ...]] = ("dynamo", "aten")
    idempotent: ClassVar[bool] = True

    @abstractmethod
    def would_rewrite(self, graph: Graph, outermost: Graph) -> bool:
        """Whether `rewrite` would change this graph."""

    @abstractmethod
    def rewrite(self, graph: Graph, outermost: Graph) -> bool:
        """Rewrite `graph`, which is `outermost` or lies in it, without its subgraphs, and say whether it changed."""

    def __call__(self, graph: Graph) -> None:
        """Rewrite in place. As with any Inductor pass, the caller recompiles the outermost module."""
        self.rewrite(graph, graph)
        for block in nested_blocks(graph):
            if self.rewrite(block.graph, graph):
                block.recompile()

    def is_applicable(self, graph: Graph, shape: int | None = None) -> bool:
        """Whether a call would change the graph. The rewrites hold at every `shape`."""
        return any(self.would_rewrite(each, graph) for each in (graph, *(b.graph for b in nested_blocks(graph))))

    def uuid(self) -> str:
        """A cache key that changes with the source of the pass and of the modules that it shares."""
        return f"{type(self).__qualname__}-{_hash_sources(Path(inspect.getfile(type(self))))}"


def nested_blocks(graph: Graph) -> list[GraphModule]:
    """The subgraphs that the graph refers to, at any depth, each once and parents first."""
    blocks: dict[GraphModule, None] = {}
    pending = [graph]
    while pending:
        for block in map(attribute, pending.pop().find_nodes(op="get_attr")):
            if isinstance(block, GraphModule) and block not in blocks:
                blocks[block] = None
                pending.append(block.graph)
    return list(blocks)


@cache
def _hash_sources(own_source: Path) -> str:
    digest = hashlib.sha256()
    for path in (own_source, *sorted(Path(__file__).parent.glob("*.py"))):
        digest.update(path.read_bytes())
    return digest.hexdigest()
