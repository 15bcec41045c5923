"""InvAuto's objective for one batch: Eq. 12, and the terms that our recipes add to it."""

import collections
import functools
from collections.abc import Callable, Mapping, Sequence

from tfdomains import domains
from tfdomains.models.adversarial_model import LossOutput
from tfdomains.models.batch_context import BatchContext
from tfdomains.ops import image_ops
from tfdomains.types import Tensor
from tfinvauto import losses
from tfinvauto.base_model import InvAutoBase
from tfinvauto.networks.translator import Translator

LOG_NAMES = ("loss", "adversarial_loss", "cycle_loss", "task_loss", "discriminator_loss")


class Objective:
    """Accumulates the loss terms of both directions. Each image passes the backbone once."""

    def __init__(
        self,
        model: InvAutoBase,
        network: Translator,
        images: Mapping[str, Tensor],
        context: BatchContext,
        task_loss: Callable[[Tensor, Tensor], Tensor] | None,
    ) -> None:
        self._model, self._network, self._conditioning = model, network, model.conditioning
        self._context, self._task_loss = context, task_loss
        self._images = images = {
            d: model.conditioning.shift_images(images[d], d, context) for d in "ab"
        }
        self._kernels = network.compute_kernels()
        self._features = {d: model.extract_features(images[d]) for d in "ab"}
        self._styles = {d: self._compute_styles(images[d], d) for d in "ab"}
        self._logs: dict[str, Tensor] = collections.defaultdict(float)
        self._regularizer: Tensor = 0.0

    def compute_output(self, training: bool) -> LossOutput:
        config, logs, updates = self._model.config, self._logs, []
        for source, target in map(domains.parse_direction, domains.DIRECTIONS):
            self._add_direction(source, target)
            if training:
                updates += self._network.get_statistics_updates(
                    self._images[source], source, self._context
                )
                updates += self._conditioning.get_updates(
                    self._features[source], self._styles[source], source, self._context
                )
        logs["loss"] = (
            logs["adversarial_loss"]
            + config.cycle_weight * logs["cycle_loss"]
            + logs.get("task_loss", 0.0)
            + self._regularizer
        )
        group_losses = {"generator": logs["loss"], "discriminator": logs["discriminator_loss"]}
        if config.l2_weight:
            for name, weights in zip(group_losses, self._model.get_trainable_groups(), strict=True):
                group_losses[name] += config.l2_weight * losses.compute_l2_penalty(weights)
        return LossOutput(group_losses, dict(logs), updates)

    def _add_direction(self, source: str, target: str) -> None:
        config, real = self._model.config, self._images[source]
        style = self._conditioning.select_training_styles(
            self._styles[target], real, source, self._context
        )
        fake = self._translate_images(real, self._features[source], source, style)
        fake, real = (
            self._conditioning.shift_images(x, f"fake_{target}", self._context)
            for x in (fake, real)
        )
        fake_features = self._model.extract_features(fake)
        # Given its own style, the way back does not need the translation to hide that style.
        reconstruction = self._translate_images(fake, fake_features, target, self._styles[source])
        self._logs["cycle_loss"] += losses.compute_cycle_loss(
            real, reconstruction, config.cycle_pooling
        )
        if style is not None:
            error = losses.compute_style_loss(self._compute_styles(fake, target), style)
            self._regularizer += config.style_weight * error
        if config.smoothness_weight:
            standardize = self._network.standardize_images
            error = losses.compute_smoothness_loss(
                standardize(real, source), standardize(fake, target)
            )
            self._regularizer += config.smoothness_weight * error
        if self._task_loss:
            self._logs["task_loss"] += self._task_loss(real, fake)
        fake_logits = self._discriminate_images(fake, fake_features, target)
        real_logits = self._discriminate_images(
            self._images[target], self._features[target], target
        )
        compute_loss = functools.partial(
            losses.compute_adversarial_loss, loss_type=config.adversarial_loss
        )
        self._logs["adversarial_loss"] += compute_loss(fake_logits, True)
        self._logs["discriminator_loss"] += compute_loss(fake_logits, False)
        self._logs["discriminator_loss"] += compute_loss(real_logits, True)
        if weight := config.source_negative_weight:
            unchanged = image_ops.convert_channels(self._images[source], fake.shape[-1])
            logits = self._discriminate_images(unchanged, self._features[source], target)
            self._logs["discriminator_loss"] += weight * compute_loss(logits, False)

    def _translate_images(
        self, images: Tensor, features: Sequence[Tensor], source: str, style: Tensor | None
    ) -> Tensor:
        translation = self._network(
            images,
            inverse=source == "b",
            kernels=self._kernels,
            features=self._conditioning.standardize_features(features, "ab"),
            style=style,
        )
        self._regularizer += translation.penalty
        return translation.images

    def _discriminate_images(
        self, images: Tensor, features: Sequence[Tensor], domain: str
    ) -> list[Tensor]:
        discriminator = (
            self._model.discriminator_a if domain == "a" else self._model.discriminator_b
        )
        standardized = self._conditioning.standardize_features(features, domain)
        return discriminator([self._network.standardize_images(images, domain), *standardized])

    def _compute_styles(self, images: Tensor, domain: str) -> Tensor | None:
        return self._conditioning.compute_styles(self._network.standardize_images(images, domain))
