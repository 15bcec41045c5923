"""Builds the `tf.data.Dataset` of (a, b) batches that `fit` takes, from domains of unequal size."""

import math
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfdomains import console
from tfdomains.data import value_ranges
from tfdomains.data.image_dataset import ImageDataset
from tfdomains.data.image_spec import ImageSpec
from tfdomains.data.sources import image_source, specs
from tfdomains.errors import InputError
from tfdomains.types import PathLike

# A domain's example count, and a graph function from a batch of indices to a batch of examples.
type IndexedDomain = tuple[int, Callable[[tf.Tensor], Any]]


def build_dataset(
    data_a: PathLike,
    data_b: PathLike,
    image_size: int = 128,
    batch_size: int = 1,
    *,
    channels_a: int = 3,
    channels_b: int = 3,
    levels_a: str | None = None,
    levels_b: str | None = None,
    labeled_domains: str = "",
    seed: int = 0,
) -> tf.data.Dataset:
    """Returns one epoch of (a, b) batches for `fit`, reshuffled on each iteration.

    An epoch is one pass over the larger domain. The smaller one repeats.

    Args:
        data_a: Domain A, in any form that the commands take.
        data_b: Domain B.
        image_size: Images are resized to squares of this size.
        batch_size: Images of each domain in a batch.
        channels_a: 1 or 3. Files are converted to it.
        channels_b: The same for B.
        levels_a: The value range of files with more than 8 bits; inferred if None.
        levels_b: The same for B.
        labeled_domains: "a", "b" or "ab": the domains whose batches are (images, labels).
        seed: The seed of the order.

    Returns:
        A dataset of uint8 images, or floats in [-1, 1] for more than 8 bits. Its attribute
        `class_names` lists the classes in the order of their labels.

    Raises:
        InputError: The data cannot be read, or a domain in `labeled_domains` has no labels.

    Example:
        model.fit(tfdomains.build_dataset("day", "night", image_size=128, batch_size=4), epochs=5)
    """
    if min(image_size, batch_size) < 1:
        raise InputError(
            f"`image_size` and `batch_size` must be >= 1, got {image_size}, {batch_size}."
        )
    if labeled_domains not in ("", "a", "b", "ab"):
        raise InputError(f"`labeled_domains` must be a, b or ab, got {labeled_domains!r}.")
    sources = {"a": specs.open_source(os.fspath(data_a)), "b": specs.open_source(os.fspath(data_b))}
    labels = {domain: sources[domain].get_labels() or [] for domain in labeled_domains}
    for domain in labeled_domains:
        if not any(labels[domain]):
            raise InputError(f"{sources[domain].spec} has no labels: use class directories.")
    class_names = image_source.sort_class_names([n for names in labels.values() for n in names])
    label_ids = {None: image_source.UNLABELED} | {name: i for i, name in enumerate(class_names)}

    domains = []
    for domain, channels, levels in ("a", channels_a, levels_a), ("b", channels_b, levels_b):
        if levels is None and (
            levels := sources[domain].infer_image_format(domain)[f"levels_{domain}"]
        ):
            console.log_info(f"For the commands, create the model with levels_{domain}={levels!r}.")
        spec = ImageSpec(image_size, channels, value_ranges.parse_range(levels or ""))
        ids = np.array([label_ids[name] for name in labels.get(domain, [])], np.int32)
        domains.append(_index_images(ImageDataset(sources[domain], spec), ids, batch_size))
    dataset = zip_domains(domains, batch_size, seed)
    dataset.class_names = class_names
    return dataset


def zip_domains(
    domains: Sequence[IndexedDomain], batch_size: int, seed: int | None
) -> tf.data.Dataset:
    """Returns full batches that cover the largest domain once. `seed` None keeps the order."""
    datasets = []
    for offset, (count, load_batch) in enumerate(domains):
        indices = tf.data.Dataset.range(count)
        if seed is not None:
            indices = indices.shuffle(count, seed + offset)
        batches = indices.repeat().batch(batch_size, drop_remainder=True)
        datasets.append(batches.map(tf.autograph.experimental.do_not_convert(load_batch)))
    batch_count = math.ceil(max(count for count, _ in domains) / batch_size)
    return tf.data.Dataset.zip(*datasets).take(batch_count).prefetch(2)


def _index_images(dataset: ImageDataset, label_ids: np.ndarray, batch_size: int) -> IndexedDomain:
    spec = dataset.image_spec
    dataset.load_batch(dataset.valid_indices[:1])  # Raises for a bad `spec` outside the graph.

    def load_batch(rows: tf.Tensor) -> Any:
        images, indices = tf.numpy_function(
            lambda rows: dataset.load_batch(dataset.valid_indices[rows]),
            [rows],
            [spec.dtype, tf.int64],
            stateful=False,
        )
        images = tf.ensure_shape(images, (batch_size, spec.size, spec.size, spec.channels))
        if not label_ids.size:
            return images
        return images, tf.gather(label_ids, tf.ensure_shape(indices, [batch_size]))

    return len(dataset.valid_indices), load_batch
