"""CDAAE's networks and inference. `model.py` adds the losses and the export."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from tfcdaae import priors as distributions
from tfcdaae.adaptation import calibration, output_labels, pseudo_labels
from tfcdaae.adaptation.output_labels import Labels
from tfcdaae.config import AUTO, Config
from tfcdaae.data import batch_parsing
from tfcdaae.networks import backbone as backbones
from tfcdaae.networks import discriminator, encoders, generator
from tfcdaae.networks.normalization import NormalizationContext
from tfcdaae.networks.prototype_head import Prediction, PrototypeHead
from tfdomains import domains
from tfdomains.errors import InputError
from tfdomains.models import function_cache, inputs
from tfdomains.models.batch_context import StatelessSeedGenerator
from tfdomains.models.initializers import Initializers
from tfdomains.ops import image_ops
from tfdomains.training.trainable_model import TrainableModel
from tfdomains.types import Tensor


class Codes(NamedTuple):
    content: np.ndarray
    style: np.ndarray


class CDAAEBase(TrainableModel[Config]):
    """The networks of Fig. 1.

    Wherever a method takes `images`, they are uint8 or floats in [-1, 1], of any size and channel
    count: one image, a batch, a list, a `tf.data.Dataset`, a tensor inside `Dataset.map`, or the
    result of `embed`. Results are NumPy arrays, or tensors inside a graph.

    Attributes:
        prototypes: If set, the classifier. The encoder and the generators are then untrained.
        teacher_encoder: A copy of `encoder` that is at most `relabel_every` steps old.
        pseudo_label_frequencies: By domain, the running class frequencies of the pseudo-labels.
        label_frequencies: By domain, those of the labels.
    """

    CONFIG_CLASS = Config

    def __init__(
        self,
        priors: Mapping[str, distributions.Prior] | None = None,
        backbone: str | keras.Model = "",
        network: keras.Model | None = None,
        **overrides: Any,
    ):
        backbone = "" if backbone == AUTO else backbone
        if backbone:
            network, overrides = backbones.resolve_backbone(backbone, network, overrides)
        super().__init__(**overrides | distributions.get_config_overrides(priors or {}))
        config, initializers = self.config, Initializers(self.config.seed)
        self.custom_priors = dict(priors or {})
        self.adapted_steps = self.add_state("adapted_steps", dtype="int64")
        self.temperature = self.add_state("temperature", value=1)
        class_count = config.num_classes
        self.pseudo_label_frequencies, self.label_frequencies = (
            {d: self.add_state(f"{name}_{d}", [class_count], 1 / class_count) for d in "ab"}
            for name in ("class_shares", "label_shares")
        )
        with self.dtype_scope():
            self.backbone: Any = None
            if backbone:
                is_trainable = not config.has_frozen_backbone
                self.backbone = backbones.Backbone(network, config.image_size, is_trainable)
            feature_dim = self.backbone.feature_dim if backbone else None
            self.prototypes: Any = None
            if config.has_prototypes:
                self.prototypes = PrototypeHead(self.backbone.feature_dim, class_count)
            self.encoder, self.teacher_encoder = (
                encoders.ContentEncoder(config, feature_dim, Initializers(config.seed + 1), name)
                for name in ("encoder", "snapshot")
            )
            self.teacher_encoder.trainable = False
            trunk_shape = self.encoder.trunk_shape
            self.style_heads = {
                d: encoders.StyleHead(config, trunk_shape, d, initializers) for d in "ab"
            }
            self.generators = {d: generator.Generator(config, d, initializers) for d in "ab"}
            self.discriminators = {
                code: discriminator.build_discriminator(
                    self.prior(code).size, initializers, f"discriminator_{code}"
                )
                for code in distributions.CODES
            }

    @property
    def class_names(self) -> list[str]:
        """The name of each column of `classify`; its index as a string if there are no names."""
        return list(self.config.label_names)

    def prior(self, code: str) -> distributions.Prior:
        """Returns the prior of "content", "style_a" or "style_b"."""
        return self.custom_priors.get(code) or distributions.get_default_prior(self.config, code)

    def classify(self, images: Any, domain: str = "b") -> Any:
        """Returns class probabilities, [count, num_classes], or one row for one image.

        Args:
            images: Images of `domain`.
            domain: "a" or "b", which selects the batch normalization statistics.

        Raises:
            InputError: The images have an invalid shape, dtype or range.

        Example:
            names = [model.class_names[i] for i in model.classify(images).argmax(axis=1)]
        """
        return self._map_images(self.call, images, domain)

    def predict_labels(
        self, images: Any, domain: str = "b", unknown_label: str | None = None
    ) -> Labels:
        """Returns the named tuple (label, confidence, novelty), with one entry for each image.

        `novelty`, in [0, 1], is higher for an image of no known class. With
        `classifier="prototypes"`, an image above 0.5 gets `unknown_label`: "unknown" if None, and
        its likeliest class if empty.

        Raises:
            InputError: The images are invalid, or `unknown_label` is the name of a class.

        Example:
            label, confidence, novelty = model.predict_labels(images)
        """
        return self.convert_prediction(self.get_prediction(images, domain), unknown_label)

    def convert_prediction(
        self, prediction: Prediction, unknown_label: str | None = None
    ) -> Labels:
        probabilities = self.compute_probabilities(prediction.logits)
        return output_labels.select_labels(self.config, prediction, probabilities, unknown_label)

    def encode(self, images: Any, domain: str = "a") -> Codes:
        """Returns the named tuple (content, style), with one row for each image of `domain`.

        Example:
            content, style = model.encode(images, domain="a")
        """
        return Codes(*self._map_images(self.encode_batch, images, domain))

    def generate(
        self,
        content: Any = None,
        style: Any = None,
        domain: str = "b",
        count: int = 1,
        seed: int = 0,
    ) -> np.ndarray:
        """Generates images from latent codes.

        Args:
            content: Content codes, or class indices if they are categorical.
            style: Style codes. A single row of either code is broadcast to the other's rows.
            domain: The domain whose generator runs.
            count: The number of images if neither code is passed.
            seed: The seed for the codes that are not passed, which are sampled from their priors.

        Returns:
            Floats in [-1, 1], [count, height, width, channels].

        Raises:
            InputError: A code has an invalid shape.

        Example:
            one_image_per_class = model.generate([0, 1, 2], domain="b", seed=1)
        """
        domains.validate_domain(domain)
        arguments = {"content": content, f"style_{domain}": style}
        codes = {
            code: self.prior(code).validate_codes(values, code)
            for code, values in arguments.items()
            if values is not None
        }
        count = max(map(len, codes.values()), default=count)
        if any(len(rows) not in (1, count) for rows in codes.values()):
            raise InputError("`content` and `style` must have the same number of rows, or one row.")
        rows = [codes[c] if c in codes else self.sample(c, count, seed) for c in arguments]
        rows = [np.repeat(values, count // len(values), axis=0) for values in rows]
        return self.function_cache.run(self.generate_batch, *rows, domain=domain)

    def translate(
        self,
        images: Any,
        direction: str = "a_to_b",
        count: int | None = None,
        seed: int = 0,
        style_images: Any = None,
    ) -> Any:
        """Generates the images' content in the other domain.

        Args:
            images: Images of the source domain.
            direction: "a_to_b" or "b_to_a".
            count: The number of styles for each image. If set, it becomes the second axis.
            seed: The seed of the styles. Every image gets the same ones, in any batch.
            style_images: Target-domain images that provide the styles: one, or `count`.

        Returns:
            Images of the generators' size, in the input's dtype.

        Raises:
            InputError: The images are invalid, or `count` is not the number of `style_images`.

        Example:
            five_styles_each = model.translate(images, "a_to_b", count=5, seed=1)
        """
        source, target = domains.parse_direction(direction)
        code = f"style_{target}"
        if style_images is None:
            styles = self.sample(code, count or 1, seed)
        else:
            styles = self.encode(style_images, target).style
            styles = styles if len(styles.shape) == 2 else styles[None]
        if styles.shape[0] != (1 if count is None else count):
            raise InputError(
                f"`count` must be the number of styles, {styles.shape[0]}, got {count}."
            )

        def translate_batch(batch: Any) -> Any:
            run, outputs = self.function_cache.run, []
            content, _ = run(self.encode_batch, self._prepare_batch(batch, source), domain=source)
            for index in range(styles.shape[0]):
                style = ops.tile(styles[index : index + 1], (ops.shape(content)[0], 1))
                outputs.append(run(self.generate_batch, content, style, domain=target))
            stacked = ops.stack(outputs, axis=1) if count else outputs[0]
            return function_cache.to_output(
                image_ops.match_dtype(batch_parsing.get_images(batch), stacked)
            )

        return inputs.map_images(translate_batch, images, self._get_channels(source))

    def sample(self, code: str, count: int, seed: int = 0) -> np.ndarray:
        """Returns `count` samples from the prior of "content", "style_a" or "style_b"."""
        samples = self.prior(code).sample(count, StatelessSeedGenerator(seed, code))
        return function_cache.to_output(samples)

    def calibrate(self, images: Any, labels: Any, domain: str = "a") -> None:
        """Fits temperature scaling to labeled images of `domain` that training did not see."""
        logits = self.get_prediction(images, domain).logits
        self.temperature.assign(calibration.fit_temperature(logits, np.ravel(labels)))

    def get_prediction(self, images: Any, domain: str) -> Prediction:
        """Returns each image's classifier input, uncalibrated logits and novelty."""
        return Prediction(*self._map_images(self.predict_batch, images, domain))

    def embed(self, images: Tensor, domain: str = "b") -> dict[str, Tensor]:
        """Computes the frozen backbone's features of a batch, eagerly or in a graph.

        Returns:
            A dict with `features`, float32 [batch, feature_dim], and `images`, uint8 thumbnails.
            `fit`, `classify`, `encode` and `translate` accept it as `images`.

        Raises:
            InputError: `backbone` is unset, or `backbone_learning_rate` is above 0.

        Example:
            cached_dataset = dataset.map(model.embed).cache()
        """
        if not self.config.has_frozen_backbone:
            raise InputError("embed needs a frozen `backbone`.")
        batch = inputs.validate_batch(ops.convert_to_tensor(images))
        thumbnails, features = self.get_images_and_inputs(batch, domain)
        return {"images": image_ops.to_uint8(thumbnails), "features": features}

    # Traceable implementations of the methods above, for one batch.

    def call(self, images: Tensor, domain: str = "b") -> Tensor:
        return self.compute_probabilities(self.predict_batch(images, domain).logits)

    def compute_probabilities(self, logits: Tensor) -> Tensor:
        return ops.softmax(logits / self.temperature.value)

    def predict_batch(self, images: Tensor, domain: str) -> Prediction:
        if self.prototypes:
            return Prediction(*self.prototypes(self.get_images_and_inputs(images, domain)[1]))
        _, embedding, _, logits = self.encode_content(images, domain)
        return Prediction(embedding, logits, 1 - ops.max(self.compute_probabilities(logits), -1))

    def check_networks(self, action: str) -> None:
        """Raises `InputError` if the encoder and the generators take no part in this model."""
        if self.prototypes:
            raise InputError(
                f"Cannot {action}: a model with `classifier=prototypes` only classifies. Train "
                "one with `classifier=network`."
            )

    def encode_content(self, images: Tensor, domain: str) -> encoders.Encoding:
        encoder_inputs = self.apply_backbone(self.get_images_and_inputs(images, domain)[1])
        return self.encoder(encoder_inputs, normalization=NormalizationContext(domain))

    def encode_batch(self, images: Tensor, domain: str) -> tuple[Tensor, Tensor]:
        self.check_networks("encode or translate")
        features, _, content, logits = self.encode_content(images, domain)
        if self.config.uses_one_hot_content:
            content = pseudo_labels.from_logits(logits, 0)
        thumbnails = self._preprocess_images(
            batch_parsing.get_images(images), domain, self.config.output_size
        )
        normalization = NormalizationContext(domain)
        return content, self.style_heads[domain](features, thumbnails, normalization=normalization)

    def generate_batch(self, content: Tensor, style: Tensor, domain: str) -> Tensor:
        self.check_networks("generate")
        return self.generators[domain](content, style, normalization=NormalizationContext(domain))

    def get_images_and_inputs(self, batch: Any, domain: str) -> tuple[Tensor, Tensor]:
        """Returns floats of `output_size`, then floats of `image_size` or frozen features."""
        config = self.config
        if isinstance(batch, dict):
            if not config.has_frozen_backbone:
                raise InputError("Features can be passed as images only with a frozen `backbone`.")
            thumbnails = self._preprocess_images(batch["images"], domain, config.output_size)
            return thumbnails, batch["features"]
        images = self._preprocess_images(batch, domain, config.image_size)
        encoder_inputs = self.backbone(images) if config.has_frozen_backbone else images
        return image_ops.resize_images(images, config.output_size), encoder_inputs

    def apply_backbone(self, encoder_inputs: Tensor) -> Tensor:
        """Applies a trainable backbone. `get_images_and_inputs` has applied a frozen one."""
        return (
            self.backbone(encoder_inputs) if self.config.backbone_learning_rate else encoder_inputs
        )

    def _map_images(self, method: Callable[..., Any], images: Any, domain: str) -> Any:
        def run_batch(batch: Any) -> Any:
            return self.function_cache.run(
                method, self._prepare_batch(batch, domain), domain=domain
            )

        domains.validate_domain(domain)
        return inputs.map_images(run_batch, images, self._get_channels(domain))

    def _prepare_batch(self, batch: Any, domain: str) -> Any:
        """Resizes outside the cached graph, so that it has one size, and runs a frozen backbone."""
        if isinstance(batch, dict):
            return batch
        config = self.config
        images = self._preprocess_images(ops.convert_to_tensor(batch), domain, config.image_size)
        if not config.has_frozen_backbone or function_cache.is_tracing():
            return images
        thumbnails = image_ops.resize_images(images, config.output_size)
        return {"images": thumbnails, "features": self.backbone.runner.run_batch(images)}

    def _preprocess_images(self, images: Tensor, domain: str, size: int) -> Tensor:
        floats = image_ops.convert_channels(image_ops.to_float(images), self._get_channels(domain))
        return image_ops.resize_images(floats, size)

    def _get_channels(self, domain: str) -> int:
        return int(self.config.get_domain_value("channels", domain))
