"""Request validation inside a graph."""

from collections.abc import Callable

import tensorflow as tf

from tfdomains.types import Tensor


def require_condition(
    value: Tensor, condition: Tensor, message: str | Callable[[], Tensor]
) -> Tensor:
    """Returns `value`, which no operation can read unless `condition` is true.

    Otherwise the request fails with `message`. A callable `message` runs only on failure.
    """
    if callable(message):
        message = tf.cond(condition, lambda: tf.constant(""), message)
    with tf.control_dependencies([tf.debugging.Assert(condition, [message])]):
        return tf.identity(value)
