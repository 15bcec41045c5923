"""Our objective: FixMatch with logit adjustment, and generators that do not train the encoder."""

import keras
from keras import ops

from tfcdaae import losses
from tfcdaae.adaptation import logit_adjustment, pseudo_labels
from tfcdaae.data.batch_parsing import Batch
from tfcdaae.networks.encoders import Encoding
from tfcdaae.networks.normalization import NormalizationContext
from tfcdaae.objectives.base import Objective
from tfdomains.types import Tensor

_WARMUP_FRACTION = 0.03
_DECAY_FRACTION = 0.7
_TRANSLATION_NOISE_STDDEV = 0.2


class DefaultObjective(Objective):
    ADAM_BETA_2 = 0.99
    RAMP_FRACTION = 0.15

    @staticmethod
    def compute_learning_rate_multiplier(progress: Tensor) -> Tensor:
        warmup, decay = progress / _WARMUP_FRACTION + 0.01, (1 - progress) / _DECAY_FRACTION
        return ops.clip(ops.minimum(warmup, decay), 0, 1)

    def encode_domains(self, batches: list[Batch], phase: str) -> list[list[Encoding]]:
        if not self.training:
            return super().encode_domains(batches, phase)
        # Normalizing the target alone would impose the source's class frequencies on it.
        return self.encode(batches, phase, update_domains="ab")

    def get_logit_adjustment(self, batch: Batch) -> Tensor:
        if self.task != "adapt":  # Only then do the labels' frequencies differ from the target's.
            return 0.0
        frequencies = self.model.label_frequencies[batch.domain]
        self._update_frequencies(frequencies, batch.labels, batch.labeled_mask)
        return logit_adjustment.compute_label_adjustment(frequencies)

    def get_teacher_logits(self, batch: Batch, clean: Encoding) -> Tensor:
        return clean.logits

    def add_pseudo_label_loss(self, batch: Batch, clean: Encoding, augmented: Encoding) -> None:
        """Adds FixMatch (Sohn et al., 2020) and, without any labels, the mutual information."""
        config, ramp = self.config, 1.0
        if self.training:
            ramp = ops.clip(
                (self.model.progress - config.pretrain_share) / self.RAMP_FRACTION, 0, 1
            )
        labels, mask = self.make_pseudo_labels(batch, self.get_teacher_logits(batch, clean))
        frequencies = self.model.pseudo_label_frequencies[batch.domain]
        self._update_frequencies(frequencies, labels, mask)
        logits = augmented.logits + logit_adjustment.compute_pseudo_label_adjustment(frequencies)
        # A mean over all unlabeled examples keeps a few early pseudo-labels from dominating.
        loss = self.context.mean(
            losses.compute_cross_entropy(labels, logits), 1 - batch.labeled_mask
        )
        self.terms["pseudo_label_loss"] += ramp * self.get_weight("supervised", batch) * loss
        if self.task == "unsupervised":
            information = losses.compute_mutual_information(clean.logits, self.context.mean)
            self.terms["information_loss"] -= ramp * config.information_weight * information

    def get_autoencoder_inputs(self, batch: Batch, encoding: Encoding) -> tuple[Tensor, Tensor]:
        content = encoding.content
        if self.config.uses_one_hot_content:
            predictions = self.get_consistency_target(batch, encoding)
            content = batch.labels + (1 - batch.labeled_mask[:, None]) * predictions
        # Generation must not cost the classifier any accuracy.
        return ops.stop_gradient(encoding.features), content

    def encode_translation(self, batch: Batch, images: Tensor) -> Encoding:
        # An encoder that trained on generated images would learn their artifacts. The noise masks
        # patterns that are too faint to see.
        noise = self.context.sample_normal(f"{batch.domain}/read_noise", images, images.shape[1:])
        return self.model.teacher_encoder(
            images + _TRANSLATION_NOISE_STDDEV * noise,
            normalization=NormalizationContext(batch.other_domain),
        )

    def get_consistency_target(self, batch: Batch, encoding: Encoding) -> Tensor:
        if self.config.uses_one_hot_content:
            return pseudo_labels.from_logits(encoding.logits, 0)
        return ops.stop_gradient(encoding.content)

    def _update_frequencies(
        self, frequencies: keras.Variable, labels: Tensor, mask: Tensor
    ) -> None:
        batch_frequencies = self.context.mean(labels, mask)
        updated = logit_adjustment.update_frequencies(frequencies, batch_frequencies)
        self.updates.append((frequencies, updated))
