"""InvAuto's networks and inference. `model.py` adds the losses and the export."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from keras import ops

from tfdomains import domains
from tfdomains.errors import InputError
from tfdomains.models import function_cache, inputs
from tfdomains.models.initializers import Initializers
from tfdomains.ops import image_ops, precision
from tfdomains.training.trainable_model import TrainableModel
from tfdomains.types import Tensor
from tfinvauto.config import Config
from tfinvauto.networks.compact import CompactTranslator
from tfinvauto.networks.conditioning import Conditioning, FeatureConditioning
from tfinvauto.networks.core import Core
from tfinvauto.networks.default import DefaultTranslator
from tfinvauto.networks.paper import PaperTranslator
from tfinvauto.networks.translator import Translator
from tfinvauto.options import TranslateOptions

_MAX_BATCH_PIXELS = 2**16  # Small enough for any network. On a CPU, larger batches are no faster.
_RECIPE_CLASSES: Mapping[str, tuple[type[Translator], type[Conditioning]]] = {
    "default": (DefaultTranslator, FeatureConditioning),
    "compact": (CompactTranslator, Conditioning),
    "paper": (PaperTranslator, Conditioning),
}


class InvAutoBase(TrainableModel[Config]):
    """The networks of a recipe.

    Attributes:
        translator: The generators that training updates.
        average: Their exponential moving average (EMA), if the recipe has one.
        conditioning: The frozen backbone and the style banks, which both of them use.
    """

    CONFIG_CLASS = Config

    def __init__(self, pretrained: bool = True, **overrides: Any) -> None:
        super().__init__(**overrides)
        config = self.config
        translator_class, conditioning_class = _RECIPE_CLASSES[config.recipe]
        with self.dtype_scope():
            self.conditioning = conditioning_class(config)
            self.translator: Translator = translator_class(config, "translator")
            self.average: Translator | None = None
            if config.average_decay:
                self.average = translator_class(config, "average")
                self.average.trainable = False
            build, initializers = self.translator.build_discriminator, Initializers(config.seed + 1)
            self.discriminator_a = build(config.channels_a, initializers, "discriminator_a")
            self.discriminator_b = build(config.channels_b, initializers, "discriminator_b")
        if pretrained:
            self.conditioning.load_pretrained()

    @property
    def inference_network(self) -> Translator:
        return self.average or self.translator

    @property
    def core(self) -> Core:
        """The core that `translate` uses: E, or D with `inverse=True`."""
        return self.inference_network.core

    def translate(
        self,
        images: Any,
        direction: str = "a_to_b",
        count: int | None = None,
        seed: int | None = None,
        style_images: Any = None,
        strength: float = 1.0,
    ) -> Any:
        """Runs the network on images at the size that they have.

        Args:
            images: uint8, or floats in [-1, 1]: one image, a batch, a list of images of any
                sizes, a `tf.data.Dataset`, or a tensor inside `Dataset.map`.
            direction: "a_to_b" or "b_to_a".
            count: The number of styles for each image. If set, it becomes the second axis.
            seed: The seed of the styles. Every image gets the same ones. Without `count` above 1,
                `seed` and `style_images`, the network chooses the style from the image.
            style_images: Target-domain images that provide the styles: one, or `count`.
            strength: From 0, which returns the input, to 1, the full translation.

        Returns:
            The translations, in the input's dtype: one image, a batch, or a list if the sizes
            differ. They are NumPy arrays, or tensors inside a graph.

        Raises:
            InputError: The images have an invalid shape, channel count, dtype or range, an
                argument is out of range, or the recipe has no styles.

        Example:
            night_images = model.translate(day_images)
            five_nights_each = model.translate(day_images, count=5, seed=1)
            dusk_dataset = day_dataset.map(lambda images: model.translate(images, strength=0.5))
        """
        source, target = domains.parse_direction(direction)
        TranslateOptions(count=1 if count is None else count, seed=seed, strength=strength)
        styles = self.select_styles(target, count or 1, seed, style_images)
        if len(styles) != (count or 1):
            raise InputError(f"`count` must be the number of styles, {len(styles)}, got {count}.")
        network, cache = self.inference_network, self.function_cache
        kernels = cache.get_kernels(network.compute_kernels, network.get_core_weights())
        blend = None if strength == 1 else np.float32(strength)

        def translate_in_each_style(batch: Tensor) -> Tensor:
            outputs = [
                cache.run(self.translate_batch, batch, kernels, style, blend, direction=direction)
                for style in styles
            ]
            return function_cache.to_output(ops.stack(outputs, axis=1)) if count else outputs[0]

        channels = self.config.get_domain_value("channels", source)
        return inputs.map_images(translate_in_each_style, images, channels, _MAX_BATCH_PIXELS)

    def select_styles(
        self, domain: str, count: int, seed: int | None, style_images: Any = None
    ) -> list[Tensor | None]:
        """Returns a batch of one code for each result of `translate`. None is the default style."""
        if style_images is not None:
            codes = self.encode_styles(style_images, domain)
            codes = ops.reshape(codes, (-1, codes.shape[-1]))
        elif count > 1 or seed is not None:
            codes = self.conditioning.sample_styles(domain, count, seed or 0)
        else:
            return [None]
        return [codes[index : index + 1] for index in range(codes.shape[0])]

    def encode_styles(self, images: Any, domain: str = "b") -> Any:
        """Returns the style code of each image of `domain`, as the SavedModel takes it.

        Raises:
            InputError: The images are invalid, or the recipe has no styles.
        """
        domains.validate_domain(domain)
        if not self.conditioning.has_styles:
            raise self.conditioning.make_no_styles_error()
        return inputs.map_images(
            lambda batch: self.function_cache.run(self.encode_style_batch, batch, domain=domain),
            images,
            self.config.get_domain_value("channels", domain),
        )

    def inversion_error(self, images: Any, direction: str = "a_to_b") -> float:
        """Returns |D(E(z)) - z| / |z| on the features z of a batch. From B, E and D are swapped."""
        floats = image_ops.to_float(inputs.validate_batch(ops.convert_to_numpy(images)))
        inverse, network = domains.parse_direction(direction)[0] == "b", self.inference_network
        with precision.disable_tf32():
            features = self.conditioning.standardize_features(self.extract_features(floats), "ab")
            return float(network.compute_inversion_error(floats, inverse, features))

    def call(self, images: Tensor, direction: str = "a_to_b") -> Tensor:
        return self.translate_batch(images, direction=direction)

    def translate_batch(
        self,
        images: Tensor,
        kernels: Any = None,
        style: Tensor | None = None,
        strength: Tensor | None = None,
        *,
        direction: str,
    ) -> Tensor:
        """The graph of `translate`. `kernels` is the network's `compute_kernels()`, or None."""
        source, _ = domains.parse_direction(direction)
        self.validate_channels(images, source)
        floats = image_ops.to_float(images)
        features = self.conditioning.standardize_features(self.extract_features(floats), "ab")
        translation = self.inference_network(
            floats, inverse=source == "b", kernels=kernels, features=features, style=style
        )
        outputs = ops.clip(translation.images, -1, 1)
        if strength is not None:
            unchanged = image_ops.convert_channels(floats, outputs.shape[-1])
            outputs = unchanged + strength * (outputs - unchanged)
        return image_ops.match_dtype(images, outputs)

    def encode_style_batch(self, images: Tensor, domain: str) -> Tensor:
        self.validate_channels(images, domain)
        standardized = self.inference_network.standardize_images(image_ops.to_float(images), domain)
        return self.conditioning.compute_styles(standardized)

    def extract_features(self, floats: Tensor) -> list[Tensor]:
        return self.conditioning.extract_features(self.translator.pad_images(floats))

    def validate_channels(self, images: Tensor, domain: str) -> None:
        expected, actual = self.config.get_domain_value("channels", domain), images.shape[-1]
        if actual not in (expected, None):
            raise InputError(
                f"The model's domain {domain} has {expected} channels, but the images have "
                f"{actual}: for these, create it with channels_{domain}={actual}."
            )
