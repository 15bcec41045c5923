"""Motion-compensated temporal smoothing, which reduces flicker. Requires the `video` extra."""

import functools
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

_FLOW_PIXEL_COUNT = 240 * 136
_MIN_FLOW_SIZE = 32  # The smallest height or width that fits the patches of DIS optical flow.
_SCENE_CUT_ERROR = 12  # A larger median warping error, in gray levels, indicates a scene cut.


class OpticalFlow:
    """Estimates the optical flow between consecutive frames, at a reduced resolution."""

    def __init__(self) -> None:
        self._estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
        self._estimator.setFinestScale(0)
        self._previous: np.ndarray | None = None

    def estimate(self, frame: np.ndarray) -> np.ndarray | None:
        """Returns the flow from RGB `frame` to the previous one, or None if it starts a scene."""
        scale = (_FLOW_PIXEL_COUNT / frame[..., 0].size) ** 0.5
        size = [max(round(scale * length), _MIN_FLOW_SIZE) for length in frame.shape[1::-1]]
        current = cv2.resize(
            cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY), size, interpolation=cv2.INTER_AREA
        )
        previous, self._previous = self._previous, current
        if previous is None:
            return None
        flow = self._estimator.calc(current, previous, None)  # type: ignore[call-overload]
        warped = _warp_image(previous, _compute_coordinates(flow, current), cv2.INTER_LINEAR)
        return None if np.median(cv2.absdiff(warped, current)) > _SCENE_CUT_ERROR else flow


class MotionCompensatedAverage:
    """An exponential moving average along the optical flow, reset where warping fails.

    Args:
        decay: The weight of the previous average at a pixel with no warping error.
        error_scale: The warping error, in gray levels, at which that weight falls by a factor of e.
    """

    def __init__(self, decay: float, error_scale: float) -> None:
        weights = decay * np.exp(-np.square(np.arange(256) / error_scale))
        self._weight_by_error = weights.astype("float32")
        self._state: tuple[np.ndarray, Sequence[np.ndarray]] | None = None

    def update(
        self, frame: np.ndarray, values: Sequence[np.ndarray], flow: np.ndarray | None
    ) -> Sequence[np.ndarray]:
        """Returns the averages of `values`: arrays of uint8 `frame`'s size with 1 or 3 channels."""
        if self._state and flow is not None:
            previous_frame, averages = self._state
            coordinates = _compute_coordinates(flow, frame)
            warped_frame = _warp_image(previous_frame, coordinates, cv2.INTER_LINEAR)
            error = functools.reduce(cv2.max, cv2.split(cv2.absdiff(warped_frame, frame)))
            weight = cv2.LUT(cv2.blur(error, (3, 3)), self._weight_by_error)
            # Repeated bilinear interpolation would blur the averages.
            warped = (_warp_image(average, coordinates, cv2.INTER_CUBIC) for average in averages)
            values = [
                cv2.blendLinear(average, value, weight, 1 - weight).reshape(value.shape)
                for average, value in zip(warped, values, strict=True)
            ]
        self._state = frame, values
        return values


def _compute_coordinates(flow: np.ndarray, frame: np.ndarray) -> np.ndarray:
    """Returns the (x, y) coordinates in the previous frame of each pixel of `frame`."""
    size = frame.shape[1::-1]
    scale = np.divide(size, flow.shape[1::-1], dtype="float32")
    return cv2.resize(flow * scale, size) + _build_grid(*size)


@functools.lru_cache(maxsize=4)
def _build_grid(width: int, height: int) -> np.ndarray:
    return np.dstack(np.meshgrid(range(width), range(height))).astype("float32")


def _warp_image(image: np.ndarray, coordinates: np.ndarray, interpolation: int) -> Any:
    return cv2.remap(image, coordinates, None, interpolation, None, cv2.BORDER_REPLICATE)
