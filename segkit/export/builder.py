"""Writing ONNX nodes as expressions: `graph.Min(starts, length - size)`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper


@dataclass(frozen=True)
class Value:
    """A tensor of the graph. Integers divide to integers, and no type is converted without a `Cast`."""

    graph: "GraphBuilder"
    name: str

    def __add__(self, other: Any) -> "Value":
        return self.graph.Add(self, other)

    def __sub__(self, other: Any) -> "Value":
        return self.graph.Sub(self, other)

    def __mul__(self, other: Any) -> "Value":
        return self.graph.Mul(self, other)

    def __truediv__(self, other: Any) -> "Value":
        return self.graph.Div(self, other)

    def __matmul__(self, other: Any) -> "Value":
        return self.graph.MatMul(self, other)

    def cast(self, dtype: type) -> "Value":
        return self.graph.Cast(self, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def side(self, axis: int) -> "Value":
        """As a scalar."""
        return self.graph.Gather(self.graph.Shape(self), axis)

    def unsqueeze(self, *axes: int) -> "Value":
        return self.graph.Unsqueeze(self, axes)

    def transpose(self, *axes: int) -> "Value":
        return self.graph.Transpose(self, perm=axes)

    def reshape(self, *sides: "Value | int") -> "Value":
        return self.graph.Reshape(self, self.graph.vector(*sides))


class GraphBuilder:
    """Has a method for each ONNX operator. It takes the inputs, and then the attributes by name."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []

    def __getattr__(self, operator: str) -> Callable[..., Value]:
        return partial(self.add, operator)

    def add(self, operator: str, *inputs: Any, named: str = "", **attributes: Any) -> Value:
        """An input is a Value, a constant, or None for one that is left out. The result is `named` so, if at all."""
        names = [self._name_of(one) for one in inputs]
        name = f"{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [named or name], name, **attributes))
        return Value(self, named or name)

    def vector(self, *scalars: Value | int) -> Value:
        return self.Concat(*(self.Unsqueeze(scalar, [0]) for scalar in scalars), axis=0)

    def inline(self, other: onnx.GraphProto, argument: Value, prefix: str) -> Value:
        """Add a copy of the nodes of a graph with one input and one output. All copies share its initializers."""
        renamed = {name: prefix + name for node in other.node for name in node.output if name}
        renamed[other.input[0].name] = self.add("Identity", argument, named=prefix + other.input[0].name).name
        for number, node in enumerate(other.node):
            copy = onnx.NodeProto()
            copy.CopyFrom(node)
            copy.name = f"{prefix}{node.op_type}_{number}"
            _rename_tensors(copy, renamed)
            self.nodes.append(copy)
        return Value(self, renamed[other.output[0].name])

    def _name_of(self, given: Any) -> str:
        if given is None:
            return ""
        if isinstance(given, Value):
            return given.name
        is_plain_float = type(given) is float
        constant = np.asarray(given, np.float32 if is_plain_float else None)
        return self.Constant(value=numpy_helper.from_array(constant)).name


def _rename_tensors(node: onnx.NodeProto, renamed: dict[str, str]) -> None:
    node.input[:] = [renamed.get(name, name) for name in node.input]
    node.output[:] = [renamed.get(name, name) for name in node.output]
    for attribute in node.attribute:
        for inner in attribute.g.node:  # the branches of an If read the tensors around them
            _rename_tensors(inner, renamed)
