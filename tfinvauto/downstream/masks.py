"""The task model's labels for a set of images, from a directory of segmentation masks."""

import collections
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from tfdomains.data.sources.image_source import ImageSource
from tfdomains.data.text_matching import get_match_key
from tfdomains.errors import InputError, get_first_sentence
from tfinvauto.downstream import labels

type MaskPaths = dict[int, Path]  # By image index.


def match_masks(directory: Path, source: ImageSource) -> MaskPaths:
    """Returns each image's PNG file: the one with its relative path, or else its unique stem."""
    by_relative_path, by_stem = {}, collections.defaultdict(list)
    for path in directory.rglob("*.png", case_sensitive=False):
        by_relative_path[path.relative_to(directory).with_suffix("")] = path
        by_stem[get_match_key(path.stem)].append(path)
    names = {i: Path(source.names[i]) for i in source.list_supported_indices().tolist()}
    stem_counts = collections.Counter(get_match_key(name.stem) for name in names.values())
    paths = {}
    for index, name in names.items():
        stem = get_match_key(name.stem)
        if name.with_suffix("") in by_relative_path:
            paths[index] = by_relative_path[name.with_suffix("")]
        elif len(by_stem[stem]) == stem_counts[stem] == 1:
            paths[index] = by_stem[stem][0]
    if missing := [source.names[index] for index in names if index not in paths]:
        raise InputError(
            f"{directory} has no mask for {labels.describe_images(missing, source)}. The mask of "
            f"{missing[0]} is {Path(missing[0]).with_suffix('.png')}."
        )
    return paths


def read_mask(path: Path, image_size: tuple[int, int]) -> np.ndarray:
    """Returns the class IDs of a mask that must have `image_size`, as height and width."""
    try:
        with Image.open(path, formats=["PNG"]) as image:
            mask = np.atleast_3d(np.asarray(ImageOps.exif_transpose(image), np.int32))
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        cause = get_first_sentence(str(error))
        raise InputError(f"Cannot read the mask {path} as a PNG file: {cause}.") from error
    if mask.shape[:2] != image_size:
        raise InputError(
            f"The mask {path} is {mask.shape[1]}x{mask.shape[0]}, but its image is "
            f"{image_size[1]}x{image_size[0]}."
        )
    if mask.shape[2] >= 3 and (mask[..., 1:3] != mask[..., :1]).any():
        raise InputError(f"The mask {path} has RGB colors: save class IDs as gray or palette PNG.")
    return mask[..., 0]
