"""Translates a video file. Requires the `video` extra."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import tensorflow as tf

from tfdomains import outputs
from tfdomains.data import video_io, video_transcoding
from tfdomains.data.jobs import JobResult
from tfdomains.errors import InputError
from tfdomains.export import preprocessing
from tfdomains.ops import image_ops
from tfdomains.types import Tensor
from tfinvauto.inference import temporal_smoothing
from tfinvauto.inference.full_resolution import Controls, FullResolutionTranslator

# The gain and offset contain no image detail, so their average can be long without ghosting. The
# output's average is short, and removes the remaining flicker of textures.
_COEFFICIENT_DECAY, _OUTPUT_DECAY = 0.95, 0.7
_ERROR_SCALE = 20


def translate_video(
    translator: FullResolutionTranslator,
    path: Path,
    output: Path,
    steady: bool,
    settings: str,
    controls: Controls | None = None,
    stem_suffix: str = "",
) -> JobResult:
    """Translates the video at `path`.

    Args:
        output: A video file, or a directory for a file with the input's stem.
        steady: Whether to apply temporal smoothing.
        settings: The `outputs.hash_settings` of the model and the options.
        controls: The style and strength of every frame.
        stem_suffix: Text to append to the stem of the output.
    """
    suffixes = video_transcoding.MUXERS.keys()
    if output.is_dir() or not output.suffix:
        output /= path.name if path.suffix.lower() in suffixes else f"{path.stem}.mkv"
    output = output.with_stem(output.stem + stem_suffix)
    if output.suffix.lower() not in suffixes:
        raise InputError(f"`output={output}` must be a directory or end in {', '.join(suffixes)}.")
    if output.resolve() == path.resolve():
        raise InputError(f"{output} is an input, and would be overwritten: change `output`.")
    if translator.is_high_depth:
        raise InputError(
            "Videos are read and written with 8 bits per sample, and this model has a 16-bit or "
            "floating-point domain."
        )
    output_set = outputs.OutputSet({output: path}, settings)
    if output_set.is_current(output):
        return JobResult(output, [output], 0, 1, unit="video")
    reader = video_io.VideoReader(path)
    with output_set.write_file(output) as temporary_path:
        frame_count = video_transcoding.transcode_video(
            reader, temporary_path, make_frame_translator(translator, steady, controls)
        )
    return JobResult(output, [output], frame_count, unit="frame")


def make_frame_translator(
    translator: FullResolutionTranslator, steady: bool, controls: Controls | None = None
) -> Callable[[np.ndarray], np.ndarray]:
    """Returns a function that translates a video's uint8 RGB frames, given in order."""
    controls = controls or translator.make_controls()
    optical_flow = temporal_smoothing.OpticalFlow()
    coefficient_average = temporal_smoothing.MotionCompensatedAverage(
        _COEFFICIENT_DECAY, _ERROR_SCALE
    )
    output_average = temporal_smoothing.MotionCompensatedAverage(_OUTPUT_DECAY, _ERROR_SCALE)

    @tf.function(autograph=False)
    def convert_to_batch(frame: Tensor) -> Tensor:
        return preprocessing.convert_channels(frame, translator.source_spec.channels)[None]

    @tf.function(autograph=False)
    def fit_coefficients(batch: Tensor) -> tuple[Tensor, Tensor]:
        downsampled = translator.downsample_images(batch)
        coefficients = translator.fit_coefficients(downsampled, controls)
        return image_ops.to_uint8(downsampled)[0], coefficients[0]

    apply_coefficients = tf.function(translator.apply_coefficients, autograph=False)

    def translate_independently(frame: np.ndarray) -> np.ndarray:
        return translator.translate(convert_to_batch(frame), controls).numpy()[0]

    def translate_with_smoothing(frame: np.ndarray) -> np.ndarray:
        frame = np.ascontiguousarray(frame)
        flow = optical_flow.estimate(frame)
        if translator.is_native:
            translated = translate_independently(frame)
        else:
            batch = convert_to_batch(frame)
            downsampled, coefficients = map(np.asarray, fit_coefficients(batch))
            averaged = coefficient_average.update(
                downsampled, np.split(coefficients, 2, axis=-1), flow
            )
            translated = apply_coefficients(np.dstack(averaged)[None], batch).numpy()[0]
        return output_average.update(frame, [translated], flow)[0]

    return translate_with_smoothing if steady else translate_independently
