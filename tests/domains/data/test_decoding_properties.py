"""Tests the reader against the PNG and TIFF specifications, over the layouts that they allow."""

import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tfdomains.data.sources import specs

seeded = settings(max_examples=300, derandomize=True, database=None, deadline=None)
shapes = st.tuples(st.integers(1, 11), st.integers(1, 11))
generators = st.integers(0, 2**32).map(np.random.default_rng)
orientations = st.integers(1, 8)

PNG_LAYOUTS = [
    *[("gray", depth) for depth in (1, 2, 4, 8, 16)],
    *[("palette", depth) for depth in (1, 2, 4, 8)],
    *[(kind, depth) for kind in ("gray_alpha", "rgb", "rgb_alpha") for depth in (8, 16)],
]
TIFF_SAMPLE_FORMATS = [
    *[("uint8", depth) for depth in (1, 2, 4, 8)],
    *[("uint16", 12), ("uint16", 16), ("uint32", 32)],
    *[(f"int{depth}", depth) for depth in (8, 16, 32)],
    *[(f"float{depth}", depth) for depth in (16, 32, 64)],
]
TIFF_PHOTOMETRICS = {"min_is_white": 0, "gray": 1, "rgb": 2, "palette": 3, "cmyk": 5}


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("properties")


def make_upright(array, orientation):
    """From the table in TIFF 6.0 of where row 0 and column 0 are displayed."""
    array = array.swapaxes(0, 1) if orientation > 4 else array
    array = array[::-1] if orientation in (3, 4, 7, 8) else array
    return array[:, ::-1] if orientation in (2, 3, 6, 7) else array


def read_only_image(path):
    source = specs.open_source(str(path))
    assert len(source) == 1
    return np.atleast_3d(np.asarray(source.read_image(0)))


@seeded
@given(st.sampled_from(PNG_LAYOUTS), st.booleans(), st.booleans(), shapes, orientations, generators)
def test_png_decodes_to_its_samples(
    directory, write_png, layout, has_trns, interlace, shape, orientation, rng
):
    kind, depth = layout
    channel_count = {"gray_alpha": 2, "rgb": 3, "rgb_alpha": 4}.get(kind, 1)
    dtype = np.uint16 if depth == 16 else np.uint8
    full_scale = np.iinfo(dtype).max
    samples = rng.integers(0, 2**depth, (*shape, channel_count), dtype)
    expected, parameters = samples * dtype(full_scale // (2**depth - 1)), {}
    if kind == "palette":
        palette = rng.integers(0, 256, (2**depth, 3 + has_trns), np.uint8)
        expected, parameters = palette[samples[..., 0]], {"palette": palette.tolist()}
    elif has_trns and kind in ("gray", "rgb"):
        parameters = {"transparent": tuple(samples[0, 0].tolist())}
        is_opaque = (samples != samples[0, 0]).any(axis=-1)
        expected = np.dstack([expected, is_opaque * dtype(full_scale)])
    exif = struct.pack(">4sIHHHIHHI", b"MM\0*", 8, 1, 274, 3, 1, orientation, 0, 0)
    path = directory / "image.png"
    write_png(path, samples, [(b"eXIf", exif)], bitdepth=depth, interlace=interlace, **parameters)

    np.testing.assert_array_equal(
        read_only_image(path), make_upright(expected, orientation), strict=True
    )


@st.composite
def tiff_layouts(draw):
    dtype, depth = draw(st.sampled_from(TIFF_SAMPLE_FORMATS))
    kinds, extras = ["gray", "rgb"], ["none"]
    if dtype in ("uint8", "uint16"):
        kinds += ["min_is_white", "palette"] + ["cmyk"] * (depth in (8, 16))
    kind = draw(st.sampled_from(kinds))
    if kind != "palette" and (dtype in ("uint8", "uint16") or dtype.startswith("float")):
        extras += ["alpha"] + ["associated"] * (kind in ("gray", "rgb") and depth >= 8)
    extra = draw(st.sampled_from(extras))
    return np.dtype(dtype), depth, kind, extra, kind == "rgb" and draw(st.booleans())


def make_samples(rng, shape, dtype, depth):
    if dtype.kind == "f":
        return rng.uniform(-100, 100, shape).astype(dtype)
    low = np.iinfo(dtype).min
    return rng.integers(low, low + 2**depth, shape, dtype)


@settings(seeded, max_examples=600)
@given(
    layout=tiff_layouts(),
    planar=st.sampled_from([1, 2]),
    compression=st.sampled_from([1, 8, 32773]),
    byte_order=st.sampled_from("<>"),
    overview_count=st.integers(0, 2),
    shape=shapes,
    orientation=orientations,
    rng=generators,
)
def test_tiff_decodes_to_its_samples(
    directory, write_tiff, layout, planar, compression, byte_order, overview_count, shape,
    orientation, rng,
):  # fmt: skip
    dtype, depth, kind, extra, has_infrared_band = layout
    max_value = 1 if dtype.kind == "f" else 2**depth - 1
    full_scale = 1 if dtype.kind == "f" else np.iinfo(dtype).max
    color = make_samples(rng, (*shape, {"rgb": 3, "cmyk": 4}.get(kind, 1)), dtype, depth)
    tags = {258: depth, 259: compression, 262: TIFF_PHOTOMETRICS[kind], 274: orientation}
    bands, extra_kinds, expected = [color], [], color.astype(float)
    if has_infrared_band:
        bands.append(make_samples(rng, shape, dtype, depth))
        extra_kinds.append(0)
    if extra != "none":
        alpha = rng.uniform(0.1, 1, (*shape, 1)) * max_value
        alpha = (alpha if dtype.kind == "f" else np.ceil(alpha)).astype(dtype)
        bands.append(alpha)
        extra_kinds.append(1 if extra == "associated" else 2)
    if extra == "associated":
        bands[0] = (color * (alpha.astype(float) / max_value)).astype(dtype)
        expected = bands[0] / (alpha.astype(float) / max_value)
    if kind == "palette":
        palette = rng.integers(1, 256, (2**depth, 3))
        tags[320], expected = palette.T * 257, palette[color[..., 0]]
    elif kind == "min_is_white":
        expected = max_value - expected
    elif kind == "cmyk":
        expected = (max_value - expected[..., :3]) * (1 - expected[..., 3:] / max_value)
    if depth < 8 and kind != "palette":
        expected = expected * 255 / max_value
    if extra != "none":
        expected = np.dstack([expected, alpha.astype(float) * full_scale / max_value])
    tags |= {284: planar} | ({338: extra_kinds} if extra_kinds else {})
    samples = np.dstack(bands)
    overviews = [(samples[::2, ::2], tags | {254: 1})] * overview_count
    path = write_tiff(directory / "image.tif", samples, tags, overviews, byte_order)

    # Integers are rounded to the nearest one, and floats to float32.
    tolerance = {"rtol": 2**-23, "atol": 0 if dtype.kind == "f" else 0.5}
    np.testing.assert_allclose(
        read_only_image(path), make_upright(expected, orientation), **tolerance
    )
