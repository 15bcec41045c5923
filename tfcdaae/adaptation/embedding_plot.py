"""Plots the t-SNE embedding of both domains' classifier features."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib import figure
from matplotlib.backends import backend_agg
from sklearn import manifold, metrics, preprocessing

from tfdomains.data import sampling

CAPTION = (
    "embedding: both domains as the classifier sees them, colored by class; B's crosses should lie "
    "on A's discs. Black is unknown."
)
_MAX_POINTS = 400  # Per domain.
_MAX_LEGEND_CLASSES = 100
_MARKERS: dict[str, Any] = {
    "a": {"marker": "o", "s": 45, "alpha": 0.25},
    "b": {"marker": "+", "s": 25},
}


def plot_embedding(
    points: Mapping[str, tuple[np.ndarray, np.ndarray]],
    names: Sequence[str],
    unknown_index: int = -1,
) -> np.ndarray:
    """Takes each domain's features and indices into `names`, and returns their t-SNE as RGB.

    Colors repeat after 20 classes, so the legend is each class's name on its points.
    """
    samples = {
        d: [sampling.sample_evenly(array, _MAX_POINTS) for array in arrays]
        for d, arrays in points.items()
    }
    features = preprocessing.normalize(np.concatenate([arrays[0] for arrays in samples.values()]))
    tsne = manifold.TSNE(
        perplexity=min(20, len(features) / 3), max_iter=400, init="random", random_state=0
    )
    coordinates = np.split(tsne.fit_transform(features), [len(samples["a"][0])])

    canvas = backend_agg.FigureCanvasAgg(figure.Figure((10, 7), dpi=100, layout="tight"))
    axes = canvas.figure.add_subplot(xticks=[], yticks=[])
    colormap = matplotlib.colormaps["tab20"]
    for (domain, (_, classes)), positions in zip(samples.items(), coordinates, strict=True):
        colors = colormap(2 * classes % 20 + classes // 10 % 2)  # The ten saturated colors first.
        colors[classes == unknown_index] = (0, 0, 0, 1)
        axes.scatter(
            positions[:, 0], positions[:, 1], c=colors, label=domain.upper(), **_MARKERS[domain]
        )
    all_positions = np.concatenate(coordinates)
    all_classes = np.concatenate([classes for _, classes in samples.values()])
    for label in np.argsort(-np.bincount(all_classes))[:_MAX_LEGEND_CLASSES]:
        if label != unknown_index and (members := all_positions[all_classes == label]).size:
            x, y = members[metrics.pairwise_distances(members).sum(axis=1).argmin()]
            text = names[label].encode(errors="replace").decode()[:30]
            axes.text(x, y, text, fontsize=8, ha="center", va="bottom", parse_math=False)
    axes.legend()
    with warnings.catch_warnings(action="ignore"):  # The font lacks the glyphs of some scripts.
        canvas.draw()
    return np.asarray(canvas.buffer_rgba())[..., :3]
