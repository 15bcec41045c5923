"""Measures how far the encoder matrix E is from orthonormal, and DE from the identity."""

from typing import NamedTuple

import numpy as np
from sklearn import metrics

from tfdomains.data import sampling

COSINE_BINS = np.linspace(-1, 1, 102)
_MAX_PLOT_SIZE = 200  # Rows and columns of DE.


class OrthonormalityMetrics(NamedTuple):
    scalars: dict[str, float]
    cosine_histogram: np.ndarray  # Fraction of row pairs in each bin of `COSINE_BINS`.
    product: np.ndarray  # Evenly spaced rows of DE, at the same columns.


def compute_metrics(
    encoder_matrix: np.ndarray, decoder_matrix: np.ndarray
) -> OrthonormalityMetrics:
    cosines = metrics.pairwise.cosine_similarity(encoder_matrix)[
        np.triu_indices(len(encoder_matrix), 1)
    ].clip(-1, 1)
    norms, product = np.linalg.norm(encoder_matrix, axis=1), decoder_matrix @ encoder_matrix
    dimension, diagonal = len(product), product.diagonal().astype("float64")
    diagonal_error = np.square(diagonal - 1).sum()
    off_diagonal_error = np.square(product).sum(dtype="float64") - np.square(diagonal).sum()
    scalars = {
        "cosine_mean": cosines.mean(),
        "cosine_std": cosines.std(),
        "row_norm_mean": norms.mean(),
        "row_norm_std": norms.std(),
        "de_mse": (diagonal_error + off_diagonal_error) / dimension**2,
        "de_mse_floor": (dimension - len(encoder_matrix))
        / dimension**2,  # No matrix of DE's rank is closer to I.
        "diagonal_mse": diagonal_error / dimension,
        "off_diagonal_mse": off_diagonal_error / (dimension**2 - dimension),
        "off_diagonal_ratio": off_diagonal_error / (dimension - 1) / np.square(diagonal).sum(),
    }
    plotted_indices = sampling.sample_evenly(np.arange(dimension), _MAX_PLOT_SIZE)
    return OrthonormalityMetrics(
        {name: float(value) for name, value in scalars.items()},
        np.histogram(cosines, COSINE_BINS)[0] / len(cosines),
        product[np.ix_(plotted_indices, plotted_indices)],
    )
