"""Writes a video with transformed frames and the input's timing, audio and metadata."""

import contextlib
import mmap
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import av
import numpy as np

from tfdomains.data import video_audio, video_frames, video_io, video_timestamps
from tfdomains.errors import InputError

MUXERS = {".m4v": "ipod", ".mkv": "matroska", ".mov": "mov", ".mp4": "mp4", ".webm": "webm"}
ENCODER_OPTIONS = {"crf": "20"}
_ENCODERS = {"webm": "libvpx-vp9"}  # By muxer name. The others get H.264.
# Tags that describe the input's encoding, and would be false in the output.
_ENCODING_TAG_PATTERN = re.compile(
    r"(encoder|vendor_id|major_brand|minor_version|compatible_brands"
    r"|duration|bps|number_of_\w+|_statistics_\w+)(-\w+)?",
    re.IGNORECASE,
)
# MP4 and QuickTime have dedicated boxes for these. Any other tag requires the `mdta` key format.
_MP4_TAGS = {"artist", "comment", "copyright", "creation_time", "date", "genre", "title"}


def transcode_video(
    reader: video_io.VideoReader,
    output_path: Path,
    transform: Callable[[np.ndarray], np.ndarray],
) -> int:
    """Writes `transform(frame)` for each upright uint8 RGB frame, and returns the frame count.

    The suffix of `output_path` selects the container, and must be a key of `MUXERS`.
    """
    muxer_name = MUXERS[output_path.suffix.lower()]
    converter = video_frames.FrameConverter(reader.decode_first_frame())
    try:
        with (
            reader.open_container() as source,
            _open_output(output_path, muxer_name, source) as output,
        ):
            input_stream = source.streams[reader.video_index]
            video_stream = _add_video_stream(input_stream, output, converter)
            audio_handlers: dict[int, Callable[[Any], None]] = {}
            for audio_stream in source.streams.audio:
                if writer := video_audio.add_audio_track(reader, audio_stream, output):
                    _copy_stream_metadata(audio_stream, writer.stream)
                    audio_handlers[audio_stream.index] = writer.write_packet

            frame_count = 0
            for frame in reader.decode_frames(audio_handlers):
                output_frame = converter.to_frame(transform(converter.to_array(frame)))
                output_frame.pts, output_frame.duration = frame.pts, frame.duration
                output_frame.time_base = input_stream.time_base
                output.mux(video_stream.encode(output_frame))
                frame_count += 1
            output.mux(video_stream.encode())
    except av.FFmpegError as error:
        if isinstance(error, OSError):
            raise
        raise InputError(
            f"Cannot encode {reader.path} as {muxer_name}: {error.strerror}."
        ) from error
    return frame_count


@contextlib.contextmanager
def _open_output(path: Path, muxer_name: str, source: Any) -> Iterator[Any]:
    """Yields an output container with the tags and chapters of the container `source`."""
    tags = _filter_tags(source.metadata)
    tag_names = set(map(str.lower, tags))
    needs_mdta = muxer_name in ("ipod", "mov", "mp4") and not tag_names <= _MP4_TAGS
    options = {"movflags": "use_metadata_tags"} if needs_mdta else {}
    # FFmpeg would interpret a relative path with a colon as a URL.
    with av.open(str(path.absolute()), "w", muxer_name, container_options=options) as output:
        output.metadata.update(tags)
        output.set_chapters(source.chapters())
        yield output
    if needs_mdta and "creation_time" in tags:
        _rename_duplicate_creation_time(path)


def _rename_duplicate_creation_time(path: Path) -> None:
    """Renames the `mdta` copy of the movie header's creation time, in place.

    FFmpeg always writes both, and reads them back as "TIME;TIME", which is not a valid time.
    """
    old_key, new_key = b"mdtacreation_time", b"mdtacreation_date"
    with path.open("rb+") as file, mmap.mmap(file.fileno(), 0) as data:
        if (offset := data.rfind(old_key)) >= 0:
            data[offset : offset + len(new_key)] = new_key


def _add_video_stream(
    input_stream: Any, output: Any, converter: video_frames.FrameConverter
) -> Any:
    stream = output.add_stream(
        _ENCODERS.get(output.format.name, "libx264"),
        video_timestamps.get_frame_rate(input_stream),
        ENCODER_OPTIONS,
    )
    encoder = stream.codec_context
    encoder.width, encoder.height = converter.width, converter.height
    encoder.pix_fmt, encoder.thread_type = converter.pixel_format, "AUTO"
    stream.time_base = encoder.time_base = input_stream.time_base
    if input_stream.sample_aspect_ratio:
        encoder.sample_aspect_ratio = input_stream.sample_aspect_ratio
    for name, value in converter.color_tags.items():
        setattr(encoder, name, value)
    if converter.display_matrix:
        stream.set_display_matrix(converter.display_matrix)
    _copy_stream_metadata(input_stream, stream)
    return stream


def _copy_stream_metadata(input_stream: Any, output_stream: Any) -> None:
    output_stream.metadata.update(_filter_tags(input_stream.metadata))
    output_stream.disposition = input_stream.disposition


def _filter_tags(tags: Mapping[str, str]) -> dict[str, str]:
    tags = {key: value for key, value in tags.items() if not _ENCODING_TAG_PATTERN.fullmatch(key)}
    if "creation_time" in tags:  # The demuxer joins the values of a duplicate key.
        tags["creation_time"] = tags["creation_time"].partition(";")[0]
    return tags
