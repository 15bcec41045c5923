"""Runs a frozen transformer backbone on batches in int8, on a CPU."""

import functools
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfcdaae.networks.backbone import Backbone
from tfcdaae.networks.backbone_runner import map_in_threads
from tfdomains.models import int8_transformer
from tfdomains.ops import nn


class Int8Runner:
    """Is about twice as fast, with features that differ by a few percent."""

    def __init__(self, backbone: Backbone) -> None:
        blocks = int8_transformer.find_blocks(backbone)
        class_token_only = backbone.reads_class_token and (
            int8_transformer.is_tokenwise_after_blocks(backbone.network)
        )
        self._get_graph = functools.cache(
            lambda spec: int8_transformer.trace_quantized(
                backbone.embed_images, blocks, spec, class_token_only
            )
        )

    @staticmethod
    def supports(network: keras.Layer) -> bool:
        return nn.is_tensorflow_cpu() and bool(int8_transformer.find_blocks(network))

    def run_batch(self, inputs: Any) -> np.ndarray:
        chunks = np.asarray(inputs)[:, None]
        return map_in_threads(
            self._get_graph(tf.TensorSpec(chunks.shape[1:], chunks.dtype)), chunks
        )
