"""Converts decoded frames to 8-bit RGB, with HDR and wide-gamut frames mapped to SDR BT.709.

PyAV's FFmpeg build has no zscale, which its tonemap filter needs for linear input, and swscale
either darkens the whole image or clips the highlights. The ITU-R formulas are therefore used here.
"""

import functools
from typing import Any

import cv2
import numpy as np
from av.video.reformatter import ColorPrimaries, ColorRange, ColorTrc, VideoReformatter

_BT709_TAGS = {
    "colorspace": 1,  # Matrix coefficients are numbered as in ITU-T H.273.
    "color_range": ColorRange.MPEG,
    "color_primaries": ColorPrimaries.BT709,
    "color_trc": ColorTrc.BT709,
}
_IDENTITY_MATRIX = 0
_HDR_TRANSFERS = (ColorTrc.ARIB_STD_B67, ColorTrc.SMPTE2084)
_D65 = (0.3127, 0.3290)
_P3_PRIMARIES = ((0.680, 0.320), (0.265, 0.690), (0.150, 0.060))
_CHROMATICITIES: dict[int, tuple[tuple[float, float], ...]] = {  # Red, green, blue and white.
    ColorPrimaries.BT709: ((0.640, 0.330), (0.300, 0.600), (0.150, 0.060), _D65),
    ColorPrimaries.BT2020: ((0.708, 0.292), (0.170, 0.797), (0.131, 0.046), _D65),
    ColorPrimaries.SMPTE431: (*_P3_PRIMARIES, (0.314, 0.351)),
    ColorPrimaries.SMPTE432: (*_P3_PRIMARIES, _D65),
}
_SDR_GAMMA = 2.4  # BT.1886.
_REFERENCE_WHITE_NITS = 203  # BT.2408.
_HLG_PEAK_NITS, _HLG_SYSTEM_GAMMA = 1000, 1.2  # BT.2100's reference display.
_KNEE = 0.75  # Our choice. Linear light up to this fraction of reference white is unchanged.


def get_output_tags(frame: Any) -> dict[str, int]:
    """Returns the color attributes of an encoder for RGB arrays converted from `frame`."""
    is_rgb = frame.format.is_rgb or frame.format.has_palette or frame.colorspace == _IDENTITY_MATRIX
    if is_rgb or _needs_color_mapping(frame):
        return dict(_BT709_TAGS)
    return {name: getattr(frame, name) for name in _BT709_TAGS}


def convert_to_rgb(
    reformatter: VideoReformatter, frame: Any, width: int, height: int
) -> np.ndarray:
    """Returns `frame` as uint8 `[height, width, 3]`. `reformatter` caches tables between calls."""
    needs_mapping = _needs_color_mapping(frame)
    pixels = reformatter.reformat(
        frame,
        width,
        height,
        "rgb48le" if needs_mapping else "rgb24",
        src_color_range=frame.color_range,
    ).to_ndarray()
    return (
        _map_to_bt709(pixels, frame.color_trc, frame.color_primaries) if needs_mapping else pixels
    )


def _needs_color_mapping(frame: Any) -> bool:
    is_wide_gamut = frame.color_primaries in _CHROMATICITIES.keys() - {ColorPrimaries.BT709}
    return is_wide_gamut or frame.color_trc in _HDR_TRANSFERS


def _map_to_bt709(signal: np.ndarray, transfer: int, primaries: int) -> np.ndarray:
    """Maps a uint16 RGB signal to uint8, through linear light in which reference white is 1."""
    to_xyz = _compute_rgb_to_xyz(
        primaries if primaries in _CHROMATICITIES else ColorPrimaries.BT2020
    )
    light = _build_linearization_table(transfer)[signal]
    if transfer == ColorTrc.ARIB_STD_B67:  # The OOTF of BT.2100, Table 5.
        gain = cv2.transform(light, to_xyz[1:2]) ** (_HLG_SYSTEM_GAMMA - 1)
        light *= (gain * (_HLG_PEAK_NITS / _REFERENCE_WHITE_NITS))[..., None]
    light = cv2.transform(light, np.linalg.solve(_compute_rgb_to_xyz(ColorPrimaries.BT709), to_xyz))
    if transfer in _HDR_TRANSFERS:
        # Reinhard's curve above the knee. One gain for all channels preserves the hue.
        peak = np.maximum(functools.reduce(np.maximum, np.moveaxis(light, -1, 0)), _KNEE)
        excess = peak - _KNEE
        light *= ((_KNEE + excess / (1 + excess / (1 - _KNEE))) / peak)[..., None]
    np.power(np.clip(light, 0, 1, out=light), 1 / _SDR_GAMMA, out=light)
    return cv2.convertScaleAbs(light, alpha=255)


@functools.cache
def _build_linearization_table(transfer: int) -> np.ndarray:
    """Returns linear light for each 16-bit code: scene light for HLG, else display light."""
    signal = np.linspace(0, 1, 2**16)
    if transfer == ColorTrc.ARIB_STD_B67:  # BT.2100, Table 5.
        highlights = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        light = np.where(signal <= 0.5, signal**2 / 3, highlights)
    elif transfer == ColorTrc.SMPTE2084:  # BT.2100, Table 4.
        root = signal ** (1 / 78.84375)
        ratio = np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)
        light = 10_000 / _REFERENCE_WHITE_NITS * ratio ** (1 / 0.1593017578125)
    else:
        light = signal**_SDR_GAMMA
    return light.astype(np.float32)


@functools.cache
def _compute_rgb_to_xyz(primaries: int) -> np.ndarray:
    """Returns the matrix of SMPTE RP 177, with XYZ scaled so that white maps to D65."""
    xyz = np.array([(x / y, 1, (1 - x - y) / y) for x, y in (*_CHROMATICITIES[primaries], _D65)])
    rgb, white, d65 = xyz[:3].T, xyz[3], xyz[4]
    return (d65 / white)[:, None] * rgb * np.linalg.solve(rgb, white)
