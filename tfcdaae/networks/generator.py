"""The generator of one domain (CDAAE Fig. 1)."""

import keras
from keras import ops

from tfcdaae.config import Config, parse_widths
from tfcdaae.networks.blocks import BlockSpec, BlockStack, FeatureShape, downsample_size
from tfcdaae.networks.normalization import NormalizationContext
from tfdomains.models.initializers import Initializers
from tfdomains.types import Tensor


class Generator(keras.layers.Layer):
    """G_A or G_B: maps a content code and a style code to an image."""

    def __init__(self, config: Config, domain: str, initializers: Initializers) -> None:
        super().__init__(name=f"generator_{domain}")
        widths = [
            *parse_widths(config.generator_filters),
            config.get_domain_value("channels", domain),
        ]
        specs = [
            BlockSpec(
                FeatureShape(downsample_size(config.output_size, len(widths) - 1 - index), width),
                config.generator_window if index else 0,
            )
            for index, width in enumerate(widths)
        ]
        specs[-1] = specs[-1]._replace(use_norm=False, use_relu=False)
        code_length = config.content_length + config.get_domain_value("style_size", domain)
        self.stack = BlockStack(FeatureShape(1, code_length), specs, domain, initializers, "chain")
        self.built = True

    def call(
        self, content: Tensor, style: Tensor, *, normalization: NormalizationContext
    ) -> Tensor:
        code = ops.concatenate([content, style], axis=-1)[:, None, None]
        return ops.tanh(ops.cast(self.stack(code, normalization=normalization), "float32"))
