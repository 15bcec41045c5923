"""The shared content encoder and each domain's style head (CDAAE Fig. 1, Sec. 4.1)."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import keras
from keras import ops

from tfcdaae.config import Config, parse_widths
from tfcdaae.networks.blocks import Block, BlockSpec, BlockStack, FeatureShape, downsample_size
from tfcdaae.networks.normalization import CenteredL2Normalization, NormalizationContext
from tfdomains.models.initializers import Initializers
from tfdomains.ops import image_ops
from tfdomains.types import Tensor

_CHANNELS = 3  # Both domains enter the shared trunk as RGB, as in the paper.


class Encoding(NamedTuple):
    features: Tensor  # The trunk's output, which the style heads read.
    embedding: Tensor  # The vector of which the content code is a linear function.
    content: Tensor
    logits: Tensor


class ContentEncoder(keras.layers.Layer):
    """E_L and E_H^c, with a classifier head unless the content code is the class.

    With `feature_dim`, its inputs are that many backbone features in place of images.
    """

    def __init__(
        self, config: Config, feature_dim: int | None, initializers: Initializers, name: str
    ) -> None:
        super().__init__(name=name, autocast=False)
        self.takes_images, self.standardizes = feature_dim is None, config.standardize
        trunk_specs, head_specs = _make_block_specs(config)
        self.trunk: BlockStack | CenteredL2Normalization
        if feature_dim is None:
            image_shape = FeatureShape(config.image_size, _CHANNELS)
            self.trunk = BlockStack(image_shape, trunk_specs, "ab", initializers, "trunk")
            self.trunk_shape = self.trunk.feature_shape
        else:
            self.trunk = CenteredL2Normalization(feature_dim, "trunk")
            self.trunk_shape, head_specs = FeatureShape(1, feature_dim), []
        self.head = BlockStack(self.trunk_shape, head_specs, "ab", initializers, "head")
        is_vector = config.content_prior != "categorical"
        spec = BlockSpec(FeatureShape(1, config.content_length), 0, is_vector, use_relu=False)
        self.code = Block(self.head.feature_shape, spec, "ab", initializers, "code")
        self.classifier = None
        if is_vector:
            self.classifier = keras.layers.Dense(
                config.num_classes,
                kernel_initializer=initializers.make_variance_scaling(),
                dtype="float32",
                name="classes",
            )
            self.classifier.build((None, config.content_length))
        self.built = True

    def call(self, inputs: Tensor, *, normalization: NormalizationContext) -> Encoding:
        inputs = self._convert_channels(inputs)
        if self.takes_images and self.standardizes:
            mean, variance = ops.moments(inputs, axes=(1, 2, 3), keepdims=True)
            inputs = (inputs - mean) * ops.rsqrt(variance + 1e-3)
        features = self.trunk(inputs, normalization=normalization)
        head_outputs = self.head(features, normalization=normalization)
        embedding, code = (
            ops.cast(outputs[:, 0, 0], "float32")
            for outputs in (head_outputs, self.code(head_outputs, normalization=normalization))
        )
        if self.classifier:
            return Encoding(features, embedding, code, self.classifier(code))
        return Encoding(features, embedding, ops.softmax(code), code)

    def encode_jointly(
        self, batches: Sequence[Tensor], normalization: NormalizationContext
    ) -> list[Encoding]:
        """Encodes several batches as one."""
        inputs = ops.concatenate([self._convert_channels(batch) for batch in batches])
        encoding = self(inputs, normalization=normalization)
        if len(batches) == 1:
            return [encoding]
        ends = [0, *itertools.accumulate(ops.shape(batch)[0] for batch in batches)]
        return [Encoding(*(part[a:b] for part in encoding)) for a, b in itertools.pairwise(ends)]

    def _convert_channels(self, inputs: Tensor) -> Tensor:
        return image_ops.convert_channels(inputs, _CHANNELS) if self.takes_images else inputs


def _make_block_specs(config: Config) -> tuple[list[BlockSpec], list[BlockSpec]]:
    """Returns the trunk's blocks, and those from there to the embedding."""
    *widths, embedding_dim = parse_widths(config.encoder_filters)
    trunk_specs: list[BlockSpec] = []
    head_specs: list[BlockSpec] = []
    for level, width in enumerate(widths):
        shape = FeatureShape(downsample_size(config.image_size, level + 1), width)
        spec = BlockSpec(shape, 3 if level else config.first_window)
        specs = trunk_specs if level < config.trunk_levels else head_specs
        specs += [spec] * (config.encoder_depth if level else 1)
    return trunk_specs, [*head_specs, BlockSpec(FeatureShape(1, embedding_dim), 0)]


class StyleHead(keras.layers.Layer):
    """E_{A,H}^s or E_{B,H}^s."""

    def __init__(
        self, config: Config, trunk_shape: FeatureShape, domain: str, initializers: Initializers
    ) -> None:
        super().__init__(name=f"style_{domain}", autocast=False)
        self.stride, size = 2**config.trunk_levels, trunk_shape.size
        self.uses_thumbnail = config.standardize or bool(config.backbone)
        specs = [
            BlockSpec(FeatureShape(downsample_size(size, level), width), 3 if level else 1)
            for level, width in enumerate(parse_widths(config.style_filters))
        ]
        code_shape = FeatureShape(1, config.get_domain_value("style_size", domain))
        specs.append(BlockSpec(code_shape, 0, use_relu=False))
        # A backbone gives one vector, so there the whole thumbnail goes into the channels.
        pixel_count = (downsample_size(config.output_size, config.trunk_levels) // size) ** 2
        channels = self.uses_thumbnail * pixel_count * config.get_domain_value("channels", domain)
        self.thumbnail_shape = FeatureShape(size, channels)
        input_shape = FeatureShape(size, trunk_shape.channels + channels)
        self.stack = BlockStack(input_shape, specs, domain, initializers, "chain")
        self.built = True

    def call(
        self, features: Tensor, images: Tensor, *, normalization: NormalizationContext
    ) -> Tensor:
        if self.uses_thumbnail:
            # Standardization removes brightness and contrast from the trunk, and they are style.
            thumbnail = ops.average_pool(images, self.stride, self.stride, "same")
            size, channels = self.thumbnail_shape
            thumbnail = ops.reshape(thumbnail, (-1, size, size, channels))
            features = ops.concatenate([features, ops.cast(thumbnail, features.dtype)], axis=-1)
        return ops.cast(self.stack(features, normalization=normalization)[:, 0, 0], "float32")
