"""Adam with a learning rate schedule that follows the model's progress."""

from typing import Any

import keras
import tensorflow as tf

from tfdomains import keras_internals
from tfdomains.types import Tensor


@keras.saving.register_keras_serializable(package="tfdomains")
class ScheduledAdam(keras.optimizers.Adam):
    """Adam whose step size is `learning_rate` times `learning_rate_multiplier`.

    The model sets the multiplier at each step, which leaves `learning_rate` to stock callbacks.
    `kernel_decay` is AdamW's weight decay, on the same schedule, for kernels only.
    """

    def __init__(self, kernel_decay: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.kernel_decay = kernel_decay
        self.learning_rate_multiplier = self.add_variable(
            (), "ones", dtype="float32", aggregation="none", name="learning_rate_multiplier"
        )

    def update_step(self, gradient: Tensor, variable: Any, learning_rate: Tensor) -> None:
        rate = learning_rate * self.learning_rate_multiplier
        if self.kernel_decay and len(variable.shape) > 1:
            self.assign_sub(variable, variable * (rate * self.kernel_decay))
        if keras.backend.backend() != "tensorflow" or self.amsgrad:
            return super().update_step(gradient, variable, rate)

        # Keras's arithmetic as one fused kernel, in place of a dozen passes over memory.
        index = keras_internals.get_slot_index(self, variable)
        slots, count = keras_internals.get_adam_slots(self), tf.cast(self.iterations + 1, "float32")
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=slots["momentum"][index].handle,
            v=slots["velocity"][index].handle,
            beta1_power=self.beta_1**count,
            beta2_power=self.beta_2**count,
            lr=rate,
            beta1=self.beta_1,
            beta2=self.beta_2,
            epsilon=self.epsilon,
            grad=gradient,
        )

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"kernel_decay": self.kernel_decay}


def unwrap_optimizer(optimizer: keras.Optimizer) -> keras.Optimizer:
    """Returns the optimizer inside a `LossScaleOptimizer`, or `optimizer` if it is not one."""
    return getattr(optimizer, "inner_optimizer", optimizer)


def copy_optimizer(optimizer: keras.Optimizer) -> keras.Optimizer:
    """Returns an unbuilt optimizer with the same hyperparameters."""
    return optimizer.from_config(optimizer.get_config())
