"""InvAuto as a Keras model: its objective (Eq. 12), optimizers and EMA."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import keras
from keras import ops

from tfdomains import domains
from tfdomains.config import document_options
from tfdomains.errors import InputError
from tfdomains.export.signatures import Endpoint
from tfdomains.models.adversarial_model import LossOutput
from tfdomains.models.batch_context import BatchContext
from tfdomains.models.optimizers import ScheduledAdam
from tfdomains.ops import image_ops
from tfdomains.saving import loading
from tfdomains.types import PathLike, Tensor
from tfinvauto import export, losses
from tfinvauto.base_model import InvAutoBase
from tfinvauto.config import Config
from tfinvauto.downstream import task_model as task_models
from tfinvauto.objective import LOG_NAMES, Objective


@keras.saving.register_keras_serializable(package="tfinvauto")
@document_options(Config)
class InvAuto(InvAutoBase):
    """Translates between two image domains without pairs.

    `fit` takes batches of (images_a, images_b). Calling the model translates A to B. The keyword
    arguments below are listed with the defaults of the `default` recipe.

    Args:
        pretrained: Whether to load the weights that `backbone` names. Pass False if you load a
            trained model's weights next.

    Raises:
        InputError: An argument is unknown or out of range, or `backbone` cannot be loaded.

    Example:
        model = tfinvauto.InvAuto(image_size=128)
        model.compile()
        model.fit(tfdomains.build_dataset("day", "night", image_size=128), epochs=5)
        night_images = model.translate(day_images)
    """

    LOG_NAMES = LOG_NAMES
    _task_loss: Callable[[Tensor, Tensor], Tensor] | None = None

    def keep_outputs_of(self, task_model: Any, weight: float = 1.0) -> None:
        """Adds a task-consistency loss: the change that translation causes in a model's outputs.

        Args:
            task_model: A Keras model on floats in [-1, 1] of both domains, or None to remove the
                loss. It is neither trained nor saved.
            weight: The weight of the loss.
        """
        if isinstance(task_model, keras.Model):
            task_model = task_models.from_keras_model(task_model, "-1..1")
        self._task_loss = task_model and functools.partial(
            losses.compute_task_loss, task_model, weight
        )
        self.train_function = self.test_function = None

    def compute_losses(self, data: Any, context: BatchContext, training: bool) -> LossOutput:
        """Returns Eq. 12 for the generators, and its adversarial term for the discriminators."""
        images = dict(zip("ab", map(image_ops.to_float, self.get_image_batches(data)), strict=True))
        network = self.translator if training else self.inference_network
        objective = Objective(self, network, images, context, self._task_loss)
        return objective.compute_output(training)

    def get_image_batches(self, data: Any) -> Sequence[Tensor]:
        batches = domains.split_domains(data)
        for images, domain in zip(batches, "ab", strict=True):
            if isinstance(images, tuple | list | dict):
                raise InputError(
                    f"InvAuto takes images without labels, but domain {domain} has more."
                )
            self.validate_channels(images, domain)
        return batches

    def get_trainable_groups(self) -> tuple[Sequence[keras.Variable], Sequence[keras.Variable]]:
        discriminators = self.discriminator_a, self.discriminator_b
        discriminator_weights = [w for network in discriminators for w in network.trainable_weights]
        return self.translator.trainable_weights, discriminator_weights

    def build_optimizer(self, group: str) -> keras.Optimizer:
        config = self.config
        rate = config.learning_rate if group == "generator" else config.discriminator_learning_rate
        return ScheduledAdam(
            learning_rate=rate, beta_1=config.beta_1, beta_2=config.beta_2, name=group
        )

    def compute_learning_rate_multiplier(self) -> Tensor:
        decay_fraction, warmup_steps = self.config.decay_share, self.config.warmup_steps
        decay = ops.clip((1 - self.progress) / decay_fraction, 0, 1) if decay_fraction else 1.0
        return ops.minimum(decay, ops.cast(self.step + 1, "float32") / max(warmup_steps, 1))

    def after_update(self) -> None:
        """Updates the EMA. Early on it spans the last tenth of training, not the initialization."""
        if self.average is None:
            return
        step = ops.cast(self.step, "float32")
        rate = ops.maximum(1 - self.config.average_decay, 9 / (step + 9))
        for mean, weight in zip(self.average.weights, self.translator.weights, strict=True):
            mean.assign_add(rate * (weight - mean))

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """The stored weights include the backbone's, so nothing is downloaded."""
        return super().from_config(config | {"pretrained": False})

    def get_serving_signatures(self) -> Mapping[str, Endpoint]:
        return export.build_signatures(self)

    def get_export_networks(self) -> Mapping[str, Endpoint]:
        return export.build_networks(self)


def load_model(path: PathLike) -> InvAuto:
    """Loads a trained model.

    Args:
        path: A run directory, or a `.keras` file.

    Returns:
        The model, uncompiled.

    Raises:
        InputError: `path` does not hold a readable InvAuto model.

    Example:
        model = tfinvauto.load_model("runs/example")
    """
    return loading.load_model(path, InvAuto)
