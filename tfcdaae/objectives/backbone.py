"""The objective on a pretrained backbone: feature dropout and label propagation."""

from keras import ops

from tfcdaae.adaptation import label_propagation
from tfcdaae.data import augmentation
from tfcdaae.data.batch_parsing import Batch
from tfcdaae.networks.encoders import Encoding
from tfcdaae.objectives.default import DefaultObjective
from tfdomains.types import Tensor


class BackboneObjective(DefaultObjective):
    def get_views(self, batch: Batch, phase: str) -> list[Tensor]:
        apply_backbone = self.model.apply_backbone
        if not self.training:
            return [apply_backbone(batch.inputs)]
        # A frozen backbone's inputs are already features.
        inputs = batch.inputs if self.config.has_frozen_backbone else self.augment_images(batch)
        augmented = augmentation.drop_features(apply_backbone(inputs), self.context, batch.domain)
        if not self.needs_clean_view(batch, phase):
            return [augmented]
        return [ops.stop_gradient(apply_backbone(batch.inputs)), augmented]

    def get_teacher_logits(self, batch: Batch, clean: Encoding) -> Tensor:
        return label_propagation.propagate_labels(
            clean.logits, clean.embedding, batch.labels, self.context
        )

    def add_consistency_loss(self, batch: Batch, encoding: Encoding, content: Tensor) -> None:
        """Adds nothing: the backbone cannot recognize the generators' small previews."""
