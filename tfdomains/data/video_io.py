"""Validates, demuxes and decodes a video file. Requires the `video` extra."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import av
import numpy as np

from tfdomains import console
from tfdomains.data import image_io, video_frames, video_structure, video_timestamps
from tfdomains.data.video_structure import CorruptVideoError
from tfdomains.errors import InputError

_Disposition = av.stream.Disposition
_COVER_ART = _Disposition.attached_pic | _Disposition.timed_thumbnails
# These decoders do not flag damaged frames, and raise only if err_detect includes `explode`.
_STRICT_DECODERS = ("hevc", "mjpeg")
# Concatenating transport streams breaks their continuity counters, so the demuxer flags a packet
# as corrupt at most this many packets before the keyframe that starts the next segment.
_MAX_PACKETS_TO_KEYFRAME = 2
_MAX_MISSING_SECONDS = 1


class VideoReader:
    """Reads a video file. Every method raises `InputError` for a damaged or truncated file.

    The constructor checks the container, so most damage is found before any frame is processed.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._offsets: video_timestamps.TimestampOffsets = {}
        self._packet_count = 0
        with self.open_container() as container, self._convert_errors():
            video_structure.check_structure(path, container.format.name)
            stream = self._select_video_stream(container)
            self.video_index: int = stream.index
            packets = self._validate_packets(container, stream)
            if video_timestamps.allows_discontinuities(container):
                self._offsets = video_timestamps.compute_offsets(packets, stream.index)
            else:
                for _ in packets:
                    pass

    @contextlib.contextmanager
    def open_container(self) -> Iterator[Any]:
        # With a file object, FFmpeg cannot interpret the name as a URL or a pattern.
        with self.path.open("rb") as file:
            with self._convert_errors():
                if not file.peek(1):
                    raise CorruptVideoError("the file is empty")
                container = av.open(file)
            with container:
                yield container

    def read_packets(self, stream_indices: list[int]) -> Iterator[Any]:
        """Yields those streams' packets with continuous timestamps, then an empty one for each."""
        with self.open_container() as container, self._convert_errors():
            packets = _demux_streams(container, stream_indices)
            yield from video_timestamps.apply_offsets(packets, self._offsets)

    def decode_frames(
        self, audio_handlers: dict[int, Callable[[Any], None]] | None = None
    ) -> Iterator[Any]:
        """Yields progressive frames with increasing timestamps, and at least one.

        Args:
            audio_handlers: By stream index, a function to call with each packet of that stream.
        """
        frames = video_frames.deinterlace_frames(self._decode_packets(audio_handlers or {}))
        with self._convert_errors():
            yield from console.show_progress(frames, total=self._packet_count, unit="frame")

    def decode_first_frame(self) -> Any:
        with self._convert_errors():
            return next(self._decode_packets({}))

    def read_arrays(self, min_size: int | None = None) -> Iterator[np.ndarray]:
        """Yields upright uint8 RGB frames, with a short side of at most `2 * min_size`."""
        frames = self.decode_frames()
        first_frame = next(frames)
        converter = video_frames.FrameConverter(first_frame)
        for frame in itertools.chain([first_frame], frames):
            with self._convert_errors():
                pixels = converter.to_array(frame, min_size)
            yield pixels

    def _decode_packets(self, audio_handlers: dict[int, Callable[[Any], None]]) -> Iterator[Any]:
        clock, frame_count = None, 0
        for packet in self.read_packets([self.video_index, *audio_handlers]):
            stream = packet.stream
            if stream.index != self.video_index:
                audio_handlers[stream.index](packet)
                continue
            if clock is None:
                if not packet.is_keyframe and _must_start_at_keyframe(stream):
                    continue
                clock = video_timestamps.FrameClock(stream)
                stream.codec_context.thread_type = "AUTO"
                if stream.codec_context.name in _STRICT_DECODERS:
                    stream.codec_context.options = {"err_detect": "explode"}
            clock.record_packet(packet)
            with self._convert_errors(f"it is damaged near frame {frame_count}: "):
                frames = packet.decode()
            for frame in frames:
                if frame.is_corrupt or frame.decode_error_flags:
                    raise CorruptVideoError(f"frame {frame_count} is damaged or truncated")
                frame.time_base = stream.time_base
                clock.assign_timestamp(frame)
                frame_count += 1
                yield frame
        if not frame_count:
            raise CorruptVideoError("it has no decodable frames")

    def _select_video_stream(self, container: Any) -> Any:
        """Prefers moving images, then the default track, then the first track."""
        streams = [s for s in container.streams.video if not s.disposition & _COVER_ART]
        if not streams:
            raise InputError(f"Cannot read {self.path}: it has no video stream.")
        stream = max(streams, key=lambda s: (s.frames != 1, s.disposition & _Disposition.default))
        if (decoder := stream.codec_context) is None:
            raise InputError(f"Cannot read {self.path}: there is no decoder for its video codec.")
        image_io.check_size(self.path, decoder.width, decoder.height)
        return stream

    def _validate_packets(self, container: Any, stream: Any) -> Iterator[Any]:
        """Yields the video and audio packets, and raises if any is corrupt or missing."""
        demuxer_name = container.format.name.partition(",")[0]
        # These indexes list every frame. Others list keyframes.
        has_full_index = demuxer_name in ("avi", "mov")
        indexed_count = sum(e.size > 0 for e in stream.index_entries) if has_full_index else 0
        corrupt_index, end_time = None, 0.0
        for packet in _demux_streams(
            container, [s.index for s in (stream, *container.streams.audio)]
        ):
            if not packet.size:
                yield packet
                continue
            is_video = packet.stream is stream
            if is_video and packet.is_keyframe:
                corrupt_index = None
            if packet.is_corrupt and not (is_video and demuxer_name == "mpegts"):
                raise CorruptVideoError(
                    f"a packet near frame {self._packet_count} is damaged or truncated"
                )
            if packet.is_corrupt and corrupt_index is None:
                corrupt_index = self._packet_count
            self._packet_count += is_video
            if (
                corrupt_index is not None
                and self._packet_count > corrupt_index + _MAX_PACKETS_TO_KEYFRAME
            ):
                break
            end_ticks = (packet.pts or packet.dts or 0) + (packet.duration or 0)
            end_time = max(end_time, end_ticks * float(packet.time_base))
            yield packet
        if corrupt_index is not None:
            raise CorruptVideoError(f"it is damaged (packets lost near frame {corrupt_index})")
        if self._packet_count < indexed_count:
            raise CorruptVideoError(
                f"it is damaged or truncated ({self._packet_count} of {indexed_count} frames found)"
            )
        duration = (container.duration or 0) / av.time_base
        if demuxer_name in ("flv", "mxf") and duration - end_time > _MAX_MISSING_SECONDS:
            raise CorruptVideoError(f"it is truncated at {end_time:.1f} of {duration:.1f} s")

    @contextlib.contextmanager
    def _convert_errors(self, prefix: str = "") -> Iterator[None]:
        try:
            yield
        except CorruptVideoError as error:
            raise InputError(f"Cannot read {self.path}: {error}.") from error
        except av.FFmpegError as error:
            raise InputError(f"Cannot read {self.path}: {prefix}{error.strerror}.") from error


def _must_start_at_keyframe(stream: Any) -> bool:
    """Returns whether leading packets that lack their reference frames would count as damage.

    Broadcast captures and clips trimmed without re-encoding start with such packets.
    """
    is_hevc = stream.codec_context.name == "hevc"  # One of `_STRICT_DECODERS`.
    return is_hevc or video_timestamps.allows_discontinuities(stream.container)


def _demux_streams(container: Any, stream_indices: list[int]) -> Iterator[Any]:
    """Omits the empty packets that mark repeated frames, which would flush a decoder."""
    return (p for p in container.demux(stream_indices) if p.size or p.dts is None)
