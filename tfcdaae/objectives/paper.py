"""The published objective: Algorithms 1 and 2, with pseudo-labels from a teacher encoder."""

from tfcdaae import losses
from tfcdaae.adaptation import pseudo_labels
from tfcdaae.data.batch_parsing import Batch
from tfcdaae.networks.encoders import Encoding
from tfcdaae.objectives.base import Objective
from tfdomains.types import Tensor


class PaperObjective(Objective):
    ADAM_BETA_2 = 0.999

    @staticmethod
    def compute_learning_rate_multiplier(progress: Tensor) -> Tensor:
        return 1.0

    def add_pseudo_label_loss(self, batch: Batch, clean: Encoding, augmented: Encoding) -> None:
        # Under `task="auto"`, a target whose labels are all -1 is traced as semi-supervised.
        if self.task == "unsupervised" or self.config.task == "semi_supervised":
            return
        normalization = self.get_normalization(batch.domain)
        teacher = self.model.teacher_encoder(batch.images, normalization=normalization)
        labels, mask = self.make_pseudo_labels(batch, teacher.logits)
        loss = self.context.mean(losses.compute_cross_entropy(labels, augmented.logits), mask)
        self.terms["pseudo_label_loss"] += self.get_weight("supervised", batch) * loss

    def encode_translation(self, batch: Batch, images: Tensor) -> Encoding:
        return self.model.encoder(images, normalization=self.get_normalization(batch.other_domain))

    def get_consistency_target(self, batch: Batch, encoding: Encoding) -> Tensor:
        return encoding.content

    def compute_unlabeled_consistency(
        self, batch: Batch, encoding: Encoding, reencoded: Encoding
    ) -> Tensor:
        """In Eq. 19, the class of a target image's translation is that image's label."""
        if self.task != "adapt" or self.config.content_prior != "categorical":
            return super().compute_unlabeled_consistency(batch, encoding, reencoded)
        labels = pseudo_labels.from_logits(reencoded.logits, 0)
        return losses.compute_cross_entropy(labels, encoding.logits)

    def matches_labeled_content(self) -> bool:
        """Algorithm 2 applies Eq. 12 to the labeled source too. Sec. 4.1.1 and 4.1.2 do not."""
        return self.task == "adapt" or super().matches_labeled_content()
