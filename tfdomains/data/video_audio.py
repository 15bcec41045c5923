"""Carries a video's audio tracks into an output container, by stream copy or by re-encoding."""

import contextlib
import itertools
import os
from collections.abc import Iterator
from typing import Any

import av
import av.filter

from tfdomains import console
from tfdomains.data import video_frames, video_io, video_timestamps
from tfdomains.errors import InputError

_ENCODERS = {"webm": "libopus"}  # By muxer name. The others get AAC.
_DEFAULT_SAMPLE_RATE = 48_000
_BIT_RATE_PER_CHANNEL = 96_000
# By channel count, the layouts that both encoders accept. More channels are downmixed to the last.
_LAYOUTS = ("mono", "stereo", "3.0", "quad", "5.0", "5.1", "6.1", "7.1")
_PROBE_PACKET_COUNT = 32


class AudioCopier:
    """Muxes the packets of `input_stream` into a new stream of `output`, unchanged."""

    def __init__(self, input_stream: Any, output: Any) -> None:
        self._output = output
        self.stream = output.add_stream_from_template(input_stream)

    def write_packet(self, packet: Any) -> None:
        if packet.size:
            packet.stream = self.stream
            self._output.mux(packet)


class AudioEncoder:
    """Re-encodes audio like `first_frame` into a new stream of `output`, with gaps as silence."""

    def __init__(self, first_frame: Any, output: Any, input_name: str) -> None:
        codec = av.Codec(_ENCODERS.get(output.format.name, "aac"), "w")
        is_supported_rate = first_frame.sample_rate in (codec.audio_rates or ())
        sample_rate = first_frame.sample_rate if is_supported_rate else _DEFAULT_SAMPLE_RATE
        channel_count = min(first_frame.layout.nb_channels, len(_LAYOUTS))
        self.stream = output.add_stream(codec.name, sample_rate, layout=_LAYOUTS[channel_count - 1])
        self.stream.codec_context.bit_rate = channel_count * min(
            _BIT_RATE_PER_CHANNEL, 2 * sample_rate
        )
        self._output, self._input_name = output, input_name
        self._graph: Any = None
        self._input_format: tuple[int, str, str] | None = None
        self._next_pts: int | None = None
        self._input_end_pts: int | None = None

    def write_packet(self, packet: Any) -> None:
        """Takes the packets in order. The last is empty, and flushes the encoder."""
        try:
            frames = packet.decode()
        except av.FFmpegError as error:
            if (
                self._input_end_pts is not None
            ):  # A capture may start in the middle of an audio frame.
                raise InputError(
                    f"Cannot read {self._input_name}: it is damaged: {error.strerror}."
                ) from error
            frames = []
        for frame in frames:
            frame.time_base = packet.stream.time_base
            if frame.pts is None:  # As for the frame that a WMA decoder returns when flushed.
                frame.pts = self._input_end_pts or 0
            duration = frame.samples / frame.sample_rate / float(frame.time_base)
            self._input_end_pts = frame.pts + round(duration)
            if (input_format := _get_frame_format(frame)) != self._input_format:
                self._encode_frame(None)
                self._graph, self._input_format = self._build_resampler(frame), input_format
            self._encode_frame(frame)
        if not packet.size:
            self._encode_frame(None)
            self._output.mux(self.stream.encode())

    def _build_resampler(self, frame: Any) -> Any:
        encoder, graph = self.stream.codec_context, av.filter.Graph()
        options = {
            "osr": str(encoder.sample_rate),
            "osf": encoder.format.name,
            "ochl": encoder.layout.name,
            "async": "1",  # Pads or trims the samples to match their timestamps,
            "min_hard_comp": "0.01",  # from this difference in seconds on.
        }
        if self._next_pts is not None:  # In input samples.
            options["first_pts"] = str(self._next_pts * frame.sample_rate // encoder.sample_rate)
        graph.link_nodes(
            graph.add_abuffer(frame, time_base=frame.time_base),
            graph.add("aresample", **options),
            graph.add("abuffersink"),
        ).configure()
        return graph

    def _encode_frame(self, frame: Any) -> None:
        """Resamples and encodes `frame`. None flushes the resampler."""
        if self._graph is None:
            return
        self._graph.push(frame)
        for resampled in video_frames.pull_frames(self._graph):
            self._next_pts = resampled.pts + resampled.samples
            self._output.mux(self.stream.encode(resampled))


def add_audio_track(
    reader: video_io.VideoReader, input_stream: Any, output: Any
) -> AudioCopier | AudioEncoder | None:
    """Returns a writer for `input_stream`, or None with a warning if it cannot be decoded."""
    decoder = input_stream.codec_context
    track_number = input_stream.container.streams.audio.index(input_stream) + 1
    details = [decoder.codec.canonical_name if decoder else input_stream.name or "unknown codec"]
    details += filter(None, [input_stream.language])
    name = f"audio track {track_number} ({', '.join(details)}) of {reader.path}"
    if decoder and _can_copy(reader, input_stream, output.format.name):
        return AudioCopier(input_stream, output)
    packets = itertools.islice(reader.read_packets([input_stream.index]), _PROBE_PACKET_COUNT)
    if decoder and (first_frame := next(_decode_valid_packets(packets), None)):
        encoder = AudioEncoder(first_frame, output, name)
        codec_name = encoder.stream.codec_context.codec.canonical_name
        console.log_info(
            f"Re-encoding {name} as {codec_name}: it cannot be copied into the output."
        )
        return encoder
    console.log_warning(f"Omitting {name}: it can be neither copied nor decoded.")
    return None


def _can_copy(reader: video_io.VideoReader, input_stream: Any, muxer_name: str) -> bool:
    """Muxes the whole track to the null device, since muxers reject some tracks only then."""
    if video_timestamps.allows_discontinuities(input_stream.container):
        # These may change the audio format mid-stream, and the output declares only one.
        frames = _decode_valid_packets(reader.read_packets([input_stream.index]))
        if len(set(map(_get_frame_format, frames))) != 1:
            return False
    try:
        with av.open(os.devnull, "w", muxer_name) as output:
            copier = AudioCopier(input_stream, output)
            for packet in reader.read_packets([input_stream.index]):
                copier.write_packet(packet)
    except av.FFmpegError, ValueError:
        return False
    return True


def _decode_valid_packets(packets: Iterator[Any]) -> Iterator[Any]:
    for packet in packets:
        with contextlib.suppress(av.FFmpegError):
            yield from packet.decode()


def _get_frame_format(frame: Any) -> tuple[int, str, str]:
    return frame.sample_rate, frame.layout.name, frame.format.name
