"""Increasing timestamps for containers whose own are missing, unordered or discontinuous."""

import bisect
import collections
import itertools
import math
from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import Any, NamedTuple

import av

from tfdomains.data.video_structure import CorruptVideoError

_MAX_GAP_SECONDS = 10  # A longer gap is a discontinuity, as with FFmpeg's -dts_delta_threshold.
_MIN_STEP_SECONDS = Fraction(1, 1000)  # Matroska's timestamp resolution.
_DEFAULT_FRAME_RATE = 25
_MAX_REORDER_FRAMES = 16  # The limit of H.264 and HEVC.

# Stream index -> packet index in that stream -> seconds to add from that packet on.
type TimestampOffsets = dict[int, dict[int, float]]


class _PacketTiming(NamedTuple):
    """The location of a packet, and its timestamps in seconds."""

    packet_index: int
    byte_offset: int
    dts: float
    pts: float
    duration: float


def allows_discontinuities(container: Any) -> bool:
    """Returns whether timestamps may restart, as in MPEG transport and program streams."""
    return bool(container.format.flags & av.format.Flags.ts_discont.value)


def get_frame_rate(stream: Any) -> Any:
    return stream.guessed_rate or stream.average_rate or _DEFAULT_FRAME_RATE


def compute_offsets(packets: Iterable[Any], video_index: int) -> TimestampOffsets:
    """Returns offsets that place the segments of a concatenated file end to end, from time 0.

    All streams of a segment get the same offset, which keeps them synchronized. It is the smallest
    at which no stream overlaps its own previous segment.
    """
    timings = _collect_timings(packets)
    segment_starts = timings[video_index][:1] + [
        current
        for previous, current in itertools.pairwise(timings[video_index])
        if _is_discontinuous(previous, current)
    ]
    segments: dict[int, dict[int, list[_PacketTiming]]] = collections.defaultdict(dict)
    for stream_index, stream_timings in timings.items():
        for segment_index, timing in _assign_segments(stream_timings, segment_starts):
            segments[segment_index].setdefault(stream_index, []).append(timing)

    offsets: TimestampOffsets = collections.defaultdict(dict)
    end_times: dict[int, float] = {}
    for _, segment in sorted(segments.items()):
        offset = max(
            end_times.get(stream_index, 0) - min(timing.pts for timing in stream_timings)
            for stream_index, stream_timings in segment.items()
        )
        for stream_index, stream_timings in segment.items():
            offsets[stream_index][stream_timings[0].packet_index] = offset
            end_times[stream_index] = offset + max(t.pts + t.duration for t in stream_timings)
    return dict(offsets)


def apply_offsets(packets: Iterable[Any], offsets: TimestampOffsets) -> Iterator[Any]:
    """Shifts the timestamps of `packets` in place by the result of `compute_offsets`."""
    current_offsets: dict[int, int] = {}
    for packet_index, packet in _enumerate_by_stream(packets):
        stream = packet.stream
        if (seconds := offsets.get(stream.index, {}).get(packet_index)) is not None:
            current_offsets[stream.index] = round(seconds / float(stream.time_base))
        if offset := current_offsets.get(stream.index):
            packet.pts = None if packet.pts is None else packet.pts + offset
            packet.dts = None if packet.dts is None else packet.dts + offset
        yield packet


class FrameClock:
    """Assigns a strictly increasing `pts` and a nonzero `duration` to a stream's decoded frames."""

    def __init__(self, stream: Any) -> None:
        container_format, time_base = stream.container.format, float(stream.time_base)
        self._is_elementary = bool(container_format.flags & av.format.Flags.no_timestamps.value)
        self._has_only_dts = container_format.name in ("asf", "avi")
        self._default_duration = max(round(1 / float(get_frame_rate(stream)) / time_base), 1)
        self._min_step = math.ceil(_MIN_STEP_SECONDS / time_base)
        self._first_dts: int | None = None
        self._decoder_delay: int | None = None
        self._previous_pts: int | None = None
        self._next_pts = 0

    def record_packet(self, packet: Any) -> None:
        """Must be called with each packet before it is decoded."""
        if self._first_dts is None and packet.dts is not None:
            self._first_dts = self._next_pts = packet.dts

    def assign_timestamp(self, frame: Any) -> None:
        """Raises `CorruptVideoError` if `frame` is earlier than reordering can explain."""
        pts = self._get_stored_timestamp(frame)
        if pts is None:
            pts = self._next_pts
        if self._previous_pts is not None and pts <= self._previous_pts:
            if self._previous_pts - pts > _MAX_REORDER_FRAMES * self._default_duration:
                seconds = pts * float(frame.time_base)
                raise CorruptVideoError(f"its timestamps go back to {seconds:.2f} s mid-stream")
            pts = self._previous_pts + self._min_step
        frame.pts, frame.duration = pts, frame.duration or self._default_duration
        self._previous_pts, self._next_pts = pts, pts + frame.duration

    def _get_stored_timestamp(self, frame: Any) -> int | None:
        if self._is_elementary:
            return None
        if not self._has_only_dts:
            return frame.best_effort_timestamp
        # `frame.dts` is that of the packet at which the decoder released the frame. It is in
        # presentation order, and late by the reordering delay of B-frames.
        frame.duration = self._default_duration
        if frame.dts is None:
            return None
        if self._decoder_delay is None:
            self._decoder_delay = frame.dts - self._next_pts
        return frame.dts - self._decoder_delay


def _enumerate_by_stream(packets: Iterable[Any]) -> Iterator[tuple[int, Any]]:
    counters: dict[int, Iterator[int]] = collections.defaultdict(itertools.count)
    return ((next(counters[packet.stream.index]), packet) for packet in packets)


def _collect_timings(packets: Iterable[Any]) -> dict[int, list[_PacketTiming]]:
    timings: dict[int, list[_PacketTiming]] = collections.defaultdict(list)
    for packet_index, packet in _enumerate_by_stream(packets):
        if packet.dts is None:
            continue
        stream_timings, time_base = timings[packet.stream.index], float(packet.time_base)
        # Of the frames in one PES packet, only the first has a position.
        byte_offset = packet.pos or (stream_timings[-1].byte_offset if stream_timings else 0)
        ticks = packet.dts, packet.dts if packet.pts is None else packet.pts, packet.duration or 1
        stream_timings.append(
            _PacketTiming(packet_index, byte_offset, *(time_base * value for value in ticks))
        )
    return timings


def _is_discontinuous(previous: _PacketTiming, current: _PacketTiming) -> bool:
    return not 0 <= current.dts - previous.dts <= previous.duration + _MAX_GAP_SECONDS


def _assign_segments(
    timings: list[_PacketTiming], segment_starts: list[_PacketTiming]
) -> Iterator[tuple[int, _PacketTiming]]:
    """Yields each timing with the index of the video segment that it belongs to."""
    boundaries = [start.byte_offset for start in segment_starts[1:]]
    segment_index = 0
    for previous, current in itertools.pairwise(timings[:1] + timings):
        index_by_position = bisect.bisect_right(boundaries, current.byte_offset)
        if index_by_position > segment_index:
            segment_index = index_by_position
        elif (
            # A segment's first audio packets may be stored before its first video packet.
            segment_index < len(boundaries)
            and _is_discontinuous(previous, current)
            and abs(current.dts - segment_starts[segment_index + 1].dts) < _MAX_GAP_SECONDS
        ):
            segment_index += 1
        yield segment_index, current
