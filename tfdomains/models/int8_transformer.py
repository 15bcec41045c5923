"""Runs the blocks of a frozen DINOv2 or SigLIP network in int8, on ONNX Runtime."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfdomains import extras, keras_internals
from tfdomains.models import int8_graph
from tfdomains.models.int8_graph import Affine, Block
from tfdomains.types import Tensor


def find_blocks(network: keras.Layer) -> list[keras.Layer]:
    """Returns the blocks in order, or none unless `network` has one stack of a supported kind."""
    stacks = [
        layer.encoder_layers if type(layer).__name__ == "SigLIPVisionEncoder" else layer.layers
        for layer in keras_internals.get_sublayers(network, recursive=True)
        if type(layer).__name__ in ("SigLIPVisionEncoder", "DINOV2Encoder")
    ]
    if len(stacks) != 1:
        return []
    activations = {getattr(block.mlp, "activation", None) for block in stacks[0]}
    return list(stacks[0]) if activations <= {"gelu", "gelu_approximate"} else []


def is_tokenwise_after_blocks(network: keras.Model) -> bool:
    """Returns whether each output token depends only on the same token of the last block."""
    return "DINOV2Backbone" in {type(layer).__name__ for layer in (network, network.layers[-1])}


def trace_quantized(
    function: Callable[[Tensor], Tensor],
    blocks: Sequence[keras.Layer],
    spec: tf.TensorSpec,
    class_token_only: bool,
) -> Callable[[Tensor], Tensor]:
    """Returns a graph of `function` in which ONNX Runtime computes `blocks`, on one thread.

    The graph holds the blocks' present weights. It may read only the last block's output, which
    has one token if `class_token_only`.
    """
    runtime = extras.import_onnx_runtime()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1
    model = int8_graph.build_model(list(map(_read_block, blocks)), class_token_only)
    session = runtime.InferenceSession(model, options, providers=["CPUExecutionProvider"])

    def run_session(batch: np.ndarray) -> np.ndarray:
        # One image at a time, since the quantization's range depends on the whole input.
        return np.concatenate(
            [session.run(None, {int8_graph.INPUT_NAME: x[None]})[0] for x in batch]
        )

    def run_blocks(tokens: Tensor, **_: Any) -> Tensor:
        outputs = tf.numpy_function(run_session, [tf.cast(tokens, tf.float32)], tf.float32)
        shape = tokens[:, :1].shape if class_token_only else tokens.shape
        return tf.cast(tf.ensure_shape(outputs, shape), tokens.dtype)

    with _replace_calls(blocks, run_blocks):
        return tf.function(function, [spec], autograph=False).get_concrete_function()


@contextlib.contextmanager
def _replace_calls(blocks: Sequence[keras.Layer], run_all: Callable[..., Tensor]) -> Iterator[None]:
    for block in blocks:
        block.call = run_all if block is blocks[0] else lambda tokens, **_: tokens
    try:
        yield
    finally:
        for block in blocks:
            del block.call


def _read_block(block: keras.Layer) -> Block:
    if type(block).__name__ == "DINOV2Layer":
        attention, norms = block.attention.attention, (block.norm1, block.norm2)
        scales = [np.asarray(x.lambda1) for x in (block.layer_scale1, block.layer_scale2)]
    else:
        attention, norms = block.self_attn, (block.layer_norm1, block.layer_norm2)
        scales = [np.ones((), "float32")] * 2

    def read_dense(layer: keras.Layer, scale: Any = 1) -> Affine:
        bias = np.ravel(layer.bias)  # Attention has an axis for the heads.
        return Affine(np.reshape(layer.kernel.numpy(), (-1, len(bias))) * scale, bias * scale)

    projections = map(
        read_dense, (attention.query_dense, attention.key_dense, attention.value_dense)
    )
    attention_norm, mlp_norm = (Affine(*norm.get_weights()) for norm in norms)
    return Block(
        attention_norm,
        Affine(*(np.concatenate(parts, axis=-1) for parts in zip(*projections, strict=True))),
        read_dense(attention.output_dense, scales[0]),
        mlp_norm,
        read_dense(block.mlp.fc1),
        read_dense(block.mlp.fc2, scales[1]),
        attention.num_heads,
        norms[0].epsilon,
        block.mlp.activation == "gelu_approximate",
    )
