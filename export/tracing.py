"""Traces an actor's `forward` with torch.fx, and writes each step as a standard ONNX operator.

torch's own exporter writes a newer format than a robot's onnxruntime may load, keeps the weights in a second file,
and records local paths.
"""

import math
import operator
from typing import Any

import numpy as np
import onnx
import torch
from torch import fx, nn

from safestep.export.policy_file import make_model

_ACTIVATIONS = {nn.ReLU: "Relu", nn.Sigmoid: "Sigmoid", nn.Softplus: "Softplus", nn.Tanh: "Tanh"}

# Each with the operand that would leave its input as it is.
_ELEMENTWISE = {
    operator.add: ("Add", 0),
    operator.sub: ("Sub", 0),
    operator.mul: ("Mul", 1),
    operator.truediv: ("Div", 1),
    operator.pow: ("Pow", 1),
    torch.maximum: ("Max", -math.inf),
    torch.minimum: ("Min", math.inf),
}


def trace(actor: nn.Module, inputs: int, outputs: int) -> onnx.ModelProto:
    writer = _GraphWriter(fx.symbolic_trace(actor))
    writer.run("observation")
    writer.nodes[-1].output[0] = "action"
    return make_model(writer.nodes, writer.constants, inputs, outputs)


class _GraphWriter(fx.Interpreter):
    """Runs the trace with the names of ONNX values in place of tensors."""

    def __init__(self, traced: fx.GraphModule) -> None:
        super().__init__(traced)
        self.extra_traceback = False
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, np.ndarray] = {}

    def call_module(self, target: Any, args: Any, kwargs: Any) -> str:
        module = self.fetch_attr(target)
        if isinstance(module, nn.Linear):
            return self._write("Add", self._write("MatMul", args[0], module.weight.T), module.bias)
        return args[0] if isinstance(module, nn.Identity) else self._write(_ACTIVATIONS[type(module)], args[0])

    def call_function(self, target: Any, args: Any, kwargs: Any) -> str:
        (name, neutral), (value, operand) = _ELEMENTWISE[target], args
        return value if (operand == neutral).all() else self._write(name, value, operand)

    def call_method(self, target: Any, args: Any, kwargs: Any) -> str:
        if target == "clamp":
            return self._write("Clip", *args) if math.isfinite(args[2]) else args[0]
        if target == "argmax":
            return self._write("ArgMax", *args, axis=kwargs["dim"], keepdims=int(kwargs["keepdim"]))
        if target == "float":
            return self._write("Cast", *args, to=onnx.TensorProto.FLOAT)
        raise NotImplementedError(f"Tensor.{target} has no ONNX form here")

    def _write(self, kind: str, value: str, *operands: torch.Tensor | float, **attributes: Any) -> str:
        name = f"{kind.lower()}{len(self.nodes)}"
        constants = {f"{name}_{i}": torch.as_tensor(operand).detach().numpy() for i, operand in enumerate(operands)}
        self.constants |= constants
        self.nodes.append(onnx.helper.make_node(kind, [value, *constants], [name], **attributes))
        return name
