"""The backend-neutral base of both models: config, optimizer groups, schedules and metrics."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import keras

from tfdomains import keras_internals, onednn
from tfdomains.errors import InputError
from tfdomains.models import inputs, optimizers
from tfdomains.models.batch_context import BatchContext
from tfdomains.models.function_cache import FunctionCache
from tfdomains.models.model_config import ModelConfig
from tfdomains.types import Tensor

_KERAS_ARGUMENTS = ("name", "dtype", "trainable")
_UNSUPPORTED_COMPILE_ARGUMENTS = ("loss", "loss_weights", "weighted_metrics")


class LossOutput(NamedTuple):
    """The result of one forward pass."""

    losses: Mapping[str, Tensor]  # By optimizer group. A group without a loss is not updated.
    logs: Mapping[str, Tensor]
    updates: Sequence[tuple[keras.Variable, Tensor]] = ()  # State to assign after the step.
    predictions: Any = None  # For the subclass's `update_metrics`.


class OptimizerGroup(NamedTuple):
    """The weights that one optimizer updates from one loss."""

    name: str
    optimizer: keras.Optimizer
    weights: Sequence[keras.Variable]


class AdversarialModel[C: ModelConfig](keras_internals.PrebuiltModel):
    """A model with the optimizer groups "generator" and "discriminator".

    Subclasses create all weights in `__init__`, and implement `compute_losses` in `keras.ops`.

    Attributes:
        config: The hyperparameters.
        step: The number of training steps taken.
        progress: The position in the learning rate schedule, from 0 to 1.
    """

    CONFIG_CLASS: ClassVar[type[ModelConfig]]
    LOG_NAMES: ClassVar[Sequence[str]]
    config: C

    def __init__(self, **overrides: Any) -> None:
        onednn.warn_if_slow()
        arguments = {name: overrides.pop(name) for name in _KERAS_ARGUMENTS if name in overrides}
        # Images must reach `call` uncast: half precision cannot represent 256 gray levels.
        super().__init__(autocast=False, **arguments)
        self.config = self.CONFIG_CLASS.create(**overrides)  # type: ignore[assignment]
        self.step = self.add_state("step", dtype="int64")
        self.progress = self.add_state("progress")
        self.loss_trackers = [keras.metrics.Mean(name=name) for name in self.LOG_NAMES]
        self.phase = self.get_phase(0.0, 0)
        self.saved_dtype = self.dtype_policy.name  # The dtype policy of a saved copy.
        self.function_cache = FunctionCache()

    def add_state(
        self, name: str, shape: Sequence[int] = (), value: float = 0, dtype: str = "float32"
    ) -> Any:
        """Returns a new non-trainable variable."""
        initializer = keras.initializers.Constant(value)
        return self.add_weight(
            shape, initializer, dtype, trainable=False, autocast=False, name=name
        )

    @contextlib.contextmanager
    def dtype_scope(self) -> Iterator[None]:
        """Gives the layers created inside it this model's dtype policy, and marks it as built."""
        outer_policy = keras.config.dtype_policy()
        keras.config.set_dtype_policy(self.dtype_policy)
        try:
            yield
        finally:
            keras.config.set_dtype_policy(outer_policy)
        self.built = True

    # The subclass interface.

    def compute_losses(self, data: Any, context: BatchContext, training: bool) -> LossOutput:
        raise NotImplementedError

    def get_image_batches(self, data: Any) -> Sequence[Tensor]:
        """Returns the image batches of one data element, or raises `InputError`."""
        raise NotImplementedError

    def get_input_checks(self, data: Any) -> list[inputs.InputCheck]:
        """Returns the checks on the values of one data element."""
        return inputs.get_range_checks(self.get_image_batches(data))

    def get_trainable_groups(self) -> tuple[Sequence[keras.Variable], Sequence[keras.Variable]]:
        """Returns the generator's and the discriminator's trainable weights."""
        raise NotImplementedError

    def get_extra_groups(self) -> Mapping[str, Sequence[keras.Variable] | None]:
        """Returns further groups' weights. None means the generator's, and its optimizer type."""
        return {}

    def build_optimizer(self, group: str) -> keras.Optimizer:
        raise NotImplementedError

    def compute_learning_rate_multiplier(self) -> Tensor:
        """Returns the value of the learning rate schedule at `progress`."""
        raise NotImplementedError

    def get_phase(self, progress: float, step: int) -> str:
        """Returns the variant of the step to run. `compute_losses` is traced once per `phase`."""
        return "all"

    def after_update(self) -> None:
        """Runs inside the training step, after the optimizers have updated the weights."""

    def set_metrics(self, metrics: Sequence[Any]) -> None:
        """Receives the `metrics` argument of `compile`."""
        if metrics:
            raise InputError(
                f"`metrics` compare predictions with labels, which {type(self).__name__} does not "
                f"have. It reports {', '.join(self.LOG_NAMES)}."
            )

    def update_metrics(self, output: LossOutput) -> dict[str, Tensor]:
        """Accumulates one step's logs, and returns the running results."""
        for tracker in self.loss_trackers:
            if tracker.name in output.logs:
                tracker.update_state(output.logs[tracker.name])
        return {tracker.name: tracker.result() for tracker in self.loss_trackers}

    @property
    def metrics(self) -> list[keras.metrics.Metric]:
        return list(self.loss_trackers)

    # Optimizers.

    def compile(
        self,
        optimizer: Any = None,
        discriminator_optimizer: Any = None,
        metrics: Sequence[Any] | None = None,
        **kwargs: Any,
    ) -> None:
        """Builds the optimizers.

        Args:
            optimizer: The generator's optimizer; the recipe's if None.
            discriminator_optimizer: If None, a copy of `optimizer`, or the recipe's.
            metrics: Keras metrics of (labels, probabilities), for a model that classifies.
            **kwargs: As in Keras. `steps_per_execution` is always 1, because the host sets the
                schedule and the phase before each step.

        Raises:
            InputError: A loss is passed, or `metrics` for a model without labels.
        """
        for name in _UNSUPPORTED_COMPILE_ARGUMENTS:
            if kwargs.get(name):
                raise InputError(f"`{name}` is not supported: the model's config sets its losses.")
        if optimizer is not None and discriminator_optimizer is None:
            discriminator_optimizer = optimizers.copy_optimizer(keras.optimizers.get(optimizer))
        with self.distribute_strategy.scope():
            self.set_metrics(keras.tree.flatten(metrics or []))
            optimizer = self._resolve_optimizer(optimizer, "generator")
            fixed = {"auto_scale_loss": False, "steps_per_execution": 1}
            super().compile(optimizer=optimizer, **kwargs | fixed)
            self.discriminator_optimizer = self._resolve_optimizer(
                discriminator_optimizer, "discriminator"
            )
            self.extra_optimizers = {
                name: optimizers.copy_optimizer(optimizer)
                if weights is None
                else self._resolve_optimizer(None, name)
                for name, weights in self.get_extra_groups().items()
            }
            for group in self.get_optimizer_groups():
                if not group.optimizer.built:
                    group.optimizer.build(group.weights)

    def get_optimizer_groups(self) -> list[OptimizerGroup]:
        """Returns the groups in update order, or none before `compile`."""
        if not self.compiled:
            return []
        generator_weights, discriminator_weights = self.get_trainable_groups()
        extra_groups = [
            OptimizerGroup(name, self.extra_optimizers[name], weights or generator_weights)
            for name, weights in self.get_extra_groups().items()
        ]
        return [
            OptimizerGroup("generator", self.optimizer, generator_weights),
            *extra_groups,
            OptimizerGroup("discriminator", self.discriminator_optimizer, discriminator_weights),
        ]

    def _resolve_optimizer(self, identifier: Any, group: str) -> keras.Optimizer:
        optimizer = (
            self.build_optimizer(group) if identifier is None else keras.optimizers.get(identifier)
        )
        scaler_class = keras.optimizers.LossScaleOptimizer
        if self.compute_dtype == "float16" and not isinstance(optimizer, scaler_class):
            return scaler_class(optimizer, name=f"{group}_scaler")
        return optimizer

    # Serialization.

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, "dtype": self.saved_dtype} | dataclasses.asdict(self.config)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**cls.CONFIG_CLASS.migrate_values(config))

    def get_compile_config(self) -> dict[str, Any] | None:
        if not self.compiled:
            return None
        names = "optimizer", "discriminator_optimizer"
        return {name: keras.saving.serialize_keras_object(getattr(self, name)) for name in names}

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))
