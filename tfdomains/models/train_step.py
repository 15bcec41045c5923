"""The TensorFlow training step, with loss scaling and tf.distribute."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import tensorflow as tf

from tfdomains.errors import InputError
from tfdomains.models import function_cache, inputs
from tfdomains.models.adversarial_model import AdversarialModel, LossOutput
from tfdomains.models.batch_context import BatchContext
from tfdomains.models.optimizers import ScheduledAdam, unwrap_optimizer
from tfdomains.ops import precision
from tfdomains.types import Tensor


class SingleDeviceContext(BatchContext):
    """With the whole batch on one device, TensorFlow's fused kernel can normalize it."""

    def batch_normalize(
        self, inputs: Tensor, scale: Tensor, offset: Tensor, epsilon: float
    ) -> tuple[Tensor, Tensor, Tensor]:
        outputs, mean, unbiased_variance = tf.compat.v1.nn.fused_batch_norm(
            inputs, scale, offset, epsilon=epsilon
        )
        count = tf.cast(tf.size(inputs) // tf.shape(inputs)[-1], tf.float32)
        return outputs, mean, unbiased_variance * (count - 1) / count


class ReplicaContext(BatchContext):
    """The view of the global batch from one of several replicas."""

    def all_gather(self, values: Tensor) -> Tensor:
        gathered = tf.distribute.get_replica_context().all_gather(values, axis=0)
        return tf.ensure_shape(gathered, [None, *values.shape[1:]])

    def all_reduce_sum(self, value: Tensor) -> Tensor:
        return tf.distribute.get_replica_context().all_reduce("SUM", value)

    def get_replica_offset(self, count: Tensor) -> tuple[Tensor, Tensor]:
        counts = self.all_gather(tf.reshape(count, [1]))
        index = tf.distribute.get_replica_context().replica_id_in_sync_group
        return tf.reduce_sum(counts[:index]), tf.reduce_sum(counts)


class StepFunction:
    """A `train_function` or `test_function` that has one graph per phase and checks every batch.

    The checks run outside the XLA cluster, because XLA drops assertions.
    """

    def __init__(self, model: AdversarialModel[Any], step: Callable[[Any], Any]) -> None:
        self._model, self._step = model, step
        self._functions: dict[str, Callable[[Any], Any]] = {}
        self._messages: set[str] = set()

    def __call__(self, iterator: Iterator[Any]) -> Any:
        if (phase := self._model.phase) not in self._functions:
            self._functions[phase] = self._build_function(iterator)
        try:
            with precision.disable_tf32():
                return self._functions[phase](iterator)
        except tf.errors.InvalidArgumentError as error:
            for message in self._messages:
                if message in error.message:
                    raise InputError(message) from None
            raise

    def _build_function(self, iterator: Iterator[Any]) -> Callable[[Iterator[Any]], Any]:
        function = self._build_step()
        return lambda batches: function(keras.tree.map_structure(_convert_optional, next(batches)))

    def _build_step(self) -> Callable[[Any], Any]:
        model, strategy = self._model, self._model.distribute_strategy

        # A new function object for each phase, since TensorFlow caches traces by identity.
        def step(data: Any) -> Any:
            return self._step(data)

        uses_xla = model.jit_compile and not model.run_eagerly
        compiled_step = tf.function(step, jit_compile=True, autograph=False) if uses_xla else step

        def run_replica(data: Any) -> Any:
            checks = model.get_input_checks(data)
            self._messages.update(message for _, message in checks)
            return compiled_step(inputs.assert_checks(checks, data))

        def run_replicas(data: Any) -> Any:
            logs = strategy.run(run_replica, (data,))
            return {name: strategy.reduce("MEAN", value, None) for name, value in logs.items()}

        return run_replicas if model.run_eagerly else function_cache.trace_function(run_replicas)


class RunStepFunction(StepFunction):
    """The `train_function` of a run, which has one endless iterator and reads no step's logs.

    Its graph reads the iterator and returns nothing, so the host has little to do for a step.
    """

    def _build_function(self, iterator: Iterator[Any]) -> Callable[[Iterator[Any]], Any]:
        step = self._build_step()

        def run_step() -> None:
            step(next(iterator))

        graph = tf.function(run_step, autograph=False).get_concrete_function()
        return lambda _: graph() or {}


def make_context(model: AdversarialModel[Any]) -> BatchContext:
    context_class = ReplicaContext if _count_replicas() > 1 else SingleDeviceContext
    return context_class(model.config.seed, tf.convert_to_tensor(model.step))


def update_weights(model: AdversarialModel[Any], data: Any) -> LossOutput:
    """Updates every optimizer group from one forward pass, and then the model's state."""
    context = make_context(model)
    with tf.GradientTape(persistent=True) as tape:
        output = model.compute_losses(data, context, training=True)
        groups = [group for group in model.get_optimizer_groups() if group.name in output.losses]
        # Keras sums gradients over replicas.
        losses = [g.optimizer.scale_loss(output.losses[g.name] / _count_replicas()) for g in groups]
    all_gradients = [tape.gradient(loss, g.weights) for g, loss in zip(groups, losses, strict=True)]
    for group, gradients in zip(groups, all_gradients, strict=True):
        if isinstance(adam := unwrap_optimizer(group.optimizer), ScheduledAdam):
            adam.learning_rate_multiplier.assign(model.compute_learning_rate_multiplier())
        # A phase may omit whole networks.
        used = [index for index, gradient in enumerate(gradients) if gradient is not None]
        weights = [group.weights[index] for index in used]
        _apply_gradients(group.optimizer, [gradients[index] for index in used], weights, context)
    for variable, value in output.updates:
        variable.assign(value)
    model.after_update()
    model.step.assign_add(1)
    return output


def _apply_gradients(
    optimizer: keras.Optimizer,
    gradients: list[Tensor],
    weights: Sequence[keras.Variable],
    context: BatchContext,
) -> None:
    """Skips the update on every replica if any replica has a non-finite gradient."""

    def sum_gradients() -> Tensor:
        return context.all_reduce_sum(functools.reduce(tf.add, map(tf.reduce_sum, gradients)))

    if not isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
        is_finite, computed = tf.math.is_finite(sum_gradients()), gradients
        gradients = tf.cond(is_finite, lambda: computed, lambda: list(map(tf.zeros_like, computed)))
        if isinstance(optimizer, ScheduledAdam):  # Momentum would still change the weights.
            multiplier = optimizer.learning_rate_multiplier
            multiplier.assign(multiplier * tf.cast(is_finite, tf.float32))
    elif _count_replicas() > 1:
        # Keras checks only the first replica's gradients, so one scalar carries overflow there.
        overflow = tf.where(tf.math.is_finite(sum_gradients()), 0.0, float("nan"))
        gradients = [gradients[0] + overflow, *gradients[1:]]
    optimizer.apply(gradients, weights)


def _count_replicas() -> int:
    return int(tf.distribute.get_strategy().num_replicas_in_sync)


def _convert_optional(value: Any) -> Any:
    """tf.data represents None as an empty `Optional`."""
    return None if isinstance(value, tf.experimental.Optional) else value
