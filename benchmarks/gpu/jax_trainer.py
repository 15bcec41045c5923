"""The training step of `tfdomains/models/train_step.py`, for Keras's JAX backend."""

import contextlib
import functools
import types
from collections.abc import Callable
from typing import Any

import jax
import keras
import numpy as np
from jax import numpy as jnp

from tfdomains import keras_internals
from tfdomains.models import batch_context
from tfdomains.models.adversarial_model import AdversarialModel, OptimizerGroup
from tfdomains.models.optimizers import unwrap_optimizer


class Trainer:
    """Holds a model's variables as JAX arrays, until `sync_variables` assigns them to the model."""

    def __init__(self, model: AdversarialModel) -> None:
        model.distribute_strategy = types.SimpleNamespace(scope=contextlib.nullcontext)
        model.compile()
        self.model, self.step_count = model, 0
        owners = model, *(group.optimizer for group in model.get_optimizer_groups())
        self._variables = list({id(v): v for owner in owners for v in owner.variables}.values())
        self._values = [jnp.array(variable.value) for variable in self._variables]
        self._skipped_count = jnp.zeros((), int)
        self._jitted_step = jax.jit(self._compute_step, static_argnums=0, donate_argnums=1)

    def train_step(self, data: Any, progress: float) -> dict[str, jax.Array]:
        phase = self.model.get_phase(progress, self.step_count)
        self._values, self._skipped_count, logs = self._jitted_step(
            phase, self._values, self._skipped_count, data, np.float32(progress)
        )
        self.step_count += 1
        return logs

    def sync_variables(self) -> int:
        """Updates the model's variables. Returns the count of steps with non-finite gradients."""
        for variable, value in zip(self._variables, self._values, strict=True):
            variable.assign(jnp.array(value))
        return int(self._skipped_count)

    def _compute_step(
        self, phase: str, values: list, skipped_count: jax.Array, data: Any, progress: Any
    ):
        model = self.model
        model.phase = phase

        def compute_output(overrides: Any = ()) -> Any:
            with keras.StatelessScope([*zip(self._variables, values, strict=True), *overrides]):
                model.progress.assign(progress)
                context = batch_context.BatchContext(model.config.seed, model.step.value)
                output = model.compute_losses(data, context, training=True)
                losses = {
                    group.name: group.optimizer.scale_loss(output.losses[group.name])
                    for group in model.get_optimizer_groups()
                    if group.name in output.losses
                }
                return output._replace(losses=losses)

        def compute_group_loss(group: OptimizerGroup, weights: list) -> jax.Array:
            return compute_output(zip(group.weights, weights, strict=True)).losses[group.name]

        output, is_finite = compute_output(), jnp.array(True)
        initial_values = {id(v): value for v, value in zip(self._variables, values, strict=True)}
        with keras.StatelessScope(list(zip(self._variables, values, strict=True))) as scope:
            model.progress.assign(progress)
            for group in model.get_optimizer_groups():
                if group.name in output.losses:
                    weights = [initial_values[id(weight)] for weight in group.weights]
                    unwrap_optimizer(group.optimizer).learning_rate_multiplier.assign(
                        model.compute_learning_rate_multiplier()
                    )
                    is_finite &= _apply_gradients(
                        group,
                        *_compute_gradients(functools.partial(compute_group_loss, group), weights),
                    )
            for variable, value in output.updates:
                variable.assign(value)
            model.after_update()
            model.step.assign_add(1)
        return (
            list(map(scope.get_current_value, self._variables)),
            skipped_count + ~is_finite,
            output.logs,
        )


def _compute_gradients(loss: Callable[[list], jax.Array], weights: list) -> tuple[list, list[int]]:
    """Returns the gradients, and the indices of the `weights` that `loss` does not depend on."""
    unused: list[int] = []

    def backward(_: None, gradients: list) -> tuple[list]:
        is_zero = [isinstance(g, jax.custom_derivatives.SymbolicZero) for g in gradients]
        unused.extend(np.flatnonzero(is_zero))
        return ([jnp.zeros(g.shape) if i in unused else g for i, g in enumerate(gradients)],)

    identity = jax.custom_vjp(lambda values: values)
    identity.defvjp(lambda values: ([w.value for w in values], None), backward, symbolic_zeros=True)
    return jax.grad(lambda values: loss(identity(values)))(weights), unused


def _apply_gradients(group: OptimizerGroup, gradients: list, unused: list[int]) -> jax.Array:
    """Updates the weights not in `unused`, and returns whether `gradients` are all finite."""
    optimizer, inner_optimizer = group.optimizer, unwrap_optimizer(group.optimizer)
    is_finite = jnp.isfinite(sum(map(jnp.sum, gradients)))
    if optimizer is inner_optimizer:
        gradients = [jnp.where(is_finite, gradient, 0) for gradient in gradients]
        inner_optimizer.learning_rate_multiplier.assign(
            inner_optimizer.learning_rate_multiplier * is_finite
        )
    weights, state = optimizer.stateless_apply(
        [v.value for v in optimizer.variables], gradients, [w.value for w in group.weights]
    )
    slots = keras_internals.get_adam_slots(inner_optimizer).values()
    unchanged_ids = {id(variables[i]) for variables in (group.weights, *slots) for i in unused}
    for variable, value in zip(
        [*group.weights, *optimizer.variables], weights + state, strict=True
    ):
        if id(variable) not in unchanged_ids:
            variable.assign(value)
    return is_finite
