"""Converts between decoded frames and the progressive, upright RGB arrays that a network gets."""

import collections
import contextlib
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import av
import av.filter
import numpy as np
from av.video.reformatter import VideoReformatter

from tfdomains.data import video_color


class FrameConverter:
    """Converts a video's frames at the size and display orientation of `first_frame`.

    Attributes:
        width, height: The stored size, to which frames of another resolution are resized.
        display_matrix: The nine values of ISO/IEC 14496-12, or None.
        color_tags: The color attributes of the frames that `to_frame` returns.
        pixel_format: Their pixel format.
    """

    def __init__(self, first_frame: Any) -> None:
        self.width, self.height = first_frame.width, first_frame.height
        side_data = first_frame.side_data.get("DISPLAYMATRIX")
        self.display_matrix = np.frombuffer(side_data, np.int32).tolist() if side_data else None
        self.color_tags = video_color.get_output_tags(first_frame)
        # 4:2:0, which every player supports, requires even dimensions.
        self.pixel_format = "yuv444p" if self.width % 2 or self.height % 2 else "yuv420p"
        self._rgb_reformatter, self._yuv_reformatter = VideoReformatter(), VideoReformatter()

        # The stored pixel (x, y) is displayed at (a x + c y, b x + d y).
        a, b, _, c, d, *_ = self.display_matrix or (1, 0, 0, 0, 1)
        is_transposed = abs(b) > abs(a)
        self._axis_order = (1, 0, 2) if is_transposed else (0, 1, 2)
        axis_signs = (b, c) if is_transposed else (d, a)
        self._flipped_axes = tuple(axis for axis, sign in enumerate(axis_signs) if sign < 0)

    def to_array(self, frame: Any, min_size: int | None = None) -> np.ndarray:
        """Returns upright uint8 RGB. With `min_size`, the short side is at most twice that."""
        scale = min(1, 2 * min_size / min(self.width, self.height)) if min_size else 1
        pixels = video_color.convert_to_rgb(
            self._rgb_reformatter, frame, round(scale * self.width), round(scale * self.height)
        )
        return np.flip(pixels.transpose(self._axis_order), self._flipped_axes)

    def to_frame(self, pixels: np.ndarray) -> Any:
        """Returns a YUV frame in the stored orientation, from upright uint8 RGB or grayscale."""
        pixels = np.flip(pixels, self._flipped_axes).transpose(self._axis_order)
        pixels = np.ascontiguousarray(np.broadcast_to(pixels, (*pixels.shape[:2], 3)))
        return self._yuv_reformatter.reformat(
            av.VideoFrame.from_ndarray(pixels, format="rgb24"),
            format=self.pixel_format,
            dst_colorspace=self.color_tags["colorspace"],
            dst_color_range=self.color_tags["color_range"],
        )


def deinterlace_frames(frames: Iterable[Any]) -> Iterator[Any]:
    """Yields one progressive frame for each of `frames`, with the same timestamp."""
    for (is_interlaced, *_), group in itertools.groupby(
        frames,
        lambda frame: (frame.interlaced_frame, frame.width, frame.height, frame.format.name),
    ):
        yield from (_apply_bwdif if is_interlaced else iter)(group)


def pull_frames(graph: Any) -> Iterator[Any]:
    """Yields the frames that a filter graph can produce without more input."""
    with contextlib.suppress(av.BlockingIOError, av.EOFError):
        while True:
            yield graph.pull()


def _apply_bwdif(frames: Iterator[Any]) -> Iterator[Any]:
    first_frame = next(frames)
    graph = av.filter.Graph()
    graph.link_nodes(
        graph.add_buffer(first_frame, time_base=first_frame.time_base),
        graph.add("bwdif", mode="send_frame"),
        graph.add("buffersink"),
    ).configure()
    timings: collections.deque[tuple[int, int]] = collections.deque()  # bwdif rescales them.
    for frame in itertools.chain([first_frame], frames, [None]):
        if frame is not None:
            timings.append((frame.pts, frame.duration))
        graph.push(frame)
        for output_frame in pull_frames(graph):
            output_frame.time_base = first_frame.time_base
            output_frame.pts, output_frame.duration = timings.popleft()
            yield output_frame
