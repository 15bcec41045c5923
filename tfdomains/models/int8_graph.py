"""Builds an ONNX graph of pre-norm transformer blocks whose matrix products are in int8.

TensorFlow has no fast int8 product on a CPU. Converting the whole network with tf2onnx takes
minutes, and gives ONNX Runtime no fused attention.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

INPUT_NAME = "tokens"
_RUNTIME_DOMAIN = "com.microsoft"
_OPSETS = {"": 20, _RUNTIME_DOMAIN: 1}
_IR_VERSION = 10
_MAX_WEIGHT = 63  # Without VNNI, a sum of two products with 8-bit weights overflows 16 bits.
_MIN_SCALE = 1e-6


class Affine(NamedTuple):
    """A dense layer with a kernel of [inputs, outputs], or the scale and offset of a norm."""

    kernel: np.ndarray
    bias: np.ndarray


class Block(NamedTuple):
    attention_norm: Affine
    query_key_value: Affine
    attention_output: Affine
    mlp_norm: Affine
    mlp_hidden: Affine
    mlp_output: Affine
    head_count: int
    epsilon: float
    has_approximate_gelu: bool


def build_model(blocks: Sequence[Block], class_token_only: bool) -> bytes:
    """Returns the serialized model, from float32 [batch, tokens, width] to the same shape.

    With `class_token_only`, the last block computes and returns the first token alone.
    """
    graph, x = _Graph(), INPUT_NAME
    for block in blocks:
        (normed,) = graph.add("LayerNormalization", x, *block.attention_norm, epsilon=block.epsilon)
        packed = graph.add_product(normed, block.query_key_value.kernel)
        query, key, value = graph.add("Split", packed, output_count=3, axis=-1, num_outputs=3)
        if class_token_only and block is blocks[-1]:
            query, x = (graph.add("Gather", y, np.array([0]), axis=1)[0] for y in (query, x))
        (attended,) = graph.add(
            "MultiHeadAttention",
            *(query, key, value, block.query_key_value.bias),
            domain=_RUNTIME_DOMAIN,
            num_heads=block.head_count,
        )
        (x,) = graph.add("Add", x, graph.add_dense(attended, block.attention_output))
        (normed,) = graph.add("LayerNormalization", x, *block.mlp_norm, epsilon=block.epsilon)
        activation = "FastGelu" if block.has_approximate_gelu else "BiasGelu"
        hidden = graph.add_product(normed, block.mlp_hidden.kernel)
        (hidden,) = graph.add(activation, hidden, block.mlp_hidden.bias, domain=_RUNTIME_DOMAIN)
        (x,) = graph.add("Add", x, graph.add_dense(hidden, block.mlp_output))
    inputs, outputs = (
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [None] * 3)]
        for name in (INPUT_NAME, x)
    )
    model = helper.make_model(
        helper.make_graph(graph.nodes, "blocks", inputs, outputs, graph.constants),
        opset_imports=[helper.make_opsetid(*item) for item in _OPSETS.items()],
        ir_version=_IR_VERSION,
    )
    return bytes(model.SerializeToString())


class _Graph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def add(
        self, operator: str, *inputs: str | np.ndarray, output_count: int = 1, **attributes: Any
    ) -> list[str]:
        """Appends a node on named values and constants, and returns the names of its outputs."""
        names = [x if isinstance(x, str) else self._add_constant(x) for x in inputs]
        outputs = [f"value_{len(self.nodes)}_{index}" for index in range(output_count)]
        self.nodes.append(helper.make_node(operator, names, outputs, **attributes))
        return outputs

    def add_dense(self, x: str, layer: Affine) -> str:
        return self.add("Add", self.add_product(x, layer.kernel), layer.bias)[0]

    def add_product(self, x: str, kernel: np.ndarray) -> str:
        """Scales each token first: a few have activations a hundred times those of the others."""
        highest, lowest = (self.add(f"Reduce{end}", x, np.array([-1]))[0] for end in ("Max", "Min"))
        (peaks,) = self.add(
            "Max", highest, *self.add("Neg", lowest), np.array(_MIN_SCALE, "float32")
        )
        scales = np.maximum(np.abs(kernel).max(axis=0) / _MAX_WEIGHT, _MIN_SCALE**2)
        weights = np.rint(kernel / scales).astype("int8"), scales
        product = self.add(
            "DynamicQuantizeMatMul", *self.add("Div", x, peaks), *weights, domain=_RUNTIME_DOMAIN
        )
        return self.add("Mul", *product, peaks)[0]

    def _add_constant(self, array: np.ndarray) -> str:
        self.constants.append(numpy_helper.from_array(array, f"constant_{len(self.constants)}"))
        return str(self.constants[-1].name)
