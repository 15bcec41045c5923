"""The tf.data input pipeline of a run."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf


def distribute_dataset(
    get_batch: Callable[[int, slice], Any], batch_size: int, first_step: int, strategy: Any
) -> Any:
    """Returns `build_step_dataset` for a strategy. A worker loads only its replicas' slices."""
    replica_count = strategy.num_replicas_in_sync

    def build_worker_dataset(context: tf.distribute.InputContext) -> tf.data.Dataset:
        local_replica_count, replica_batch_size = (
            replica_count // context.num_input_pipelines,
            batch_size // replica_count,
        )

        def get_replica_batch(index: int) -> Any:
            step, replica = divmod(index, local_replica_count)
            start = (context.input_pipeline_id * local_replica_count + replica) * replica_batch_size
            return get_batch(step, slice(start, start + replica_batch_size))

        return build_step_dataset(get_replica_batch, first_step * local_replica_count)

    if replica_count == 1:
        return build_worker_dataset(tf.distribute.InputContext())
    return strategy.distribute_datasets_from_function(build_worker_dataset)


def build_step_dataset(get_batch: Callable[[int], Any], first_step: int) -> tf.data.Dataset:
    """Returns a prefetched dataset of get_batch(first_step), get_batch(first_step + 1), ...

    `get_batch` returns nested tuples of arrays, with the same shapes at every step.
    """
    example = get_batch(first_step)
    arrays = tf.nest.flatten(example)

    def load_batch(step: tf.Tensor) -> Any:
        tensors = tf.numpy_function(
            lambda index: tf.nest.flatten(get_batch(int(index))),
            [step],
            [tf.as_dtype(array.dtype) for array in arrays],
            stateful=False,
        )
        shaped = [tf.ensure_shape(t, array.shape) for t, array in zip(tensors, arrays, strict=True)]
        return tf.nest.pack_sequence_as(example, shaped)

    steps = tf.data.Dataset.counter(first_step)
    load_batch = tf.autograph.experimental.do_not_convert(load_batch)
    # Autotuning has no effect here, and its sleeping thread delays exit by up to a minute.
    options = tf.data.Options()
    options.autotune.enabled = False
    dataset = steps.map(load_batch, num_parallel_calls=4, deterministic=True)
    return dataset.prefetch(2).with_options(options)
