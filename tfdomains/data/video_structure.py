"""Detects truncation and corruption from the sizes that a video container declares.

FFmpeg's demuxers treat a premature end of file as the end of the stream and resynchronize after
invalid bytes, in both cases without an error that a caller can see.
"""

import collections
import functools
import mmap
import re
import struct
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

_EBML_SEGMENT, _EBML_CLUSTER = b"\x18\x53\x80\x67", b"\x1f\x43\xb6\x75"
_EBML_CRC32_HEADER = b"\xbf\x84"
_MAX_TRAILER_SIZE = 128  # An ID3v1 tag.
_ASF_DATA_GUID = bytes.fromhex("3626b2758e66cf11a6d900aa0062ce6c")
_PACK_START_CODE = b"\x00\x00\x01\xba"
_PROGRAM_STREAM_START_CODE = re.compile(rb"\x00\x00\x01[\xb9-\xff]")
_VIDEO_PES_START_CODE = re.compile(rb"\x00\x00\x01[\xe0-\xef]")
_PROGRAM_MAP_HEADER = b"\x00\x02"  # The pointer field and the table ID.
_PID_MASK = 0x1FFF
_TS_SYNC_BYTE, _TS_PACKET_SIZE = 0x47, 188
_TS_PACKET_STRIDES = (188, 192, 204)  # Plain, with a timestamp (M2TS), and with parity bytes.


class CorruptVideoError(Exception):
    """The file is truncated or damaged. The message gives the cause without the path."""


def check_structure(path: Path, demuxer_name: str) -> None:
    """Raises `CorruptVideoError` if `path` is inconsistent with its container's framing."""
    if check := _CHECKS.get(demuxer_name.partition(",")[0]):
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            check(data)


def _check_end_offset(data: mmap.mmap, end_offset: int) -> None:
    if end_offset > len(data):
        raise CorruptVideoError(
            f"it is truncated at byte {len(data)}, in data that extends to byte {end_offset}"
        )


def _make_header_error(offset: int) -> CorruptVideoError:
    return CorruptVideoError(f"it is damaged (invalid container header at byte {offset})")


def _check_records(
    get_size: Callable[[bytes], int], data: mmap.mmap, offset: int = 0, strict: bool = False
) -> None:
    """Walks consecutive records, until `get_size(header)` returns 0 for an unknown header or size.

    With `strict`, the records must extend to the end of the file.
    """
    start_offset = offset
    while size := get_size(data[offset : offset + 288]):  # Ogg has the longest header.
        offset += size
        _check_end_offset(data, offset)
    if strict and start_offset < offset < len(data) - _MAX_TRAILER_SIZE:
        raise _make_header_error(offset)


def _get_box_size(header: bytes) -> int:
    # Cameras append proprietary trailers, so an unknown type ends the walk.
    box_types = b"ftyp free mdat meta mfra moof moov sidx skip styp uuid wide".split()
    if header[4:8] not in box_types:
        return 0
    size = int.from_bytes(header[:4])
    return int.from_bytes(header[8:16]) if size == 1 else size


def _get_riff_size(header: bytes) -> int:
    size = int.from_bytes(header[4:8], "little")
    return 8 + size if header.startswith(b"RIFF") and size != 0xFFFFFFFF else 0


def _get_flv_tag_size(header: bytes) -> int:
    is_tag = header[:1] in (b"\x08", b"\x09", b"\x12")
    return 11 + int.from_bytes(header[1:4]) + 4 if is_tag else 0


def _get_klv_size(header: bytes) -> int:
    if not header.startswith(b"\x06\x0e\x2b\x34"):
        return 0
    length = int.from_bytes(header[16:17])  # BER: the length, or 0x80 plus its byte count.
    if length < 0x80:
        return 17 + length
    header_size = 17 + length - 0x80
    return header_size + int.from_bytes(header[17:header_size])


def _get_ogg_page_size(header: bytes) -> int:
    segment_count = int.from_bytes(header[26:27])
    size = 27 + segment_count + sum(header[27 : 27 + segment_count])
    return size if header.startswith(b"OggS") else 0


def _check_asf(data: mmap.mmap) -> None:
    offset = int.from_bytes(data[16:24], "little")
    if data[offset : offset + 16] == _ASF_DATA_GUID:
        _check_end_offset(data, offset + int.from_bytes(data[offset + 16 : offset + 24], "little"))


def _check_matroska(data: mmap.mmap) -> None:
    """Walks the EBML elements down to the blocks. Live recordings have parents of unknown size."""
    offset, segment_end = 0, len(data)
    while offset < segment_end:
        size_offset = offset + 9 - data[offset].bit_length()
        if size_offset - offset > 4:
            raise _make_header_error(offset)
        _check_end_offset(data, size_offset + 1)
        size_length = 9 - data[size_offset].bit_length()
        if size_length > 8:
            raise _make_header_error(offset)
        element_id, payload_offset = data[offset:size_offset], size_offset + size_length
        unknown_size = (1 << 7 * size_length) - 1
        size = int.from_bytes(data[size_offset:payload_offset]) & unknown_size
        end_offset = payload_offset + (0 if size == unknown_size else size)
        if end_offset > segment_end and segment_end < len(data):
            raise _make_header_error(offset)
        _check_end_offset(data, end_offset)
        if element_id == _EBML_SEGMENT and size not in (0, unknown_size):
            segment_end = end_offset
        if element_id == _EBML_CLUSTER:
            _check_cluster_crc(data[payload_offset:end_offset], offset)
        offset = payload_offset if element_id in (_EBML_SEGMENT, _EBML_CLUSTER) else end_offset


def _check_cluster_crc(payload: bytes, offset: int) -> None:
    has_crc = payload.startswith(_EBML_CRC32_HEADER)
    if has_crc and zlib.crc32(payload[6:]) != int.from_bytes(payload[2:6], "little"):
        raise CorruptVideoError(f"it is damaged (CRC mismatch in the cluster at byte {offset})")


def _check_y4m(data: mmap.mmap) -> None:
    """All frames have one size, which is the distance between the first two."""
    first_offset = data.find(b"\nFRAME\n") + 1
    if (frame_size := data.find(b"FRAME\n", first_offset + 1) - first_offset) > 0:
        _check_end_offset(data, len(data) + (first_offset - len(data)) % frame_size)


def _check_program_stream(data: mmap.mmap) -> None:
    """Walks the packs and PES packets of ISO/IEC 13818-1, between which zeros are padding."""
    offset = max(data.find(_PACK_START_CODE), 0)
    while match := _PROGRAM_STREAM_START_CODE.search(data, offset):
        if data[offset : match.start()].strip(b"\x00\xff"):
            raise _make_header_error(offset)
        offset = match.start()
        header = data[offset : offset + 14].ljust(14, b"\x00")
        if header[3] == 0xB9:  # Program end code.
            offset += 4
        elif header.startswith(_PACK_START_CODE):
            is_mpeg2 = header[4] >> 6 == 1
            offset += 14 + (header[13] & 7) if is_mpeg2 else 12
        else:
            offset += 6 + int.from_bytes(header[4:6])
        _check_end_offset(data, offset)
    if offset < len(data) and _PACK_START_CODE.startswith(data[offset : offset + 4]):
        _check_end_offset(data, offset + len(_PACK_START_CODE))


def _check_transport_stream(data: mmap.mmap) -> None:
    """Requires a sync byte in every packet, and a complete last packet."""
    layouts = (
        (start, stride)
        for start in (0, 4, *range(max(_TS_PACKET_STRIDES)))  # A capture may start mid-packet.
        for stride in _TS_PACKET_STRIDES
        if set(data[start : start + 16 * stride : stride]) == {_TS_SYNC_BYTE}
    )
    if not (layout := next(layouts, None)):
        raise _make_header_error(0)
    start, stride = layout
    is_invalid = np.frombuffer(data[start::stride], np.uint8) != _TS_SYNC_BYTE
    if is_invalid.any():
        raise _make_header_error(start + stride * int(is_invalid.argmax()))
    _check_end_offset(data, start + stride * (len(is_invalid) - 1) + _TS_PACKET_SIZE)
    _check_video_pids(data, start, stride)


def _check_video_pids(data: mmap.mmap, start: int, stride: int) -> None:
    """Rejects video that changes its PID or codec, because one decoder would skip that part."""
    offsets_by_pid: dict[int, list[int]] = collections.defaultdict(list)
    stream_types: dict[int, set[int]] = collections.defaultdict(set)
    is_unit_start = np.frombuffer(data[start + 1 :: stride], np.uint8) & 0x40
    for offset in (start + stride * np.flatnonzero(is_unit_start)).tolist():
        packet = data[offset : offset + _TS_PACKET_SIZE]
        has_adaptation_field = packet[3] & 0x20
        payload = packet[5 + packet[4] if has_adaptation_field else 4 :]
        if _VIDEO_PES_START_CODE.match(payload):
            offsets_by_pid[int.from_bytes(packet[1:3]) & _PID_MASK].append(offset)
        elif payload.startswith(_PROGRAM_MAP_HEADER):
            for pid, stream_type in _parse_program_map(payload[1:]):
                stream_types[pid].add(stream_type)
    first_pid_offsets = next(iter(offsets_by_pid.values()), [])
    for pid, offsets in offsets_by_pid.items():
        if offsets[0] > first_pid_offsets[-1] or len(stream_types[pid]) > 1:
            raise CorruptVideoError(
                "its video changes codec or PID mid-stream, as when recordings from different "
                "sources are concatenated"
            )


def _parse_program_map(section: bytes) -> Iterator[tuple[int, int]]:
    """Yields the PID and stream type of each entry, as far as `section` contains them."""
    crc_offset = 3 + (int.from_bytes(section[1:3]) & 0xFFF) - 4
    offset = 12 + (int.from_bytes(section[10:12]) & 0xFFF)
    while offset + 5 <= min(crc_offset, len(section)):
        stream_type, pid, descriptor_size = struct.unpack_from(">BHH", section, offset)
        yield pid & _PID_MASK, stream_type
        offset += 5 + (descriptor_size & 0xFFF)


_CHECKS: dict[str, Callable[[mmap.mmap], None]] = {
    "asf": _check_asf,
    "avi": functools.partial(_check_records, _get_riff_size),
    "flv": functools.partial(_check_records, _get_flv_tag_size, offset=13, strict=True),
    "matroska": _check_matroska,
    "mov": functools.partial(_check_records, _get_box_size),
    "mpeg": _check_program_stream,
    "mpegts": _check_transport_stream,
    "mxf": functools.partial(_check_records, _get_klv_size, strict=True),
    "ogg": functools.partial(_check_records, _get_ogg_page_size, strict=True),
    "yuv4mpegpipe": _check_y4m,
}
