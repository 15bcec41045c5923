"""The report of an augmented data set: originals beside translations, with their annotations."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from tfdomains import console
from tfdomains.data import image_io, sampling, value_ranges
from tfdomains.data.annotations import base, drawing
from tfdomains.data.annotations.dataset import AnnotatedDataset
from tfdomains.data.image_spec import ImageSpec
from tfdomains.report import templates

FILE_NAME = "report.html"
_ROW_COUNT = 12
_MAX_COPY_COUNT = 3
_THUMBNAIL_SIZE = 400
_COLORS = (
    "#ff3b30", "#34e759", "#ffd60a", "#32ade6", "#ff4fd8",
    "#ff9500", "#00f5d4", "#b388ff", "#c6ff00", "#ffb3a7",
)  # fmt: skip


def write_report(
    path: Path,
    dataset: AnnotatedDataset,
    copies: base.Copies,
    directory: Path,
    image_specs: Sequence[ImageSpec],
    settings: Mapping[str, Any],
) -> None:
    """Shows evenly spaced images of `directory`. `image_specs` are of the source and target."""
    tree, images, rows = dataset.tree, list(copies), []
    colors: dict[str, str] = {}

    def get_color(label: str) -> str:
        return colors.setdefault(label, _COLORS[len(colors) % len(_COLORS)])

    for index in sampling.sample_evenly(np.arange(len(images)), _ROW_COUNT):
        image = images[index]
        original = _read_thumbnail(image, image_specs[0])
        thumbnails = {tree.get_name(image): original}
        for name in map(tree.get_name, copies[image][:_MAX_COPY_COUNT]):
            thumbnails[name] = _read_thumbnail(directory / name, image_specs[1], original.size)
        try:
            overlay = drawing.draw_overlay(
                image, dataset.read_shapes(image), original.size, get_color
            )
        except (ValueError, TypeError, LookupError, OSError) as error:  # They are copied unparsed.
            console.log_warning(f"Cannot draw the annotations of {tree.get_name(image)}: {error}")
            overlay = Image.new("RGBA", original.size)
        rows.append({name: _encode_jpeg(item, overlay) for name, item in thumbnails.items()})
    counts = {
        "format": dataset.format_name,
        "training images": len(images),
        "translations": sum(map(len, copies.values())),
        "images copied without translation": len(tree.images) - len(images),
    }
    options = {key: value for key, value in settings.items() if value is not None}
    templates.write_template(
        path,
        "augmentation.html",
        name=tree.root.name,
        rows=rows,
        colors=colors,
        settings={"Data set": counts, "Options": options},
    )


def _read_thumbnail(
    path: Path, image_spec: ImageSpec, size: tuple[int, int] | None = None
) -> Image.Image:
    """Returns the upright image in 8-bit RGB, resized to `size` or else to the thumbnail size."""
    values = image_spec.to_array(image_io.read_image(path, _THUMBNAIL_SIZE))
    if image_spec.value_range.is_high_depth:
        values = value_ranges.EIGHT_BITS.quantize(values)
    image = Image.fromarray(np.broadcast_to(values, (*values.shape[:2], 3)))
    width, height = (max(1, extent * _THUMBNAIL_SIZE // max(image.size)) for extent in image.size)
    return image.resize(size or (width, height))


def _encode_jpeg(image: Image.Image, overlay: Image.Image) -> bytes:
    image.paste(overlay, mask=overlay)
    image.save(buffer := io.BytesIO(), "JPEG", quality=85, subsampling=0)
    return buffer.getvalue()
