"""Draws the outlines of annotations on thumbnails."""

from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from tfdomains.data.annotations import orientation
from tfdomains.data.annotations.base import Shape
from tfdomains.data.decoded_image import TRANSPOSE_METHODS

_LINE_WIDTH = 2


def draw_overlay(
    image: Path, shapes: Iterable[Shape], size: tuple[int, int], get_color: Callable[[str], str]
) -> Image.Image:
    """Returns an RGBA layer for the upright thumbnail of `image`, whose size is `size`.

    A shape refers to the upright image, unless its frame fits only the image as it is stored.
    """
    stored_size, tag = orientation.read_size(image), orientation.read_orientation(image)
    upright_size = orientation.get_upright_size(stored_size, tag)
    upright_layer, stored_layer = Image.new("RGBA", size), Image.new("RGBA", size[::-1])
    for label, region, frame in shapes:
        is_mask = region.dtype == bool
        frame = (region.shape[1], region.shape[0]) if is_mask else frame or upright_size
        layer = stored_layer if frame == stored_size != upright_size else upright_layer
        if is_mask:
            mask = np.asarray(Image.fromarray(region).resize(layer.size))
            outline = mask & ~ndimage.binary_erosion(mask, border_value=1)
            layer.paste(get_color(label), mask=Image.fromarray(outline))
        elif len(region):
            points = np.vstack([region, region[:1]]) / frame * layer.size
            ImageDraw.Draw(layer).line(points.ravel().tolist(), get_color(label), _LINE_WIDTH)
    if stored_size != upright_size:
        upright_layer.alpha_composite(stored_layer.transpose(TRANSPOSE_METHODS[tag]))
    return upright_layer
