"""Write the nodes of an ONNX graph as nested calls."""

from typing import Any

import numpy as np
from onnx import TensorProto, numpy_helper


class Graph:
    """Adds nodes to the model being converted. An array or a float stands for a constant."""

    def __init__(self, scope: Any, container: Any) -> None:
        self.scope = scope
        self.container = container

    def _name(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        array = np.asarray(value)
        name = self.scope.get_unique_variable_name("constant")
        if array.dtype == object:
            self.container.add_initializer(name, TensorProto.STRING, array.shape, array.tolist())
        else:
            self.container.add_initializer(name, None, None, numpy_helper.from_array(array))
        return name

    def __call__(self, operator: str, *inputs: Any, output: str = "", **attributes: Any) -> str:
        output = output or self.scope.get_unique_variable_name(operator.lower())
        name = self.scope.get_unique_operator_name(operator)
        names = list(map(self._name, inputs))
        self.container.add_node(operator, names, output, name=name, **attributes)
        return output
