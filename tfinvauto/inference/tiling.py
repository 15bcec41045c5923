"""Runs the network on a large image at its own scale, one tile at a time and without seams.

Each tile is translated with a margin of the network's receptive radius, which is then cropped.
Statistics that the network computes over a whole image come from a sample of crops.
"""

from collections.abc import Callable

import tensorflow as tf

from tfdomains.data.image_spec import ImageSpec
from tfdomains.export import preprocessing
from tfdomains.types import Tensor
from tfinvauto.inference import chunking
from tfinvauto.networks import moments

_MIN_TILE_SIZE = 384
_TILE_MARGINS = 4  # A tile this many margins wide is 44% of its window.
_CROPS_PER_AXIS = 4
_CROP_SIZE = 128


def get_tile_size(margin: int) -> int:
    return max(_MIN_TILE_SIZE, _TILE_MARGINS * margin)


def translate_tiled(
    network: Callable[[Tensor], Tensor],
    margin: int,
    values: Tensor,
    source_spec: ImageSpec,
    target_spec: ImageSpec,
) -> Tensor:
    """Maps one image's stored values. The network's stride must divide `margin`."""
    height, width, _ = tf.unstack(tf.shape(values))
    dtype, size = target_spec.value_range.dtype, get_tile_size(margin)

    def translate_batch(images: Tensor) -> Tensor:
        outputs = network(preprocessing.normalize_values(images, source_spec))
        return preprocessing.denormalize_values(outputs, target_spec)

    def translate_tile(top: Tensor, left: Tensor) -> Tensor:
        y, x = tf.minimum(top, margin), tf.minimum(left, margin)
        window = values[top - y : top + size + margin, left - x : left + size + margin]
        tile = translate_batch(window[None])[0, y : y + size, x : x + size]
        return tf.transpose(tile, (1, 0, 2))

    def translate_row(top: Tensor) -> Tensor:
        row = chunking.map_chunks(lambda left: translate_tile(top, left), width, size, dtype)
        return tf.transpose(row, (1, 0, 2))

    def translate_all_tiles() -> Tensor:
        with moments.share_statistics():
            translate_batch(_sample_crops(values))
            return chunking.map_chunks(translate_row, height, size, dtype)

    is_small = height * width <= (size + 2 * margin) ** 2
    result = tf.cond(is_small, lambda: translate_batch(values[None])[0], translate_all_tiles)
    return tf.reshape(result, (height, width, target_spec.channels))


def _sample_crops(values: Tensor) -> Tensor:
    """Returns a batch of crops, each from the center of a grid cell."""
    slices = []
    for extent in tf.unstack(tf.shape(values)[:2]):
        size = tf.minimum(extent, _CROP_SIZE)
        centers = (2 * tf.range(_CROPS_PER_AXIS) + 1) * extent // (2 * _CROPS_PER_AXIS)
        starts = tf.clip_by_value(centers - size // 2, 0, extent - size)
        slices.append([slice(start, start + size) for start in tf.unstack(starts, _CROPS_PER_AXIS)])
    return tf.stack([values[rows, columns] for rows in slices[0] for columns in slices[1]])
