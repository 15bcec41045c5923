"""Measures a video's flicker with and without temporal smoothing, and the time against re-encoding.

    python benchmarks/video.py RUN VIDEO [--direction b_to_a]

Flicker is the flow-warped error of Lai et al. (arXiv 1808.00449): the mean squared difference, in
gray levels, between a frame and the previous one warped along the input's optical flow, where
nothing is occluded. The flow is Farneback's, which smoothing does not use. Lag is the mean distance
from frame-by-frame translation, which ghosting would raise. Both are taken before encoding.
"""

import argparse
import itertools
import tempfile
import time
from pathlib import Path

import av
import cv2
import numpy as np
import timing

import tfinvauto
from tfdomains.data import video_io, video_transcoding
from tfinvauto.inference import full_resolution, video


def estimate_motion(previous: np.ndarray, current: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns each pixel's previous coordinates, and a forward-backward consistency mask."""
    size = current.shape[1::-1]
    grayscale_frames = [
        cv2.pyrDown(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)) for frame in (current, previous)
    ]
    backward, forward = (
        2 * cv2.resize(cv2.calcOpticalFlowFarneback(*pair, None, 0.5, 3, 15, 3, 5, 1.2, 0), size)
        for pair in (grayscale_frames, grayscale_frames[::-1])
    )
    coordinates = backward + np.dstack(np.indices(current.shape[:2], "float32")[::-1])
    forward = cv2.remap(forward, coordinates, None, cv2.INTER_LINEAR)
    squared_error, squared_length = (
        np.square(flow).sum(axis=-1)
        for flow in (backward + forward, np.dstack([backward, forward]))
    )
    inside = ((coordinates >= 0) & (coordinates <= np.array(size) - 1)).all(axis=-1)
    return coordinates, inside & (squared_error < 0.01 * squared_length + 0.5)


def reencode_video(path: Path, output: Path) -> None:
    """Uses the same encoder and quality, on frames that never leave YUV."""
    with av.open(str(path)) as input_file, av.open(str(output), "w") as output_file:
        stream = input_file.streams.video[0]
        encoder = output_file.add_stream(
            "libx264", stream.guessed_rate, video_transcoding.ENCODER_OPTIONS
        )
        decoder_context, encoder_context = stream.codec_context, encoder.codec_context
        encoder_context.width, encoder_context.height = (
            decoder_context.width,
            decoder_context.height,
        )
        encoder_context.thread_type = decoder_context.thread_type = "AUTO"
        for frame in input_file.decode(stream):
            frame.pict_type = av.video.frame.PictureType.NONE
            output_file.mux(encoder.encode(frame))
        output_file.mux(encoder.encode())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("video", type=Path)
    parser.add_argument("--direction", default="a_to_b")
    parser.add_argument(
        "--frames",
        type=int,
        default=100,
        help="The number of frames over which to measure flicker.",
    )
    args = parser.parse_args()
    model = tfinvauto.load_model(args.run)
    translator = full_resolution.FullResolutionTranslator(
        model, args.direction, full_resolution.freeze_kernels(model)
    )
    translate_independently, translate_with_smoothing = (
        video.make_frame_translator(translator, steady) for steady in (False, True)
    )

    frames = itertools.islice(video_io.VideoReader(args.video).read_arrays(), args.frames)
    errors, lags = [], []
    for previous, current in itertools.pairwise(
        (x, translate_independently(x), translate_with_smoothing(x)) for x in frames
    ):
        coordinates, visible = estimate_motion(previous[0], current[0])
        warped = (cv2.remap(np.float32(x), coordinates, None, cv2.INTER_LINEAR) for x in previous)
        errors.append(
            [
                np.square(np.atleast_3d(x) - y)[visible].mean()
                for x, y in zip(warped, current, strict=True)
            ]
        )
        lags.append(cv2.absdiff(current[1], current[2]).mean())

    def translate_video(path: Path, output: Path) -> None:
        reader = video_io.VideoReader(path)
        video_transcoding.transcode_video(reader, output, translate_with_smoothing)

    seconds = []
    with tempfile.TemporaryDirectory() as directory:
        for job in reencode_video, translate_video:
            start_time = time.perf_counter()
            job(args.video, Path(directory, "out.mp4"))
            seconds.append(time.perf_counter() - start_time)
    timing.print_header(
        "Input's flicker", "Frame by frame", "Smoothed", "Lag", "Re-encoding, s", "Translation, s"
    )
    timing.print_row(
        *(f"{value:.3g}" for value in (*np.mean(errors, axis=0), np.mean(lags), *seconds))
    )


if __name__ == "__main__":
    main()
