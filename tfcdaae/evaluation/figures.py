"""The grids of the paper's Figs. 2 to 5."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tfcdaae.data import batch_parsing
from tfcdaae.model import CDAAE
from tfdomains.ops import grids, image_ops

_STYLE_COUNT = 10
_CONTENT_COUNT = 10


class Examples(NamedTuple):
    """A few uint8 images of one domain at the output size, with their codes."""

    images: np.ndarray
    content: np.ndarray
    style: np.ndarray


def plot_figures(model: CDAAE, batches: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Returns every figure, from a small batch of each domain."""
    examples = {
        d: Examples(make_thumbnails(model, x), *model.encode(x, d)) for d, x in batches.items()
    }
    pairs = [(source, target) for source in "ab" for target in "ab"]
    figures = {f"prior_to_{domain}": plot_prior_samples(model, domain) for domain in "ab"}
    figures |= {f"{s}_to_{t}": plot_style_samples(model, examples[s], t) for s, t in pairs}
    figures |= {
        f"{s}_in_styles_of_{t}": plot_style_transfer(model, examples[s], examples[t], t)
        for s, t in pairs
    }
    return figures | {"pairs": plot_translation_pairs(model, examples)}


def make_thumbnails(model: CDAAE, batch: Any) -> np.ndarray:
    floats = image_ops.to_float(batch_parsing.get_images(batch))
    return image_ops.to_uint8_array(image_ops.resize_images(floats, model.config.output_size))


def plot_prior_samples(model: CDAAE, domain: str) -> np.ndarray:
    """Returns Fig. 2 (a, d): a row for each class or content sample, a column for each style."""
    content = model.sample("content", _CONTENT_COUNT)
    if model.config.content_prior == "categorical":
        content = np.eye(model.config.num_classes)[: 3 * _CONTENT_COUNT]
    return grids.make_grid(
        _generate_table(model, content, model.sample(f"style_{domain}", _STYLE_COUNT), domain)
    )


def plot_style_samples(model: CDAAE, inputs: Examples, target: str) -> np.ndarray:
    """Returns Fig. 2 (b, c, e, f): each input, then its content in styles from the prior."""
    table = _generate_table(
        model, inputs.content, model.sample(f"style_{target}", _STYLE_COUNT), target
    )
    return grids.make_grid([[image, *row] for image, row in zip(inputs.images, table, strict=True)])


def plot_style_transfer(
    model: CDAAE, inputs: Examples, styles: Examples, target: str
) -> np.ndarray:
    """Returns Fig. 4: the left column's content in the top row's styles."""
    table = _generate_table(model, inputs.content, styles.style, target)
    top = [np.full_like(styles.images[0], 255), *styles.images]
    rows = [[image, *row] for image, row in zip(inputs.images, table, strict=True)]
    return grids.make_grid([top, *rows])


def plot_translation_pairs(model: CDAAE, examples: Mapping[str, Examples]) -> np.ndarray:
    """Returns Fig. 5: each input beside its translation, B to A above A to B."""
    rows = []
    for source, target in ("b", "a"), ("a", "b"):
        table = _generate_table(
            model, examples[source].content, model.sample(f"style_{target}", 1), target
        )
        pairs = zip(examples[source].images, table, strict=True)
        rows.append([tile for image, row in pairs for tile in (image, *row)])
    return grids.make_grid(rows)


def _generate_table(
    model: CDAAE, content: np.ndarray, styles: np.ndarray, domain: str
) -> list[list[np.ndarray]]:
    generated = model.generate(
        np.repeat(content, len(styles), 0), np.tile(styles, (len(content), 1)), domain
    )
    return [list(row) for row in np.split(image_ops.to_uint8_array(generated), len(content))]
