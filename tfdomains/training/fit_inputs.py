"""Inspects and converts the `x` and `y` arguments of `fit` and `evaluate`."""

import functools
import math
from typing import Any

import numpy as np
import tensorflow as tf

from tfdomains.data import zipped_dataset
from tfdomains.errors import InputError

_DEFAULT_BATCH_SIZE = 32  # Keras's.


def count_batches(data: Any) -> int | None:
    """Returns the length of a `Dataset` of unknown cardinality, by reading it once."""
    if isinstance(data, tf.data.Dataset) and data.cardinality() == tf.data.UNKNOWN_CARDINALITY:
        return int(data.reduce(0, lambda count, _: count + 1))
    return None


def peek_first_batch(x: Any, y: Any) -> Any:
    """Returns the first examples, or None for an input that reading would consume."""
    if isinstance(x, tf.data.Dataset):
        return next(iter(x), None)
    data = (x,) if y is None else (x, y)
    if not _is_arrays(data):
        return None
    return tf.nest.map_structure(lambda array: array[:_DEFAULT_BATCH_SIZE], data)


def get_unequal_domains(x: Any, y: Any) -> tuple[Any, Any] | None:
    """Returns the two domains if they are images, with or without labels, of unequal counts."""
    parts = x if y is None else (x, y)
    if not (isinstance(parts, tuple | list) and len(parts) == 2 and _is_arrays(parts)):
        return None
    if any(max(array.ndim for array in tf.nest.flatten(part)) < 3 for part in parts):
        return None
    return (parts[0], parts[1]) if len(set(map(_count_examples, parts))) > 1 else None


def split_validation(parts: tuple[Any, Any], fraction: float) -> tuple[Any, Any]:
    """Returns the training and validation parts. As in Keras, validation takes the last rows."""
    training, validation = [], []
    for part in parts:
        count = _count_examples(part)
        if not 0 < (end := math.floor(count * (1 - fraction))) < count:
            raise InputError(f"`validation_split={fraction}` cannot split {count} images.")
        training.append(tf.nest.map_structure(lambda array, end=end: array[:end], part))
        validation.append(tf.nest.map_structure(lambda array, end=end: array[end:], part))
    return tuple(training), tuple(validation)


def zip_arrays(parts: tuple[Any, Any], batch_size: int | None, seed: int | None) -> tf.data.Dataset:
    """Returns one pass over the larger domain, shuffled unless `seed` is None."""
    domains = [
        (
            _count_examples(p),
            functools.partial(_gather_rows, tf.nest.map_structure(_convert_array, p)),
        )
        for p in parts
    ]
    return zipped_dataset.zip_domains(domains, batch_size or _DEFAULT_BATCH_SIZE, seed)


def _gather_rows(tensors: Any, rows: tf.Tensor) -> Any:
    return tf.nest.map_structure(lambda tensor: tf.gather(tensor, rows), tensors)


def _convert_array(array: Any) -> tf.Tensor:
    tensor = tf.convert_to_tensor(array)
    return tf.cast(tensor, tf.float32) if tensor.dtype.is_floating else tensor


def _count_examples(part: Any) -> int:
    counts = {len(array) for array in tf.nest.flatten(part)}
    if len(counts) > 1 or 0 in counts:
        raise InputError(f"A domain's arrays must have one positive length, got {sorted(counts)}.")
    return counts.pop()


def _is_arrays(data: Any) -> bool:
    return all(isinstance(array, np.ndarray | tf.Tensor) for array in tf.nest.flatten(data))
