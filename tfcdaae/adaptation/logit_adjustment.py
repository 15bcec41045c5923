"""Logit adjustment (Menon et al., arXiv 2007.07314): per-class logit offsets for training.

With the log of a class's frequency added, the encoder gains nothing by favoring common classes.
"""

from keras import ops

from tfdomains.types import Tensor

_UPDATE_RATE = 0.05  # Of the running mean.
# Lower bounds on a class's frequency, as multiples of the uniform frequency.
_LABEL_FLOOR = 0.02
_PSEUDO_LABEL_FLOOR_RANGE = (0.08, 0.5)
_STEEPNESS = 6


def update_frequencies(frequencies: Tensor, batch_frequencies: Tensor) -> Tensor:
    """Returns the running mean after a batch. A batch without labels has frequencies of zero."""
    updated = frequencies + _UPDATE_RATE * (
        batch_frequencies - ops.sum(batch_frequencies) * frequencies
    )
    return ops.where(ops.isfinite(updated), updated, ops.convert_to_tensor(frequencies))


def compute_label_adjustment(frequencies: Tensor) -> Tensor:
    return _compute_log_frequencies(frequencies, _LABEL_FLOOR)


def compute_pseudo_label_adjustment(frequencies: Tensor) -> Tensor:
    """Returns the log frequencies, with a floor that falls as one class becomes dominant.

    An empty class was either merged into another or is absent from the target. A merged class needs
    a large margin to recover its images, but with that margin an absent class absorbs one that is
    present. So the margin is large only while some class is oversized.
    """
    mean_frequency = ops.sum(ops.square(frequencies))  # The frequency of a random image's class.
    return _compute_log_frequencies(
        frequencies,
        ops.clip((mean_frequency / ops.max(frequencies)) ** _STEEPNESS, *_PSEUDO_LABEL_FLOOR_RANGE),
    )


def _compute_log_frequencies(frequencies: Tensor, floor: Tensor) -> Tensor:
    return ops.log(ops.maximum(frequencies, floor / frequencies.shape[0]))
