"""Detects the failure modes of a translator that its losses do not show."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from tfdomains.report.diagnostic import Diagnostic
from tfinvauto import metrics
from tfinvauto.evaluation import baselines

_MIN_STDDEV_RATIO = 0.1  # Of the real images' deviation.
_MIN_L1_CHANGE = 0.025  # L1, about three gray levels.
_MIN_DETAIL_CORRELATION = -0.5  # On detail only: a dark sky over lit streets is not a negative.
_MIN_EDGE_CORRELATION = 0.2
_MAX_DISTANCE_RATIO = 0.9  # A smaller gain is within the noise of a few images.


class Distance(NamedTuple):
    name: str
    compute: Callable[[np.ndarray, np.ndarray], float]  # From images to real images.


PATCH_DISTANCE = Distance("patch_distance", metrics.compute_patch_distance)


def diagnose_images(
    direction: str, inputs: np.ndarray, outputs: np.ndarray, real: np.ndarray
) -> Diagnostic:
    """Takes float images: translations of `inputs`, and any real ones of the target."""
    grays = (metrics.high_pass_filter(images).mean(axis=-1) for images in (inputs, outputs))
    # Differences between images, which equal inputs cannot have, and those within an image.
    axes = [(0,), (1, 2)] if np.ptp(inputs, axis=0).any() else [(1, 2)]
    if any(outputs.std(axis).mean() < _MIN_STDDEV_RATIO * real.std(axis).mean() for axis in axes):
        failure = "constant: it hardly depends on the input. Try another `seed`."
    elif metrics.compute_l1(baselines.apply_identity(inputs, real), outputs) < _MIN_L1_CHANGE:
        failure = "a copy of the input. Train for longer, or with a lower `cycle_weight`."
    elif metrics.compute_correlation(*grays) < _MIN_DETAIL_CORRELATION:
        failure = "a negative of the input. Unless the domains are so related, try another `seed`."
    else:
        return Diagnostic(
            f"{_format_direction(direction)}: the output is not a negative, a copy or constant."
        )
    return Diagnostic(f"{_format_direction(direction)}: the output is {failure}", True)


def diagnose_distance(
    direction: str, inputs: np.ndarray, outputs: np.ndarray, real: np.ndarray, distance: Distance
) -> Diagnostic:
    """Returns a failure unless `outputs` are clearly closer to `real` than `inputs` are."""
    before, after = (
        distance.compute(images, real)
        for images in (baselines.apply_identity(inputs, real), outputs)
    )
    is_closer = after < _MAX_DISTANCE_RATIO * before
    text = (
        f"{_format_direction(direction)}: the output is {'' if is_closer else 'no '}closer to the "
        f"target than the input is ({distance.name}: {after:.1f}, against {before:.1f})."
    )
    return Diagnostic(text + " Train for longer." * (not is_closer), not is_closer)


def diagnose_scores(direction: str, rows: Mapping[str, Mapping[str, float]]) -> Diagnostic:
    """Compares the row "model" with the other rows."""
    actual = rows["model"]
    metric = "inception_kid" if "inception_kid" in actual else "patch_distance"
    best = min((name for name in rows if name != "model"), key=lambda name: rows[name][metric])
    is_better, keeps_structure = (
        actual[metric] < rows[best][metric],
        actual["structure"] >= _MIN_EDGE_CORRELATION,
    )
    text = (
        f"{_format_direction(direction)}: the translations look "
        f"{'more' if is_better else 'no more'} real than "
        f"the best baseline's ({metric} {actual[metric]}, against {rows[best][metric]} "
        f"for {best})"
        f". They {'keep' if keeps_structure else 'lose'} the input's structure "
        f"({actual['structure']})."
    )
    return Diagnostic(text, not (is_better and keeps_structure))


def _format_direction(direction: str) -> str:
    return f"{direction[0].upper()} to {direction[-1].upper()}"
