"""Decodes TIFF files of any sample format with tifffile. This module is slow to import."""

import dataclasses
import io
import logging
import struct
from typing import Any, BinaryIO

import numpy as np
import tifffile
from PIL import Image
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from tfdomains.data import color_profiles, decoded_image
from tfdomains.data.decoded_image import DecodedImage, TiffTag

# ModelPixelScale, ModelTiepoint, ModelTransformation, the three GeoKey tags, and RPCCoefficient.
_GEO_TAG_CODES = (33550, 33922, 34264, 34735, 34736, 34737, 50844)
_COLOR_BAND_COUNTS = {
    PHOTOMETRIC.MINISWHITE: 1,
    PHOTOMETRIC.MINISBLACK: 1,
    PHOTOMETRIC.PALETTE: 1,
    PHOTOMETRIC.RGB: 3,
    PHOTOMETRIC.YCBCR: 3,
    PHOTOMETRIC.CIELAB: 3,
    PHOTOMETRIC.SEPARATED: 4,
}
# Their further pages are pyramid levels and photographs of the slide, without a flag that says so.
_WHOLE_SLIDE_FLAGS = frozenset({"bif", "ndpi", "philips", "svs"})

# tifffile logs every irregular tag. Damage that affects pixels raises an error instead.
logging.getLogger("tifffile").addHandler(logging.NullHandler())
logging.getLogger("tifffile").propagate = False


class TiffDecoder:
    """An open TIFF file, with the interface of `PillowDecoder`."""

    is_animation = False

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        # With these flags, tifffile would load pages without their tags.
        self._tiff: Any = tifffile.TiffFile(file, is_lsm=False, is_scanimage=False)
        if not self._tiff.pages:
            raise ValueError("the TIFF file is truncated or has no pages")
        self._page: Any = self._tiff.pages.first
        self._index = 0

    @property
    def is_georeferenced(self) -> bool:
        return any(code in self._page.tags for code in _GEO_TAG_CODES)

    def list_frames(self) -> list[int]:
        """Returns the indices of the pages, without thumbnails, pyramid levels and masks."""
        if frame_count := self._count_contiguous_frames():
            return list(range(frame_count))
        if self._tiff.pages.first.flags & _WHOLE_SLIDE_FLAGS:
            return [0]
        indices, previous_frame = [], None
        for index, page in enumerate(self._tiff.pages):
            if not (page.is_reduced or page.is_mask or _is_pyramid_level(page, previous_frame)):
                indices.append(index)
                previous_frame = page
        if self._is_truncated():
            indices.append(len(self._tiff.pages))  # `select_frame` reports it.
        return indices or [0]

    def select_frame(self, index: int) -> tuple[int, int]:
        self._index = index
        if index and not self._count_contiguous_frames():
            try:
                self._page = self._tiff.pages[index]
            except IndexError:
                raise ValueError(f"the TIFF file is truncated before page {index + 1}") from None
        self._find_bands()
        return self._page.imagewidth, self._page.imagelength

    def decode(self, min_size: int | None) -> DecodedImage:
        page = self._page
        color_count, alpha_index = self._find_bands()
        samples = self._read_samples()
        color = samples[..., :color_count]
        alpha = (
            self._read_mask()
            if alpha_index is None
            else self._expand_depth(samples[..., alpha_index])
        )
        if alpha is not None and EXTRASAMPLE.ASSOCALPHA in page.extrasamples:
            color = _unpremultiply(color, alpha, self._get_max_value(color))
        nodata = _parse_nodata(page)
        if page.photometric == PHOTOMETRIC.PALETTE:
            if nodata is not None and alpha is None:
                alpha = np.where(color[..., 0] == nodata, 0, np.uint8(255))
            color, nodata = _apply_palette(color[..., 0], page.colormap), None
        elif page.photometric == PHOTOMETRIC.MINISWHITE:
            color = self._get_max_value(color) - color
            nodata = None if nodata is None else self._get_max_value(color) - nodata
        if page.bitspersample < 8 and page.photometric != PHOTOMETRIC.PALETTE:
            color = self._expand_depth(color)

        image = self._convert_to_srgb(decoded_image.from_samples(color, alpha, nodata))
        if self.is_georeferenced:  # GIS software ignores the orientation, so the grid must stay.
            return dataclasses.replace(image, geo_tags=self._read_geo_tags())
        return image.apply_orientation(page.tags.valueof("Orientation", 1))

    def _find_bands(self) -> tuple[int, int | None]:
        """Returns the number of color bands and the index of the alpha band, if any."""
        page = self._page
        if page.photometric in (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW) or page.is_dng:
            raise ValueError("camera RAW is not supported; convert it to an RGB TIFF")
        if page.photometric not in _COLOR_BAND_COUNTS:
            name = getattr(page.photometric, "name", page.photometric)
            raise ValueError(f"the TIFF photometric interpretation {name} is not supported")
        if page.dtype is None or page.dtype.kind == "c":
            raise ValueError(f"its {page.bitspersample}-bit sample format is complex or unknown")
        if page.imagedepth > 1:
            raise ValueError(f"it is a volume of depth {page.imagedepth}; save one page per slice")
        color_count, band_count = _COLOR_BAND_COUNTS[page.photometric], page.samplesperpixel
        if band_count < color_count:
            raise ValueError(f"it has {band_count} bands, and its color space needs {color_count}")
        extra_samples = page.extrasamples
        if not extra_samples and band_count == color_count + 1:
            extra_samples = (EXTRASAMPLE.UNASSALPHA,)
        alpha_indices = [
            index
            for index, extra_sample in enumerate(extra_samples, band_count - len(extra_samples))
            if extra_sample != EXTRASAMPLE.UNSPECIFIED
        ]
        if page.photometric == PHOTOMETRIC.MINISBLACK:
            # GDAL stores all bands like this unless they are 8-bit RGB.
            color_count = band_count - len(alpha_indices)
            if color_count not in (1, 3):
                raise ValueError(
                    f"it has {color_count} bands and does not declare which are RGB; save 1 or 3 "
                    "of them, for example with gdal_translate -b"
                )
        return color_count, next(iter(alpha_indices), None)

    def _read_samples(self) -> np.ndarray:
        """Returns `[height, width, bands]` in native byte order, with YCbCr and Lab as RGB."""
        page = self._page
        is_jpeg = page.compression in (6, 7, 33007, 34892)  # tifffile converts their YCbCr.
        if page.photometric == PHOTOMETRIC.CIELAB or (
            page.photometric == PHOTOMETRIC.YCBCR and not is_jpeg
        ):
            return self._read_with_pillow()
        if self._index and self._count_contiguous_frames():
            self._tiff.filehandle.seek(page.dataoffsets[0] + self._index * page.nbytes)
            dtype = self._tiff.byteorder + page.dtype.char
            samples = self._tiff.filehandle.read_array(dtype, page.size)
        else:
            if max(np.add(page.dataoffsets, page.databytecounts)) > self._tiff.filehandle.size:
                raise ValueError("the TIFF file is truncated")
            samples = page.asarray(maxworkers=1)
        planes = samples.reshape(page.shaped)[:, 0]  # [planar bands, height, width, other bands]
        samples = np.moveaxis(planes, 0, -1).reshape(*planes.shape[1:3], -1)
        return np.asarray(samples.astype(np.uint8) if samples.dtype == bool else samples)

    def _read_with_pillow(self) -> np.ndarray:
        self._file.seek(0)
        try:
            image: Any = Image.open(io.BytesIO(self._file.read()), formats=["TIFF"])
        except Image.UnidentifiedImageError:
            name = self._page.photometric.name
            raise ValueError(f"{name} is supported only with 3 bands of 8 bits") from None
        image.seek(self._index)
        # Undoes Pillow's orientation. All but 6 and 8 are their own inverse.
        upright = DecodedImage(np.asarray(image.convert("RGB")))
        orientation = self._page.tags.valueof("Orientation", 1)
        return upright.apply_orientation({6: 8, 8: 6}.get(orientation, orientation)).pixels

    def _read_mask(self) -> np.ndarray | None:
        """Returns the transparency mask that GDAL stores in the next page, as alpha."""
        try:
            mask = self._tiff.pages[self._index + 1]
        except IndexError, tifffile.TiffFileError:
            return None
        if not mask.is_mask or mask.shape != (self._page.imagelength, self._page.imagewidth):
            return None
        return np.where(mask.asarray(), np.uint8(255), 0)

    def _read_geo_tags(self) -> tuple[TiffTag, ...]:
        tags = []
        for tag in filter(None, map(self._page.tags.get, _GEO_TAG_CODES)):
            value = tag.value
            if tag.dtype == tifffile.DATATYPE.ASCII:
                # tifffile strips spaces, which would shift the text that GeoKeys point into.
                self._tiff.filehandle.seek(tag.valueoffset)
                value = self._tiff.filehandle.read(tag.count)
            tags.append((tag.code, tag.dtype, tag.count, value))
        return tuple(tags)

    def _convert_to_srgb(self, image: DecodedImage) -> DecodedImage:
        page, pixels = self._page, image.pixels
        is_packed = 8 < page.bitspersample < 16 and page.photometric != PHOTOMETRIC.PALETTE
        if is_packed and page.iccprofile is None and pixels.shape[-1] != 4:
            return dataclasses.replace(image, bit_depth=page.bitspersample)
        pixels = self._expand_depth(pixels) if is_packed else pixels
        pixels = color_profiles.convert_to_srgb(pixels, page.iccprofile)
        return dataclasses.replace(image, pixels=pixels)

    def _expand_depth(self, samples: np.ndarray) -> np.ndarray:
        """Scales samples of fewer bits than their dtype has to the full scale of that dtype."""
        if samples.dtype.kind != "u" or self._page.bitspersample == 8 * samples.itemsize:
            return samples
        scale = decoded_image.get_full_scale(samples.dtype) / self._get_max_value(samples)
        return np.asarray((samples * scale).round(), samples.dtype)

    def _get_max_value(self, samples: np.ndarray) -> int:
        """Returns the value that MinIsWhite subtracts from, which is also that of opaque alpha."""
        return {"f": 1, "i": -1}.get(samples.dtype.kind, 2**self._page.bitspersample - 1)

    def _count_contiguous_frames(self) -> int:
        """Returns the length of an ImageJ stack that has one page for all its frames, else 0."""
        if not self._tiff.is_imagej or self._tiff.pages.is_multipage:
            return 0
        page = self._tiff.pages.first
        declared_count = int(self._tiff.imagej_metadata.get("images", 0)) if page.is_final else 0
        # A truncated file gets one frame past its end, which fails to decode.
        stored_count = (self._tiff.filehandle.size - page.dataoffsets[0]) // page.nbytes
        return int(min(declared_count, stored_count + 1))

    def _is_truncated(self) -> bool:
        """Returns whether the last readable page points to another one."""
        layout, handle = self._tiff.tiff, self._tiff.filehandle
        handle.seek(self._tiff.pages.next_page_offset)
        data = handle.read(layout.offsetsize)
        if len(data) < layout.offsetsize:
            return False
        return bool(struct.unpack(layout.offsetformat, data)[0])


def _is_pyramid_level(page: Any, frame: Any) -> bool:
    """Returns whether `page` is a tiled, evenly downscaled copy of the tiled page `frame`."""
    if frame is None or not (page.is_tiled and frame.is_tiled):
        return False
    factor = round(frame.imagewidth / page.imagewidth)
    return factor > 1 and abs(frame.imagelength / factor - page.imagelength) <= 1


def _parse_nodata(page: Any) -> float | None:
    try:
        return float(page.tags.valueof("GDAL_NODATA"))
    except TypeError, ValueError:
        return None


def _apply_palette(indices: np.ndarray, colormap: np.ndarray | None) -> np.ndarray:
    if colormap is None:
        raise ValueError("it is a palette TIFF without a color map")
    # The specification has 16-bit entries, but some writers store 8-bit values in them.
    colors = colormap >> 8 if colormap.max() > 255 else colormap
    return np.asarray(colors.T.astype(np.uint8)[indices])


def _unpremultiply(color: np.ndarray, alpha: np.ndarray, max_value: int) -> np.ndarray:
    opacity = alpha[..., None].astype(float) / decoded_image.get_full_scale(alpha.dtype)
    straight = color / np.where(opacity > 0, opacity, 1)
    if color.dtype.kind == "u":
        straight = straight.round().clip(0, max_value)
    return np.asarray(straight, color.dtype if color.dtype.kind == "u" else np.float32)
