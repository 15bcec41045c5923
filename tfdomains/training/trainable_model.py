"""Connects an `AdversarialModel` to TensorFlow: `fit`, `evaluate`, `predict`, saving and export."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfdomains.errors import InputError
from tfdomains.export import exporter
from tfdomains.export.export_options import ExportOptions
from tfdomains.export.signatures import Endpoint
from tfdomains.models import inputs, train_step
from tfdomains.models.adversarial_model import AdversarialModel
from tfdomains.models.model_config import ModelConfig
from tfdomains.ops import precision
from tfdomains.saving import keras_file
from tfdomains.saving.run_directory import RunDirectory
from tfdomains.training import fit_inputs
from tfdomains.training.callbacks import fit_progress
from tfdomains.types import PathLike, Tensor


class TrainableModel[C: ModelConfig](AdversarialModel[C]):
    """The base class of InvAuto and CDAAE.

    Attributes:
        run_directory: The directory that `load_model` read this model from, or None.
    """

    run_directory: RunDirectory | None = None
    train_function: Callable[..., Any] | None
    test_function: Callable[..., Any] | None
    predict_function: Any

    # The subclass interface.

    def get_warmup_end(self) -> float:
        """Returns the `progress` from which the loss has all of its terms at full weight."""
        return 0.0

    def check_fit_result(self) -> None:
        """Runs at the end of `fit`, and may warn."""

    def get_serving_signatures(self) -> Mapping[str, Endpoint]:
        """Returns the signatures of the SavedModel. The first is the default."""
        raise NotImplementedError

    def get_export_networks(self) -> Mapping[str, Endpoint]:
        """Returns the networks for ONNX and LiteRT, on floats at the training scale."""
        raise NotImplementedError

    # Training.

    def fit(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: Any = "auto",
        callbacks: Any = None,
        validation_split: float = 0.0,
        validation_data: Any = None,
        shuffle: bool = True,
        **kwargs: Any,
    ) -> Any:
        """Trains as Keras's `fit` does. The schedules end with the last epoch.

        Args:
            x: A `Dataset` or generator of (a, b) batches, or the arrays of domain A.
            y: The arrays of domain B. Its count may differ from A's: an epoch is then one pass
                over the larger domain.

        Returns:
            A `keras.callbacks.History`.

        Raises:
            InputError: A batch has an invalid structure, dtype, range or label.
        """
        for name in "class_weight", "sample_weight":
            if kwargs.get(name) is not None:
                raise InputError(f"`{name}` is not supported: resample the data instead.")
        self._validate_first_batch(x, y)
        if parts := fit_inputs.get_unequal_domains(x, y):
            if validation_split and validation_data is None:
                parts, validation_data = fit_inputs.split_validation(parts, validation_split)
            seed = self.config.seed + int(self.step.numpy()) if shuffle else None
            x, y = fit_inputs.zip_arrays(parts, batch_size, seed), None
            x = x.repeat() if kwargs.get("steps_per_epoch") else x
            validation_split = 0.0
        if parts := fit_inputs.get_unequal_domains(validation_data, None):
            size = kwargs.get("validation_batch_size") or batch_size
            validation_data = fit_inputs.zip_arrays(parts, size, None)

        if isinstance(callbacks, keras.callbacks.CallbackList):
            callbacks = callbacks.callbacks
        callbacks = keras.tree.flatten(callbacks or [])
        if not any(isinstance(callback, fit_progress.ProgressCallback) for callback in callbacks):
            steps = kwargs.get("steps_per_epoch") or fit_inputs.count_batches(x)
            stoppers = [c for c in callbacks if isinstance(c, keras.callbacks.EarlyStopping)]
            callbacks.insert(0, fit_progress.FitProgress(steps, stoppers))
        shuffle = shuffle and not isinstance(x, tf.data.Dataset)  # Else Keras warns.
        arguments = batch_size, epochs, verbose, callbacks, validation_split, validation_data
        return super().fit(x, y, *arguments, shuffle, **kwargs)

    def evaluate(
        self, x: Any = None, y: Any = None, batch_size: int | None = None, *args: Any, **kwargs: Any
    ) -> Any:
        """Returns the losses and metrics as Keras's `evaluate` does, on data as for `fit`."""
        self._validate_first_batch(x, y)
        if parts := fit_inputs.get_unequal_domains(x, y):
            x, y = fit_inputs.zip_arrays(parts, batch_size, None), None
        return super().evaluate(x, y, batch_size, *args, **kwargs)

    def set_progress(self, progress: float, step: int) -> None:
        """Sets the schedule's position and the phase for the next step. `fit` calls it."""
        self.progress.value.assign(progress, read_value=False)  # Keras's takes thrice as long.
        self.function_cache.clear_kernel_cache()  # The step invalidates them, and they are large.
        if (phase := self.get_phase(progress, step)) != self.phase:
            self.phase = phase

    def train_step(self, data: Any) -> dict[str, Tensor]:
        return self.update_metrics(train_step.update_weights(self, data))

    def test_step(self, data: Any) -> dict[str, Tensor]:
        context = train_step.make_context(self)
        return self.update_metrics(self.compute_losses(data, context, training=False))

    def make_train_function(self, force: bool = False) -> None:
        if force or self.train_function is None:
            self.train_function = train_step.StepFunction(self, self.train_step)

    def make_test_function(self, force: bool = False) -> None:
        if force or self.test_function is None:
            self.test_function = train_step.StepFunction(self, self.test_step)

    def _validate_first_batch(self, x: Any, y: Any) -> None:
        """Raises for structure, shape and dtype outside a graph, where the error is readable."""
        if (batch := fit_inputs.peek_first_batch(x, y)) is not None:
            for images in self.get_image_batches(batch):
                inputs.validate_batch(images)
            self.get_input_checks(batch)

    # Inference.

    def __call__(self, images: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(images, np.ndarray | tf.Tensor):
            images = inputs.validate_batch(images)
        with precision.disable_tf32():
            return super().__call__(images, *args, **kwargs)

    def make_predict_function(self, force: bool = False) -> None:
        if not force and self.predict_function is not None:
            return
        super().make_predict_function(force)
        predict = self.predict_function

        def validate_and_predict(batches: Any) -> Any:
            # XLA drops the assertion in `__call__`.
            for batch in batches:
                for replica_batch in self.distribute_strategy.experimental_local_results(batch):
                    images, _, _ = keras.utils.unpack_x_y_sample_weight(replica_batch)
                    if not isinstance(images, dict):
                        inputs.validate_batch(images)
            with precision.disable_tf32():
                return predict(batches)

        self.predict_function = validate_and_predict

    # Saving.

    def export(
        self,
        filepath: PathLike,
        format: str = "tf_saved_model",
        verbose: bool | None = None,
        device: str = "cpu",
        network: str | None = None,
    ) -> None:
        """Writes a SavedModel for TF Serving, or one network as "onnx" or "litert".

        Args:
            filepath: A new directory, or for the other formats a file.
            format: "tf_saved_model", "onnx" or "litert".
            verbose: Accepted as in Keras. Nothing is printed.
            device: The server's device type, "cpu" or "gpu".
            network: For a file, the name of the network to write; the first if None.

        Raises:
            InputError: `filepath` exists or cannot be written, or a weight is not finite.

        Example:
            model.export("models/day_night/1")
        """
        options, path = ExportOptions(format=format, device=device), Path(filepath).expanduser()
        if format == "tf_saved_model":
            exporter.export_directory(self, path, options)
        else:
            exporter.export_file(self, path, options, network)

    def save_own_variables(self, store: Any) -> None:
        keras_file.save_variables(self, store)

    def load_own_variables(self, store: Any) -> None:
        keras_file.load_variables(self, store)

    def __dir__(self) -> list[str]:
        """Lists only methods and `config`.

        Keras saves every layer and optimizer that `dir` lists under its Python attribute name.
        `save_own_variables` has already stored them under explicit names.
        """
        cls = type(self)
        return [name for name in dir(cls) if callable(getattr(cls, name))] + ["config"]
