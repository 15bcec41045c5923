"""Encoders for test inputs that share no code with the decoders under test."""

import struct
import zlib

import numpy as np
import png
import pytest

_ASCII, _SHORT, _LONG, _UNDEFINED, _DOUBLE = 2, 3, 4, 7, 12
_LONG_TAGS = (254, 256, 257, 273, 278, 279)


def pack_rows(rows, bit_depth, byte_order):
    if bit_depth == 8 * rows.itemsize:
        return [row.astype(rows.dtype.newbyteorder(byte_order)).tobytes() for row in rows]
    bits = (rows[..., None].astype(int) >> np.arange(bit_depth)[::-1]) & 1
    return [np.packbits(row.ravel()).tobytes() for row in bits]


def compress_rows(rows, compression):
    if compression == 32773:  # PackBits, with literal runs only.
        runs = [row[start : start + 128] for row in rows for start in range(0, len(row), 128)]
        return b"".join(bytes([len(run) - 1]) + run for run in runs)
    return zlib.compress(b"".join(rows)) if compression == 8 else b"".join(rows)


def pack_tag_value(code, value, byte_order):
    if isinstance(value, bytes):
        return _UNDEFINED, len(value), value
    if isinstance(value, str):
        return _ASCII, len(value.encode()) + 1, value.encode() + b"\0"
    values = np.ravel(value).tolist()
    field_type, format_code = (_LONG, "I") if code in _LONG_TAGS else (_SHORT, "H")
    if isinstance(values[0], float):
        field_type, format_code = _DOUBLE, "d"
    return field_type, len(values), struct.pack(f"{byte_order}{len(values)}{format_code}", *values)


def encode_tiff(pages, byte_order="<"):
    """Follows TIFF 6.0. A page is `[height, width, bands]` samples, and tag values by code."""
    data = bytearray((b"II*\0" if byte_order == "<" else b"MM\0*") + bytes(4))
    link_offset = 4
    for samples, tag_overrides in pages:
        height, width, band_count = samples.shape
        tags = {256: width, 257: height, 259: 1, 262: 2 if band_count >= 3 else 1, 284: 1}
        tags |= {258: 8 * samples.itemsize, 277: band_count, 278: height, **tag_overrides}
        planes = np.moveaxis(samples, -1, 0) if tags[284] == 2 else [samples.reshape(height, -1)]
        tags[273], tags[279] = [], []
        for plane in planes:
            strip = compress_rows(pack_rows(plane, tags[258], byte_order), tags[259])
            tags[273].append(len(data))
            tags[279].append(len(strip))
            data += strip + bytes(len(strip) % 2)
        tags[258] = [tags[258]] * band_count
        tags[339] = ["uif".index(samples.dtype.kind) + 1] * band_count
        entries = b""
        for code in sorted(tags):
            field_type, count, value = pack_tag_value(code, tags[code], byte_order)
            if len(value) > 4:
                offset = len(data)
                data += value + bytes(len(value) % 2)
                value = struct.pack(f"{byte_order}I", offset)
            entries += struct.pack(f"{byte_order}HHI4s", code, field_type, count, value)
        struct.pack_into(f"{byte_order}I", data, link_offset, len(data))
        data += struct.pack(f"{byte_order}H", len(tags)) + entries + bytes(4)
        link_offset = len(data) - 4
    return bytes(data)


@pytest.fixture(scope="session")
def write_tiff():
    def write(path, samples, tags=None, further_pages=(), byte_order="<"):
        path.parent.mkdir(parents=True, exist_ok=True)
        pages = [(np.atleast_3d(samples), tags or {}), *further_pages]
        path.write_bytes(encode_tiff(pages, byte_order))
        return path

    return write


@pytest.fixture(scope="session")
def write_png():
    def write(path, samples, chunks=(), **parameters):
        """`chunks` are pairs of type and data. `parameters` are those of `png.Writer`."""
        height, width, channel_count = np.atleast_3d(samples).shape
        defaults = {
            "greyscale": channel_count < 3 and "palette" not in parameters,
            "alpha": channel_count in (2, 4),
            "bitdepth": 8 * samples.itemsize,
        }
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            writer = png.Writer(width, height, **defaults | parameters)
            writer.write(file, samples.reshape(height, -1).tolist())
        header, *other_chunks = png.Reader(bytes=path.read_bytes()).chunks()
        with path.open("wb") as file:
            png.write_chunks(file, [header, *chunks, *other_chunks])
        return path

    return write
