"""Translates one image in several variations, and computes what they share only once."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import tensorflow as tf

from tfdomains import domains
from tfdomains.data import sampling
from tfdomains.data.decoded_image import DecodedImage
from tfdomains.data.image_dataset import ImageDataset
from tfdomains.data.sources import specs
from tfdomains.types import Tensor
from tfinvauto.augmentation import variation
from tfinvauto.augmentation.variation import AugmentOptions, Variation
from tfinvauto.base_model import InvAutoBase
from tfinvauto.inference.full_resolution import Controls, FullResolutionTranslator, freeze_kernels

_BATCH_SIZE = 8


class VariationTranslator:
    """Threads may call `translate_image` once `trace_graphs` has run.

    Attributes:
        styles: The style codes to draw from. A recipe without styles has one, which it ignores.
    """

    def __init__(self, model: InvAutoBase, options: AugmentOptions) -> None:
        self._translator = FullResolutionTranslator(model, options.direction, freeze_kernels(model))
        self.source_spec = self._translator.source_spec
        self.target_spec = self._translator.target_spec
        self.styles = self._select_styles(model, options)

    def trace_graphs(self) -> None:
        translator = self._translator
        if translator.is_native:
            self._translate_tiled = translator.graph.get_concrete_function()
            return

        def fit_coefficients(values: Tensor, style: Tensor, strength: Tensor) -> Tensor:
            # One image broadcasts against the rows of the controls, from the decoder on.
            small = translator.downsample_images(values)
            return translator.fit_coefficients(small, Controls(style, strength))

        fit = tf.function(fit_coefficients, translator.graph.input_signature, autograph=False)
        self._fit_coefficients = fit.get_concrete_function()
        size, channels = self.source_spec.size, self.target_spec.channels
        signature = tf.TensorSpec((1, size, size, 2 * channels)), translator.values
        apply = tf.function(translator.apply_coefficients, signature, autograph=False)
        self._apply_coefficients = apply.get_concrete_function()

    def translate_image(
        self, image: DecodedImage, variations: Sequence[Variation]
    ) -> Iterator[DecodedImage]:
        """Yields one full-size result at a time."""
        values = tf.constant(self.source_spec.to_raw_array(image)[None])
        for batch in itertools.batched(variations, _BATCH_SIZE, strict=False):
            styles = tf.constant(np.stack([item.style for item in batch]))
            strengths = tf.constant([item.strength for item in batch], tf.float32)
            results = self._translate_batch(values, styles, strengths)
            for item, result in zip(batch, results, strict=True):
                pixels, value_range = result.numpy()[0], self.target_spec.value_range
                yield image.with_pixels(variation.add_sensor_noise(pixels, item, value_range))

    def _translate_batch(
        self, values: Tensor, styles: Tensor, strengths: Tensor
    ) -> Iterator[Tensor]:
        if self._translator.is_native:
            for style, strength in zip(styles, strengths, strict=True):
                yield self._translate_tiled(values, style[None], strength[None])
        else:
            for coefficients in self._fit_coefficients(values, styles, strengths).numpy():
                yield self._apply_coefficients(tf.constant(coefficients[None]), values)

    def _select_styles(self, model: InvAutoBase, options: AugmentOptions) -> np.ndarray:
        _, target = domains.parse_direction(options.direction)
        if not model.conditioning.has_styles:
            if options.style:
                raise model.conditioning.make_no_styles_error()
            return np.asarray(self._translator.make_controls().style)
        if not options.style:
            return np.asarray(
                model.conditioning.sample_styles(target, variation.STYLE_POOL_SIZE, options.seed)
            )
        source = specs.open_training_source(options.style, target)
        dataset = ImageDataset(source, self.target_spec._replace(is_native=False))
        indices = sampling.sample_evenly(dataset.valid_indices, variation.STYLE_POOL_SIZE)
        # Neighbors in name order are often frames of one scene.
        indices = sampling.make_rng(options.seed, "style_order").permutation(indices)
        batches = itertools.batched(indices, _BATCH_SIZE, strict=False)
        return np.concatenate(
            [model.encode_styles(dataset.load_batch(b)[0], target) for b in batches]
        )
