"""Validates the images that callers pass, and maps a batch function over any container of them."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from tfdomains.errors import InputError
from tfdomains.models import function_cache
from tfdomains.ops import image_ops
from tfdomains.types import Tensor

_MAX_BATCH_PIXELS = 2**20
_MAX_INFERRED_CHANNELS = 4  # An array of rank 3 with more is probably a batch of grayscale images.

# A boolean scalar that is true for invalid values, and the error message.
type InputCheck = tuple[Tensor, str]


def map_images(
    function: Callable[[Tensor], Any],
    images: Any,
    channels: int,
    max_pixels: int = _MAX_BATCH_PIXELS,
) -> Any:
    """Applies `function`, which maps a validated batch to one row per image, to `images`.

    Args:
        function: Returns an array, or a named tuple of arrays.
        images: One image, a batch, a list of images, a `tf.data.Dataset` of images or batches
            with or without labels, or a dict of batches, which `function` receives unchanged.
        channels: The model's channel count, which identifies a single image of rank 3.
        max_pixels: Outside a graph, a batch with more pixels is split, which bounds the memory.

    Returns:
        For one image, its row. Otherwise all rows: stacked if they have one shape, else a list.
    """
    if isinstance(images, str | os.PathLike):
        raise InputError(
            f"`images` must hold pixels, got the path {images}: use a *_files function."
        )
    if isinstance(images, dict):
        return function(images)
    if isinstance(images, tf.data.Dataset):
        elements = (item[0] if isinstance(item, tuple) else item for item in images)
        return _map_batches(function, _rebatch(elements, channels, max_pixels))
    if isinstance(images, list | tuple) and not any(isinstance(x, list | tuple) for x in images):
        return _map_batches(function, _rebatch(images, channels, max_pixels))
    batch, is_single = _to_batch(images, channels)
    if is_single or function_cache.is_tracing():
        outputs = function(validate_batch(batch))
        return keras.tree.map_structure(lambda rows: rows[0], outputs) if is_single else outputs
    return _map_batches(function, _split_batch(batch, max_pixels))


def validate_batch(images: Tensor) -> Tensor:
    """Returns `images` if its shape, dtype and range are valid. A graph asserts the range."""
    if not function_cache.is_tracing() or isinstance(images, np.ndarray):
        image_ops.validate_images(images)
        return images
    image_ops.validate_format(images)
    return assert_checks(get_range_checks([images]), images)


def get_range_checks(batches: Iterable[Tensor]) -> list[InputCheck]:
    return [
        (ops.any(ops.abs(images) > image_ops.MAX_FLOAT_MAGNITUDE), f"{image_ops.RANGE_RULE}.")
        for images in batches
        if not image_ops.is_uint8(images)
    ]


def assert_checks(checks: Iterable[InputCheck], data: Any) -> Any:
    """Returns `data`, which no operation can read before `checks` pass. XLA drops assertions."""
    assertions = [tf.debugging.Assert(~is_invalid, [message]) for is_invalid, message in checks]
    if not assertions:
        return data
    with tf.control_dependencies(assertions):
        return tf.nest.map_structure(lambda part: part if part is None else tf.identity(part), data)


def _to_batch(images: Any, channels: int) -> tuple[Tensor, bool]:
    """Returns `images` with a batch axis and a channel axis, and whether it is a single image."""
    images = images if ops.is_tensor(images) else np.asarray(images)
    if isinstance(images, tf.Tensor) and images.shape.rank is None:
        raise InputError("`images` must have a known rank: set it with tf.ensure_shape.")
    if len(images.shape) == 2:
        return images[None, :, :, None], True
    if len(images.shape) == 3 and (images.shape[-1] or 0) <= max(channels, _MAX_INFERRED_CHANNELS):
        return images[None], True
    return images, False


def _map_batches(function: Callable[[Tensor], Any], batches: Iterable[Any]) -> Any:
    outputs = list(map(function, batches))
    if not outputs:
        raise InputError("`images` is empty.")

    def concatenate(*parts: np.ndarray) -> Any:
        if len({(part.shape[1:], part.dtype) for part in parts}) == 1:
            return np.concatenate(parts)
        return [row for part in parts for row in part]

    return keras.tree.map_structure(concatenate, *outputs)


def _rebatch(items: Iterable[Any], channels: int, max_pixels: int) -> Iterator[Any]:
    """Yields the items in order. Consecutive single images of one format become one batch."""
    batches: Iterator[tuple[Any, bool]] = (
        (x, False) if isinstance(x, dict) else _to_batch(x, channels) for x in items
    )
    for key, group in itertools.groupby(batches, lambda x: x[1] and (x[0].shape, x[0].dtype)):
        if key:
            for chunk in itertools.batched(
                group, _get_batch_size(key[0], max_pixels), strict=False
            ):
                yield validate_batch(np.concatenate([image for image, _ in chunk]))
        else:
            for batch, _ in group:
                yield from [batch] if isinstance(batch, dict) else _split_batch(batch, max_pixels)


def _split_batch(batch: Tensor, max_pixels: int) -> Iterator[Tensor]:
    size = _get_batch_size(validate_batch(batch).shape, max_pixels)
    for start in range(0, max(1, len(batch)), size):
        yield batch[start : start + size]


def _get_batch_size(shape: Sequence[int], max_pixels: int) -> int:
    """Returns a power of two, which a backbone's chunks divide without padding."""
    return 1 << max(0, (max_pixels // max(1, shape[1] * shape[2])).bit_length() - 1)
