"""A graph loop that computes a large tensor in chunks, so that memory stays bounded."""

from collections.abc import Callable

import tensorflow as tf

from tfdomains.types import Tensor


def map_chunks(
    get_chunk: Callable[[Tensor], Tensor], length: Tensor, step: Tensor, dtype: str
) -> Tensor:
    """Returns get_chunk(0), get_chunk(step) and so on up to `length`, joined on axis 0."""
    count = (length + step - 1) // step
    _, chunks = tf.while_loop(
        lambda index, _: index < count,
        lambda index, chunks: (index + 1, chunks.write(index, get_chunk(index * step))),
        (0, tf.TensorArray(dtype, count, infer_shape=False)),
        parallel_iterations=1,
    )
    return chunks.concat()
