"""Runs a task model on a set of images, and on their translations as `translate` writes them."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfdomains import extras
from tfdomains.data import jobs, sampling
from tfdomains.data.image_spec import ImageSpec
from tfdomains.data.sources import specs
from tfdomains.data.sources.image_source import ImageSource
from tfdomains.errors import InputError
from tfdomains.export import preprocessing
from tfdomains.models import function_cache
from tfinvauto.downstream.task_model import TaskModel
from tfinvauto.inference.full_resolution import FullResolutionTranslator

_BATCH_PIXELS = 2**18
_MAX_BATCH_SIZE = 64
_MAX_OUTPUT_VALUES = 2**12  # Enough for every class of a classifier.
_MAX_MAP_VALUES = 2**9


class Prediction(NamedTuple):
    """The task model's prediction for one image."""

    primary: np.ndarray  # The output that labels are compared with.
    flattened: np.ndarray  # All outputs, concatenated.
    is_map: bool = False  # Whether the first output has spatial axes.


type Predictions = dict[int, Prediction]  # By the index of each readable image.
# Takes an image's index and size, and the whole first output for it and for its translation.
type OutputCallback = Callable[[int, tuple[int, int], np.ndarray, np.ndarray], None]


def collect_predictions(
    task: TaskModel,
    translator: FullResolutionTranslator,
    source: ImageSource,
    callback: OutputCallback | None = None,
) -> tuple[Predictions, Predictions]:
    """Returns the predictions for the originals, and for their translations."""
    reader = jobs.ParallelImageReader(source, translator.source_spec.value_range)
    indexed_images = reader.map_images(lambda _, image: translator.source_spec.to_raw_array(image))
    translate = _build_translate_function(translator, source)
    run_task_model = function_cache.trace_function(task.__call__) if task.is_traceable else task
    original_predictions: Predictions = {}
    translated_predictions: Predictions = {}

    def predict_batch(images: np.ndarray, image_spec: ImageSpec) -> list[list[np.ndarray]]:
        """Returns the outputs of each image."""
        image_count = len(images)
        images = np.resize(images, (task.batch_size or image_count, *images.shape[1:]))
        try:
            outputs = run_task_model(preprocessing.normalize_values(images, image_spec))
        except InputError:
            raise
        except (tf.errors.InvalidArgumentError, ValueError) as error:
            image_size = f"{images.shape[2]}x{images.shape[1]}"
            raise InputError(
                f"The task model fails on {image_size} images of {source.spec}."
            ) from error
        if not outputs:
            raise InputError("The task model must have a numeric output.")
        if not all(np.isfinite(output).all() for output in outputs):
            raise InputError("The task model returns non-finite values: see `task_pixels`.")
        batches = [_split_batch(np.asarray(output), len(images)) for output in outputs]
        return [[batch[index] for batch in batches] for index in range(image_count)]

    for (height, width, _), group in itertools.groupby(indexed_images, lambda item: item[1].shape):
        pixel_count = max(height * width, math.prod(task.get_input_size((height, width))))
        batch_size = task.batch_size or int(
            np.clip(_BATCH_PIXELS // pixel_count, 1, _MAX_BATCH_SIZE)
        )
        for chunk in map(dict, itertools.batched(group, batch_size, strict=False)):
            images = np.stack(list(chunk.values()))
            originals = predict_batch(images, translator.source_spec)
            translations = predict_batch(translate(images), translator.target_spec)
            for index, original, translated in zip(chunk, originals, translations, strict=True):
                original_predictions[index] = _sample_outputs(original)
                translated_predictions[index] = _sample_outputs(translated)
                if callback:
                    callback(index, (height, width), original[0], translated[0])
    if not original_predictions:
        raise InputError(f"None of the images in {source.spec} can be read.")
    return original_predictions, translated_predictions


def _split_batch(output: np.ndarray, batch_size: int) -> np.ndarray:
    """Returns `output` with a batch axis, which a model may have squeezed or flattened."""
    if output.shape[:1] == (batch_size,):
        return output
    if output.size % batch_size:
        raise InputError(
            f"The task model's outputs must have a batch axis, got shape {list(output.shape)} for "
            f"{batch_size} images."
        )
    return output[None] if batch_size == 1 else output.reshape(batch_size, -1)


def _sample_outputs(outputs: Sequence[np.ndarray]) -> Prediction:
    """Keeps a bounded number of evenly spaced values of each output."""
    is_map = outputs[0].squeeze().ndim > 1
    count = _MAX_MAP_VALUES if is_map else _MAX_OUTPUT_VALUES
    samples = [sampling.sample_evenly(output.ravel(), count) for output in outputs]
    flattened = np.concatenate(samples)
    return Prediction(flattened[: len(samples[0])], flattened, is_map)


def _build_translate_function(
    translator: FullResolutionTranslator, source: ImageSource
) -> Callable[[np.ndarray], np.ndarray]:
    if not specs.is_video(source.spec) or translator.is_high_depth:
        return lambda images: translator.translate(images).numpy()
    translate_frame = extras.import_extra(
        "tfinvauto.inference.video", "video"
    ).make_frame_translator(translator, True)
    return lambda images: np.stack(
        [translate_frame(np.broadcast_to(frame, (*frame.shape[:2], 3))) for frame in images]
    )
