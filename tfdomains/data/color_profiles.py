"""Converts samples with an ICC profile, and CMYK samples, to sRGB."""

import functools

import numpy as np

from tfdomains.data.decoded_image import get_full_scale

# By channel count: the color space's name in imagecodecs, and its signature in a profile header.
_COLOR_SPACES = {1: ("gray", b"GRAY"), 3: ("rgb", b"RGB "), 4: ("cmyk", b"CMYK")}
_SIGNATURE_SLICE = slice(16, 20)
_NO_OPTIMIZE_FLAG = 0x0100  # Keeps Little CMS from approximating a transform by a coarse table.


def convert_to_srgb(samples: np.ndarray, profile: bytes | None) -> np.ndarray:
    """Converts `[height, width, channels]` of gray, RGB or CMYK samples to gray or sRGB.

    As in viewers, a profile is ignored if it is damaged or describes another color space.
    Floating-point samples are measurements without a full scale, so they keep their values.
    """
    channel_count = samples.shape[-1]
    if profile and samples.dtype.kind == "u" and _needs_transform(profile, channel_count):
        if channel_count == 1:
            return np.asarray(_build_gray_table(profile, samples.dtype)[samples])
        return _transform_samples(samples, profile)
    if channel_count == 4:
        full_scale = get_full_scale(samples.dtype)
        reflectance = full_scale - samples.astype(float)
        rgb = reflectance[..., :3] * reflectance[..., 3:] / full_scale
        return np.asarray(rgb if samples.dtype.kind == "f" else rgb.round(), samples.dtype)
    return samples


@functools.lru_cache(maxsize=32)
def _needs_transform(profile: bytes, channel_count: int) -> bool:
    """Returns whether `profile` is usable and differs from sRGB by more than one 8-bit level."""
    if profile[_SIGNATURE_SLICE] != _COLOR_SPACES[channel_count][1]:
        return False
    axes = [np.arange(0, 256, 17, dtype=np.uint8)] * channel_count
    probe = np.stack(np.meshgrid(*axes), axis=-1).reshape(16, -1, channel_count)
    try:
        result = _transform_samples(probe, profile)
    except RuntimeError:  # The base class of imagecodecs' errors.
        return False
    return channel_count == 4 or bool(np.abs(result.astype(int) - probe).max() > 1)


@functools.lru_cache(maxsize=32)
def _build_gray_table(profile: bytes, dtype: np.dtype) -> np.ndarray:
    ramp = np.arange(get_full_scale(dtype) + 1, dtype=dtype).reshape(16, -1, 1)
    return _transform_samples(ramp, profile)[..., 1].ravel()


def _transform_samples(samples: np.ndarray, profile: bytes) -> np.ndarray:
    import imagecodecs  # Slow to import. Pillow's color management has 8 bits only.

    channel_count = samples.shape[-1]
    is_8_bit_color = samples.dtype == np.uint8 and channel_count > 1
    return imagecodecs.cms_transform(
        np.ascontiguousarray(samples[..., 0] if channel_count == 1 else samples),
        profile,
        imagecodecs.cms_profile("srgb"),
        colorspace=_COLOR_SPACES[channel_count][0],
        outcolorspace="rgb",
        planar=False,
        flags=0 if is_8_bit_color else _NO_OPTIMIZE_FLAG,
    )
