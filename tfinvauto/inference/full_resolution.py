"""The graph that the translate command and the SavedModel share."""

from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tfdomains import domains
from tfdomains.export import preprocessing
from tfdomains.types import Tensor
from tfinvauto.base_model import InvAutoBase
from tfinvauto.inference import guided_upsampling, tiling
from tfinvauto.networks import styles


def freeze_kernels(model: InvAutoBase) -> Any:
    """Returns the core's derived kernels as they are now, in variables that a graph can read."""
    return keras.tree.map_structure(
        lambda kernel: tf.Variable(tf.convert_to_tensor(kernel), trainable=False),
        model.inference_network.compute_kernels(),
    )


class Controls(NamedTuple):
    """The style codes and strengths of a batch: one row, or one row for each image."""

    style: Tensor
    strength: Tensor


class FullResolutionTranslator:
    """Translates stored values of any size in one direction.

    Attributes:
        graph: `translate` as a `tf.function` of the values and the two fields of `Controls`.
    """

    def __init__(
        self,
        model: InvAutoBase,
        direction: str,
        kernels: Any,
        scale: str | None = None,
        detail: bool = True,
    ) -> None:
        self.direction = direction
        self.source_spec, self.target_spec = map(
            model.config.get_image_spec, domains.parse_direction(direction)
        )
        self.is_native = (scale or model.config.scale) == "native"
        self.is_high_depth = (
            self.source_spec.value_range.is_high_depth or self.target_spec.value_range.is_high_depth
        )
        self._model, self._kernels, self._detail = model, kernels, detail
        self.values = tf.TensorSpec(
            (None, None, None, self.source_spec.channels), self.source_spec.value_range.dtype
        )
        self._code_size = styles.get_code_size(self.target_spec.channels)
        translate = self._translate_tiled if self.is_native else self._translate_resized
        self.graph = tf.function(
            lambda values, *controls: translate(values, Controls(*controls)),
            [self.values, tf.TensorSpec((None, self._code_size)), tf.TensorSpec((None,))],
            autograph=False,
        )

    def make_controls(self, style: Tensor | None = None, strength: float = 1.0) -> Controls:
        """Returns one row. `style` is an element of the model's `select_styles`."""
        style = tf.zeros((1, self._code_size)) if style is None else tf.convert_to_tensor(style)
        return Controls(style, tf.constant([strength], tf.float32))

    def translate(self, values: Tensor, controls: Controls | None = None) -> Tensor:
        """Maps [batch, height, width, channels] to the same size."""
        return self.graph(values, *controls or self.make_controls())

    def run_network(self, floats: Tensor, controls: Controls | None = None) -> Tensor:
        arguments = (controls.style, controls.strength[:, None, None, None]) if controls else ()
        return self._model.translate_batch(
            floats, self._kernels, *arguments, direction=self.direction
        )

    def downsample_images(self, values: Tensor) -> Tensor:
        """Returns floats at the training scale."""
        size = self.source_spec.size
        small = tf.cond(
            self._has_training_size(values),
            lambda: tf.cast(values, tf.float32),
            lambda: guided_upsampling.resize_bicubic(values, size, size),
        )
        shape = None, size, size, self.source_spec.channels
        return preprocessing.normalize_values(tf.ensure_shape(small, shape), self.source_spec)

    def fit_coefficients(self, small: Tensor, controls: Controls) -> Tensor:
        outputs = self.run_network(small, controls)
        return guided_upsampling.fit_coefficients(small, outputs, self._detail)

    def apply_coefficients(self, inputs: Tensor, values: Tensor) -> Tensor:
        return guided_upsampling.apply_coefficients(
            inputs, values, self.source_spec, self.target_spec
        )

    def _translate_resized(self, values: Tensor, controls: Controls) -> Tensor:
        small = self.downsample_images(values)
        outputs = self.run_network(small, controls)
        return tf.cond(
            self._has_training_size(values),
            lambda: preprocessing.denormalize_values(outputs, self.target_spec),
            lambda: self.apply_coefficients(
                guided_upsampling.fit_coefficients(small, outputs, self._detail), values
            ),
        )

    def _translate_tiled(self, values: Tensor, controls: Controls) -> Tensor:
        network = self._model.inference_network
        margin = network.receptive_radius + -network.receptive_radius % network.stride

        def translate_image(index: Tensor) -> Tensor:
            row = Controls(*(rows[index % tf.shape(rows)[0]][None] for rows in controls))
            return tiling.translate_tiled(
                lambda floats: self.run_network(floats, row),
                margin,
                values[index],
                self.source_spec,
                self.target_spec,
            )

        return tf.map_fn(
            translate_image,
            tf.range(tf.shape(values)[0]),
            fn_output_signature=tf.as_dtype(self.target_spec.value_range.dtype),
            parallel_iterations=1,
        )

    def _has_training_size(self, values: Tensor) -> Tensor:
        return tf.reduce_all(tf.shape(values)[1:3] == self.source_spec.size)
