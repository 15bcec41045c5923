"""Turns a classifier's outputs into labels, eagerly or in a graph."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from keras import ops

from tfcdaae.config import Config
from tfcdaae.networks.prototype_head import Prediction
from tfdomains.errors import InputError
from tfdomains.models import function_cache
from tfdomains.types import Tensor


class Labels(NamedTuple):
    label: np.ndarray  # Class names, or the label for unknown.
    confidence: np.ndarray
    novelty: np.ndarray


def check_unknown_label(config: Config, unknown_label: str | None) -> None:
    if unknown_label in config.label_names:
        raise InputError(f"`unknown_label={unknown_label}` is the name of a class.")


def select_labels(
    config: Config, prediction: Prediction, probabilities: Tensor, unknown_label: str | None
) -> Labels:
    """`unknown_label` is the config's if None. If it is empty, every image gets a class."""
    check_unknown_label(config, unknown_label)
    unknown_label = config.unknown_label if unknown_label is None else unknown_label
    is_unknown = prediction.is_novel & (bool(unknown_label) and config.detects_unknown)
    label_ids = ops.where(is_unknown, config.num_classes, ops.argmax(probabilities, axis=-1))
    confidence = ops.where(is_unknown, prediction.novelty, ops.max(probabilities, axis=-1))
    names = np.array([*config.label_names, unknown_label], object)
    if function_cache.is_tracing():
        return Labels(tf.gather(encode_names(names), label_ids), confidence, prediction.novelty)
    return Labels(names[np.asarray(label_ids)], np.asarray(confidence), prediction.novelty)


def encode_names(names: Iterable[str]) -> np.ndarray:
    return np.array([name.encode(errors="surrogateescape") for name in names], object)
