"""Coordination of the processes of a multi-worker run."""

from collections.abc import Callable, Sequence

import tensorflow as tf

type AllReduceMax = Callable[[Sequence[float]], Sequence[float]]


def is_multi_worker(strategy: tf.distribute.Strategy) -> bool:
    return isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy)


def is_chief(strategy: tf.distribute.Strategy) -> bool:
    """Returns whether this process is the one that writes to the run directory."""
    return not is_multi_worker(strategy) or bool(strategy.extended.should_checkpoint)


def make_all_reduce_max(strategy: tf.distribute.Strategy) -> AllReduceMax:
    """Returns a collective function that computes the elementwise maximum across workers.

    Workers that used their local clocks would diverge in control flow and deadlock.
    """
    if not is_multi_worker(strategy):
        return list

    @tf.function(input_signature=[tf.TensorSpec([None], tf.float64)], autograph=False)
    def all_reduce_max(values: tf.Tensor) -> tf.Tensor:
        rows = strategy.run(tf.identity, (values[None],))
        return tf.reduce_max(strategy.gather(rows, axis=0), axis=0)

    return lambda values: all_reduce_max([float(value) for value in values]).numpy().tolist()
