"""Decodes a segmentation model's output for one image into a class ID for each pixel."""

import enum

import numpy as np
import tensorflow as tf

from tfdomains.errors import InputError

_MAX_CLASS_ID = 2**16 - 1
_MAX_ASPECT_RATIO_FACTOR = 8  # A detector's [boxes, values] output is beyond it.


class Encoding(enum.Enum):
    """What an output's values are. If several fit a set of outputs, the first one applies."""

    SCORES = "a score for each class"
    CLASS_IDS = "class IDs"
    PROBABILITY = "the probability of class 1"
    LOGIT = "the logit of class 1"


def to_channels_first(
    output: np.ndarray, input_size: tuple[int, int], is_input_channels_first: bool
) -> np.ndarray:
    """Returns `output` as `[channels, height, width]`.

    The spatial axes are those with the input's aspect ratio, or else the square ones, or else the
    longer ones. If both layouts fit, the output has the input's layout.
    """
    input_height, input_width = input_size
    error = InputError(
        "To be compared with masks, the task model's first output must be a map for each image, "
        f"got shape {list(output.shape)} for an input of {input_width}x{input_height}."
    )
    if output.ndim not in (2, 3) or not output.size:
        raise error

    def rank_layout(candidate: np.ndarray) -> int:
        channels, height, width = candidate.shape
        # Strides round each side by less than one pixel.
        if abs(height * input_width - width * input_height) < max(input_size):
            return -2
        return -1 if height == width else channels

    layouts = [output[None]] if output.ndim == 2 else [output, np.moveaxis(output, -1, 0)]
    output = min(layouts if is_input_channels_first else layouts[::-1], key=rank_layout)
    factor = output.shape[1] * input_width / (output.shape[2] * input_height)
    if max(factor, 1 / factor) > _MAX_ASPECT_RATIO_FACTOR:
        raise error
    return output


def list_encodings(output: np.ndarray) -> set[Encoding]:
    """Returns the encodings that can give the values of a channels-first `output`."""
    if len(output) > 1:
        return {Encoding.SCORES}
    low, high, encodings = output.min(), output.max(), {Encoding.LOGIT}
    if low >= 0 and high <= 1:
        encodings.add(Encoding.PROBABILITY)
    if low >= 0 and high <= _MAX_CLASS_ID and (output == output.round()).all():
        encodings.add(Encoding.CLASS_IDS)
    return encodings


def decode_classes(output: np.ndarray, encoding: Encoding, size: tuple[int, int]) -> np.ndarray:
    """Returns the class IDs of a channels-first `output`, resized to `size`."""
    if encoding is Encoding.CLASS_IDS:
        return _resize_channel(output[0], size, "nearest").astype(np.int32)
    best_scores = _resize_channel(output[0], size)
    if encoding is not Encoding.SCORES:
        return (best_scores > (0.5 if encoding is Encoding.PROBABILITY else 0)).astype(np.int32)
    # One channel at a time: 150 classes of a 12-megapixel mask would take 7 GB.
    class_ids = np.zeros(size, np.int32)
    for class_id, channel in enumerate(output[1:], 1):
        scores = _resize_channel(channel, size)
        class_ids[scores > best_scores] = class_id
        best_scores = np.maximum(best_scores, scores)
    return class_ids


def _resize_channel(
    channel: np.ndarray, size: tuple[int, int], method: str = "bilinear"
) -> np.ndarray:
    if channel.shape == size:
        return channel
    return np.asarray(tf.image.resize(channel[..., None], size, method))[..., 0]
