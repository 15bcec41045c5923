"""The in-memory form of a decoded image: color, alpha and georeferencing."""

import dataclasses
from typing import Any, Self

import numpy as np
from PIL import Image

# A TIFF tag as tifffile writes it: code, data type, count and value.
type TiffTag = tuple[int, int, int, Any]

# Larger magnitudes are fill values, such as -3.4e38 in GIS rasters and 9.97e36 in netCDF.
_MAX_FLOAT_MAGNITUDE = 1e30
TRANSPOSE_METHODS = {  # By EXIF orientation.
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


@dataclasses.dataclass(frozen=True, eq=False)
class DecodedImage:
    """An upright sRGB or grayscale image. `np.asarray` gives Pillow's layout, with alpha last.

    Attributes:
        pixels: `[height, width, 1 or 3]` of uint8, uint16 or finite float32, not premultiplied.
        alpha: `[height, width]` in the dtype of `pixels`, from 0 to `get_full_scale(dtype)`.
        geo_tags: The GeoTIFF tags that locate the pixel grid.
        bit_depth: The bits per sample of uint16 `pixels`, if the file declares fewer than 16.
    """

    pixels: np.ndarray
    alpha: np.ndarray | None = None
    geo_tags: tuple[TiffTag, ...] = ()
    bit_depth: int | None = None

    @classmethod
    def from_array(cls, array: np.ndarray) -> Self:
        """Takes `[height, width]` or `[height, width, channels]`; of 2 or 4, the last is alpha."""
        array = np.atleast_3d(array)
        if array.shape[-1] in (2, 4):
            return cls(array[..., :-1], array[..., -1])
        return cls(array)

    @property
    def height(self) -> int:
        return int(self.pixels.shape[0])

    @property
    def width(self) -> int:
        return int(self.pixels.shape[1])

    @property
    def default_suffix(self) -> str:
        """The suffix of a format that stores this image without loss."""
        return ".tif" if self.geo_tags or self.pixels.dtype.kind == "f" else ".png"

    def with_pixels(self, pixels: np.ndarray) -> DecodedImage:
        """Returns `pixels`, of any supported dtype, with this image's alpha and georeferencing."""
        pixels = np.atleast_3d(pixels)
        if pixels.shape[:2] != self.pixels.shape[:2]:
            raise ValueError(
                f"pixels must have height {self.height} and width {self.width}, "
                f"got shape {pixels.shape}."
            )
        alpha = None if self.alpha is None else rescale_samples(self.alpha, pixels.dtype)
        return DecodedImage(pixels, alpha, self.geo_tags)

    def apply_orientation(self, orientation: int) -> DecodedImage:
        """Returns the image upright, given its EXIF orientation. Invalid values count as 1."""
        if orientation not in TRANSPOSE_METHODS:
            return self
        method = TRANSPOSE_METHODS[orientation]
        alpha = None if self.alpha is None else _transpose_samples(self.alpha, method)
        return dataclasses.replace(
            self, pixels=_transpose_samples(self.pixels, method), alpha=alpha
        )

    def get_visible_pixels(self) -> np.ndarray:
        """Returns `[count, channels]`: the pixels whose alpha is above 0."""
        if self.alpha is None:
            return self.pixels.reshape(-1, self.pixels.shape[-1])
        return np.asarray(self.pixels[self.alpha > 0])

    def composite_alpha(self, low: float, high: float) -> np.ndarray:
        """Returns `pixels` over a background of `high`, or of `low` for a light one-color drawing.

        The shape of such a drawing is only in its alpha, so it would vanish on white.
        """
        full_scale = get_full_scale(self.pixels.dtype)
        if self.alpha is None or self.alpha.min() == full_scale:
            return self.pixels
        visible = self.get_visible_pixels()
        is_one_color = visible.size and (visible == visible[0]).all()
        background = low if is_one_color and visible[0].mean() >= (low + high) / 2 else high
        result = self.pixels.copy()
        result[self.alpha == 0] = background
        is_translucent = (self.alpha > 0) & (self.alpha < full_scale)
        opacity = self.alpha[is_translucent, None] / full_scale
        blended = background + opacity * (result[is_translucent].astype(float) - background)
        result[is_translucent] = blended if result.dtype.kind == "f" else blended.round()
        return result

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        array = self.pixels if self.alpha is None else np.dstack([self.pixels, self.alpha])
        return np.array(array[..., 0] if array.shape[-1] == 1 else array, dtype, copy=copy)


type AnyImage = DecodedImage | Image.Image


def to_decoded_image(image: AnyImage) -> DecodedImage:
    """Converts a Pillow image's pixels. Its orientation and color profile are not applied."""
    if isinstance(image, DecodedImage):
        return image
    if image.mode in ("F", "I") or image.mode.startswith("I;16"):
        samples = np.atleast_3d(np.asarray(image))
        return from_samples(samples, nodata=image.info.get("transparency"))
    mode = ("L" if image.mode in ("1", "L", "LA") else "RGB") + "A" * image.has_transparency_data
    return DecodedImage.from_array(np.asarray(image if image.mode == mode else image.convert(mode)))


def from_samples(
    samples: np.ndarray, alpha: np.ndarray | None = None, nodata: float | None = None
) -> DecodedImage:
    """Converts `[height, width, channels]` samples of any real dtype without scaling them.

    Integers other than uint8 become uint16 if their values fit, and all else becomes float32.
    A pixel is transparent if it has a non-finite sample, or if all its samples equal `nodata`.
    """
    is_missing = np.zeros(samples.shape[:2], bool)
    if nodata is not None:
        with np.errstate(over="ignore"):
            is_missing |= (samples == nodata).all(axis=-1)
    if samples.dtype.kind == "f":
        is_missing |= ~(np.abs(samples) < np.float32(_MAX_FLOAT_MAGNITUDE)).all(axis=-1)
    if is_missing.any():
        samples = np.where(is_missing[..., None], 0, samples)
        alpha = np.where(is_missing, 0, np.uint8(255) if alpha is None else alpha)
    if samples.dtype != np.uint8:
        fits = samples.dtype.kind in "iu" and samples.min() >= 0 and samples.max() < 2**16
        samples = samples.astype(np.uint16 if fits else np.float32, copy=False)
    return DecodedImage(samples, None if alpha is None else rescale_samples(alpha, samples.dtype))


def get_full_scale(dtype: np.dtype) -> int:
    """Returns the value of white, and of opaque alpha, in `dtype`."""
    return 1 if dtype.kind == "f" else int(np.iinfo(dtype).max)


def rescale_samples(samples: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Converts to `dtype` so that full scale stays full scale."""
    if samples.dtype == dtype:
        return samples
    if (samples.dtype, dtype) == (np.uint16, np.uint8):
        return (samples >> 8).astype(dtype)
    scaled = (samples.astype(float) / get_full_scale(samples.dtype)).clip(0, 1)
    return (scaled if dtype.kind == "f" else (scaled * get_full_scale(dtype)).round()).astype(dtype)


def _transpose_samples(samples: np.ndarray, method: Image.Transpose) -> np.ndarray:
    if samples.ndim == 3 and (samples.shape[-1], samples.dtype) != (3, np.uint8):
        planes = np.moveaxis(samples, -1, 0)
        return np.dstack([_transpose_samples(plane, method) for plane in planes])
    return np.asarray(Image.fromarray(samples).transpose(method))
