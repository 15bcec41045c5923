"""The loss terms that every algorithm shares: Eq. 11, 12, 14 and 16 to 19.

Every task is the same sum. An example's label selects the terms that it enters, so a batch may mix
labeled and unlabeled images.
"""

import abc
import collections
from typing import ClassVar

import keras
from keras import ops

from tfcdaae import losses
from tfcdaae.adaptation import pseudo_labels
from tfcdaae.base_model import CDAAEBase
from tfcdaae.data import augmentation
from tfcdaae.data.batch_parsing import Batch
from tfcdaae.networks.encoders import Encoding
from tfcdaae.networks.normalization import NormalizationContext
from tfdomains.models.adversarial_model import LossOutput
from tfdomains.models.batch_context import BatchContext
from tfdomains.types import Tensor

LOG_NAMES = (
    "loss",
    "supervised_loss",
    "pseudo_label_loss",
    "information_loss",
    "reconstruction_loss",
    "consistency_loss",
    "moment_loss",
    "style_adversarial_loss",
    "content_adversarial_loss",
    "discriminator_loss",
    "pseudo_labelled_share",
)
# With `adam_per_loss`, each of these has its own optimizer. The generator's keeps Eq. 16 on labels.
SEPARABLE_LOSSES = (
    "reconstruction_loss",
    "consistency_loss",
    "style_adversarial_loss",
    "content_adversarial_loss",
    "pseudo_label_loss",
)


class Objective(abc.ABC):
    """Accumulates the loss terms of one step."""

    ADAM_BETA_2: ClassVar[float]
    RAMP_FRACTION: ClassVar[float] = 0.0  # Of training, over which unlabeled terms ramp up.

    def __init__(self, model: CDAAEBase, task: str, context: BatchContext, training: bool) -> None:
        self.model, self.config, self.task = model, model.config, task
        self.context, self.training = context, training
        self.terms: dict[str, Tensor] = collections.defaultdict(float)
        self.updates: list[tuple[Tensor, Tensor]] = []
        self._logits: dict[str, Tensor] = {}
        self._pseudo_label_fractions: list[Tensor] = []
        self._has_content_adversarial_loss = False

    def compute_output(self, batches: list[Batch], phase: str) -> LossOutput:
        """Returns the losses of the phase "pretrain", "classify" or "all"."""
        if phase == "pretrain":
            labeled = [batch for batch in batches if batch.any_labeled]
            for batch, encodings in zip(labeled, self.encode(labeled, phase, "ab"), strict=True):
                self.add_supervised_loss(batch, encodings)
        else:
            for batch, encodings in zip(batches, self.encode_domains(batches, phase), strict=True):
                self.add_supervised_loss(batch, encodings)
                if batch.any_unlabeled:
                    self.add_pseudo_label_loss(batch, encodings[0], encodings[-1])
                if phase == "all":
                    self.add_content_adversarial_loss(batch, encodings[0])
                    self.add_autoencoder_losses(batch, encodings[0])
            self.updates.append((self.model.adapted_steps, self.model.adapted_steps + 1))
        if self._has_content_adversarial_loss:
            self.add_prior_discriminator_loss(
                "content", batches[0], self.config.content_prior_weight
            )
        return self._group_terms()

    def _group_terms(self) -> LossOutput:
        logs, extra_groups = dict(self.terms), self.model.get_extra_groups()
        group_losses: dict[str, Tensor] = collections.defaultdict(float)
        for name, term in self.terms.items():
            group = name if name in extra_groups else "generator"
            group_losses["discriminator" if name == "discriminator_loss" else group] += term
        logs["loss"] = sum(loss for name, loss in group_losses.items() if name != "discriminator")
        if "backbone" in extra_groups:
            group_losses["backbone"] = logs["loss"]
        if self._pseudo_label_fractions:
            logs["pseudo_labelled_share"] = ops.mean(ops.stack(self._pseudo_label_fractions))
        return LossOutput(group_losses, logs, self.updates, self._logits)

    # What differs between the algorithms.

    @staticmethod
    @abc.abstractmethod
    def compute_learning_rate_multiplier(progress: Tensor) -> Tensor: ...

    @abc.abstractmethod
    def add_pseudo_label_loss(self, batch: Batch, clean: Encoding, augmented: Encoding) -> None:
        """Adds Eq. 16 on the pseudo-labeled set T'."""

    @abc.abstractmethod
    def encode_translation(self, batch: Batch, images: Tensor) -> Encoding:
        """Encodes `images`, the batch's translation into the other domain."""

    @abc.abstractmethod
    def get_consistency_target(self, batch: Batch, encoding: Encoding) -> Tensor:
        """Returns the first argument of Eq. 17: the content code that a translation must keep."""

    def get_autoencoder_inputs(self, batch: Batch, encoding: Encoding) -> tuple[Tensor, Tensor]:
        """Returns the features for the style head, and the content code for the generators."""
        return encoding.features, encoding.content

    def get_logit_adjustment(self, batch: Batch) -> Tensor:
        """Returns the offset of the logits in the supervised loss."""
        return 0.0

    def matches_labeled_content(self) -> bool:
        """Returns whether Eq. 12 covers labeled examples. Labels already shape a class code."""
        return self.config.content_prior != "categorical"

    def encode_domains(self, batches: list[Batch], phase: str) -> list[list[Encoding]]:
        """Encodes each domain with its own batch statistics."""
        return [self.encode([batch], phase, batch.domain)[0] for batch in batches]

    def get_views(self, batch: Batch, phase: str) -> list[Tensor]:
        """Returns the clean inputs if a term needs them, then the augmented ones if any."""
        config = self.config
        if not (self.training and any((config.warp, config.tone, config.occlude, config.invert))):
            return [batch.inputs]
        augmented = self.augment_images(batch)
        return [batch.inputs, augmented] if self.needs_clean_view(batch, phase) else [augmented]

    # The content encoder as a classifier.

    def augment_images(self, batch: Batch) -> Tensor:
        return augmentation.augment_images(batch.inputs, self.config, self.context, batch.domain)

    def needs_clean_view(self, batch: Batch, phase: str) -> bool:
        return phase == "all" or (phase == "classify" and batch.any_unlabeled)

    def encode(self, batches: list[Batch], phase: str, update_domains: str) -> list[list[Encoding]]:
        """Encodes every view of every batch in one pass, with one set of batch statistics."""
        views = [self.get_views(batch, phase) for batch in batches]
        normalization = self.get_normalization(batches[0].domain, update_domains)
        encodings = self.model.encoder.encode_jointly(keras.tree.flatten(views), normalization)
        return keras.tree.pack_sequence_as(views, encodings)

    def add_supervised_loss(self, batch: Batch, encodings: list[Encoding]) -> None:
        """Adds Eq. 16 for each view."""
        self._logits[batch.domain] = encodings[0].logits
        if not batch.any_labeled:
            return
        adjustment = self.get_logit_adjustment(batch)
        for encoding in encodings:
            loss = losses.compute_cross_entropy(batch.labels, encoding.logits + adjustment)
            self.terms["supervised_loss"] += self.get_weight(
                "supervised", batch
            ) * self.context.mean(loss, batch.labeled_mask)

    def make_pseudo_labels(self, batch: Batch, logits: Tensor) -> tuple[Tensor, Tensor]:
        """Returns one-hot pseudo-labels, and the mask of the unlabeled examples that have one."""
        threshold = pseudo_labels.compute_threshold(self.config, self.model.adapted_steps)
        labels = pseudo_labels.from_logits(logits, threshold)
        confident_mask, unlabeled_mask = ops.sum(labels, axis=-1), 1 - batch.labeled_mask
        self._pseudo_label_fractions.append(self.context.mean(confident_mask, unlabeled_mask))
        return labels, unlabeled_mask * confident_mask

    # The adversarial autoencoder.

    def add_autoencoder_losses(self, batch: Batch, encoding: Encoding) -> None:
        """Adds Eq. 11 and Eq. 14, and then Eq. 17 to 19."""
        config, model, domain, code = self.config, self.model, batch.domain, f"style_{batch.domain}"
        features, content = self.get_autoencoder_inputs(batch, encoding)
        normalization = self.get_normalization(domain, update_domains=domain)
        style = model.style_heads[domain](features, batch.images, normalization=normalization)
        self.add_adversarial_loss(code, style, self.get_weight("style_adversarial", batch))
        self.add_prior_discriminator_loss(code, batch, self.get_weight("style_prior", batch))
        if config.moment_weight:
            self.add_moment_loss(domain, style, content)
        if config.style_noise and self.training:
            # Blending in the prior fills the gaps between the images' codes, where samples fall.
            mean = model.prior(code).estimate_moments()[0]
            noise = self.sample_prior(code, batch, "blend") - mean
            signal_scale = (1 - config.style_noise**2) ** 0.5
            style = mean + signal_scale * (style - mean) + config.style_noise * noise

        reconstruction = model.generators[domain](content, style, normalization=normalization)
        error = ops.mean(losses.compute_squared_distance(batch.images, reconstruction))
        self.terms["reconstruction_loss"] += self.get_weight("reconstruction", batch) * error
        self.add_consistency_loss(batch, encoding, content)

    def add_consistency_loss(self, batch: Batch, encoding: Encoding, content: Tensor) -> None:
        """Adds Eq. 18 for labeled examples and Eq. 17 for the others, which gives Eq. 19."""
        target_domain, unlabeled_mask = batch.other_domain, 1 - batch.labeled_mask
        style = self.sample_prior(f"style_{target_domain}", batch, "translate")
        translation = self.model.generators[target_domain](
            content, style, normalization=self.get_normalization(target_domain)
        )
        reencoded = self.encode_translation(batch, translation)
        loss = unlabeled_mask * self.compute_unlabeled_consistency(batch, encoding, reencoded)
        if batch.any_labeled:
            loss += losses.compute_cross_entropy(batch.labels, reencoded.logits)
        self.terms["consistency_loss"] += self.get_weight("consistency", batch) * ops.mean(loss)

    def compute_unlabeled_consistency(
        self, batch: Batch, encoding: Encoding, reencoded: Encoding
    ) -> Tensor:
        """Returns Eq. 17 for each example. `reencoded` is the encoding of its translation."""
        target = self.get_consistency_target(batch, encoding)
        if self.config.content_prior == "categorical":
            return losses.compute_cross_entropy(target, reencoded.logits)
        return losses.compute_squared_distance(target, reencoded.content)

    def add_moment_loss(self, domain: str, style: Tensor, content: Tensor) -> None:
        """Matches the style code's covariance, and its mean in every class, to the prior's.

        Eq. 11 alone takes thousands of steps to do so.
        """
        mean, stddev, correlation = self.model.prior(f"style_{domain}").estimate_moments()
        z_scores = (style - mean) / stddev
        groups = ops.ones_like(style[:, :1])
        if self.config.content_prior == "categorical":
            groups = content * content.shape[1] ** 0.5
        products = self.context.mean(z_scores[:, :, None] * z_scores[:, None])
        group_means = self.context.mean(groups[:, :, None] * z_scores[:, None])
        error = ops.sum(ops.square(products - correlation)) + ops.sum(ops.square(group_means))
        self.terms["moment_loss"] += self.config.moment_weight * error

    def add_content_adversarial_loss(self, batch: Batch, encoding: Encoding) -> None:
        """Adds this domain's term of Eq. 12."""
        weight = self.get_weight("content_adversarial", batch)
        includes_labeled = self.matches_labeled_content()
        if weight and (batch.any_unlabeled or includes_labeled):
            mask = None if includes_labeled else 1 - batch.labeled_mask
            self.add_adversarial_loss("content", encoding.content, weight, mask)
            self._has_content_adversarial_loss = True

    def add_adversarial_loss(
        self, code: str, values: Tensor, weight: float, mask: Tensor | None = None
    ) -> None:
        logits = self.model.discriminators[code](values)
        encoder_term = f"{code.partition('_')[0]}_adversarial_loss"
        for name, real in (encoder_term, True), ("discriminator_loss", False):
            loss = losses.compute_adversarial_loss(logits, real)
            self.terms[name] += weight * self.context.mean(loss, mask)

    def add_prior_discriminator_loss(self, code: str, batch: Batch, weight: float) -> None:
        logits = self.model.discriminators[code](self.sample_prior(code, batch, "judge"))
        loss = ops.mean(losses.compute_adversarial_loss(logits, True))
        self.terms["discriminator_loss"] += weight * loss

    def sample_prior(self, code: str, batch: Batch, stream: str) -> Tensor:
        sample = self.model.prior(code).sample
        return self.context.sample_per_example(f"{stream}/{code}", batch.images, sample)

    def get_weight(self, term: str, batch: Batch) -> float:
        return float(self.config.get_domain_value(f"{term}_weight", batch.domain))

    def get_normalization(self, domain: str, update_domains: str = "") -> NormalizationContext:
        if not self.training:
            return NormalizationContext(domain)
        return NormalizationContext(domain, self.context, update_domains, self.updates)
