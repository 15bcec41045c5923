"""A pretrained network in place of the shared trunk, E_L."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras
from keras import ops

from tfcdaae import recipes
from tfcdaae.networks.backbone_runner import BackboneRunner
from tfdomains import keras_internals
from tfdomains.errors import InputError
from tfdomains.models import pretrained
from tfdomains.ops import image_ops
from tfdomains.saving import keras_file, variables
from tfdomains.types import Tensor


def resolve_backbone(
    backbone: str | keras.Model, network: keras.Model | None, overrides: Mapping[str, Any]
) -> tuple[keras.Model, dict[str, Any]]:
    """Returns `network`, loaded if None, and `overrides` with its name and its input size."""
    if network is None:
        network = _load_network(
            backbone, overrides.get("image_size", recipes.BACKBONE["image_size"])
        )
    size, _ = _get_input_shape(network)
    name = backbone if isinstance(backbone, str) else backbone.name
    return network, {**({"image_size": size} if size else {}), **overrides, "backbone": name}


def copy_network(network: keras.Model) -> keras.Model:
    """Returns a copy whose variables are created in the current strategy's scope."""
    copy = keras.saving.deserialize_keras_object(keras.saving.serialize_keras_object(network))
    copy.set_weights(network.get_weights())
    variables.finalize_layers(copy)
    return copy


def _load_network(backbone: str | keras.Model, image_size: int) -> keras.Model:
    """Returns a network on floats in [-1, 1], from a model, a .keras file or a KerasHub preset."""
    if isinstance(backbone, str) and not backbone.endswith(".keras"):
        return pretrained.load_preset(backbone, image_size)
    if isinstance(backbone, str):
        backbone = keras_file.load_keras_file(Path(backbone).expanduser())
    return (
        pretrained.add_input_rescaling(backbone) if pretrained.is_from_hub(backbone) else backbone
    )


def _get_input_shape(network: keras.Model) -> tuple[int | None, int]:
    """Returns the network's fixed image size, if it has one, and its channel count."""
    inputs = getattr(network, "inputs", None)
    shapes = [tensor.shape for tensor in inputs] if inputs else [(None, None, None, 3)]
    if len(shapes) != 1 or len(shapes[0]) != 4 or shapes[0][1] != shapes[0][2]:
        raise InputError(f"`backbone` must take one batch of square images, got {shapes}.")
    return shapes[0][1], shapes[0][3]


class Backbone(keras.layers.Layer):
    """Maps each image to a float32 vector of `feature_dim` features.

    The network takes this layer's dtype policy. Its normalization and dropout always run in
    inference mode, so that an image's features do not depend on its batch.
    """

    # Keras numbers unnamed layers by a process-wide counter.
    has_stable_names = False

    def __init__(self, network: keras.Model, image_size: int, trainable: bool) -> None:
        super().__init__(name="backbone", autocast=False)
        fixed_size, self.channels = _get_input_shape(network)
        if fixed_size not in (None, image_size):
            raise InputError(
                f"`image_size` must be the backbone's, {fixed_size}, got {image_size}."
            )
        self.network = network
        for layer in network, *keras_internals.get_sublayers(network, recursive=True):
            layer.dtype_policy = self.dtype_policy
        outputs = self._run_network(
            keras.KerasTensor((None, image_size, image_size, self.channels))
        )
        self.feature_dim = outputs.shape[-1]
        # A token count that is not a square includes a leading class token.
        self.reads_class_token = len(outputs.shape) == 3 and math.sqrt(outputs.shape[1]) % 1 > 0
        self.trainable = trainable
        self.runner = BackboneRunner(self, self.embed_images)
        self.built = True

    def embed_images(self, images: Tensor) -> Tensor:
        """Takes uint8 too."""
        return self(image_ops.to_float(images))

    def call(self, images: Tensor) -> Tensor:
        outputs = ops.cast(self._run_network(images), "float32")
        if self.reads_class_token:
            return outputs[:, 0]
        spatial_axes = tuple(range(1, len(outputs.shape) - 1))
        return ops.mean(outputs, axis=spatial_axes) if spatial_axes else outputs

    def _run_network(self, images: Tensor) -> Tensor:
        images = image_ops.convert_channels(images, self.channels)
        outputs = self.network(pretrained.pack_inputs(self.network, images), training=False)
        if keras.tree.is_nested(outputs) or len(outputs.shape) not in (2, 3, 4):
            raise InputError("`backbone` must return one tensor: feature maps, tokens or vectors.")
        return outputs
