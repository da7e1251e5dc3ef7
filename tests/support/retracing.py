"""A framework in the manner of ExecuTorch's: a base class that rebuilds each graph, and a dialect that wraps ops."""

from types import ModuleType

import torch
from torch.fx.passes.infra.pass_base import PassBase, PassResult

aten = torch.ops.aten


class EdgeOpOverload:
    def __init__(self, op):
        self._op, self.__name__ = op, str(op)

    def __call__(self, *args, **kwargs):
        return self._op(*args, **kwargs)


class EdgeOpOverloadPacket:
    def __init__(self, packet):
        self._packet, self.__name__ = packet, str(packet)

    def __getattr__(self, name):
        setattr(self, name, op := EdgeOpOverload(getattr(self._packet, name)))
        return op


class Namespace(ModuleType):
    def __getattr__(self, name):
        setattr(self, name, packet := EdgeOpOverloadPacket(getattr(aten, name)))
        return packet


ops = ModuleType("ops")
ops.edge = ModuleType("edge")
ops.edge.aten = Namespace("aten")


class RetracingPass(PassBase):
    class Tracer(torch.fx.proxy.GraphAppendingTracer, torch.fx.Tracer):
        pass

    class Interpreter(torch.fx.Interpreter):
        def run_node(self, n):
            args, kwargs = self.fetch_args_kwargs_from_env(n)
            if n.op != "call_function" or n.target in (aten.cumprod.default, aten.hypot.default):
                return self.owner.tracer.create_proxy(n.op, n.target, args, kwargs)
            return self.owner.call_operator(n.target, args, kwargs, n.meta)

    def call_operator(self, op, args, kwargs, meta):
        return self.tracer.create_proxy("call_function", op, args, kwargs, name="node")

    def call(self, graph_module):
        self.tracer, interpreter = self.Tracer(torch.fx.Graph()), self.Interpreter(graph_module)
        interpreter.owner = self
        interpreter.run()
        return PassResult(torch.fx.GraphModule(graph_module, self.tracer.graph), True)
