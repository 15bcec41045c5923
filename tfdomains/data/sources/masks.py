"""Recognizes segmentation masks among the image files of a directory tree."""

import collections
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tfdomains.data import image_io, sampling

_MASK_WORDS = r"masks?|labels?|annotations?|segmentations?|gt|ground_?truths?|trimaps?"
_MASK_DIRECTORY = re.compile(
    rf"(.*[-_ ])?({_MASK_WORDS})([-_ ].*)?|Segmentation(Class|Object).*|gt(Fine|Coarse)|ann_dir",
    re.IGNORECASE,
)
_IMAGE_DIRECTORY = re.compile(r"(JPEG)?images?|imgs?|img_dir|leftImg8bit", re.IGNORECASE)
_MASK_STEM_ENDING = re.compile(rf"[-_.]({_MASK_WORDS}|seg)$", re.IGNORECASE)
_SAMPLE_COUNT = 3
# Most pixels of a mask have one of a few colors. The rest are soft edges or JPEG artifacts.
_MAX_MASK_COLORS = 24
_MIN_MASK_COVERAGE = 0.9


def find_masks(root: Path, paths: Sequence[Path]) -> dict[Path, list[Path]]:
    """Returns the masks among the image files `paths`, by the directory that holds them.

    A directory with a name like `masks` holds masks if it is beside one with a name like `images`.
    Otherwise it may be a class, so its files must pair with other images and look like masks.
    The same test applies to files with a name like `1_mask.png` beside `1.png`.
    """
    by_directory = collections.defaultdict(list)
    for path in paths:
        by_directory[path.parent].append(path)
    subtrees: dict[Path, list[Path]] = collections.defaultdict(list)
    for directory, files in by_directory.items():
        for relative in (name := directory.relative_to(root), *name.parents):
            subtrees[root / relative] += files

    masks: dict[Path, list[Path]] = {}
    candidates = [
        path for path in subtrees if path != root and _MASK_DIRECTORY.fullmatch(path.name)
    ]
    for directory in sorted(candidates):
        if masks.keys() & directory.parents:
            continue
        siblings = [path for path in subtrees if path.parent == directory.parent and path != root]
        others = [file for path in siblings if path not in candidates for file in subtrees[path]]
        if any(_IMAGE_DIRECTORY.fullmatch(path.name) for path in siblings) or _are_masks_of(
            subtrees[directory], [*others, *by_directory.get(directory.parent, ())]
        ):
            masks[directory] = subtrees[directory]
    for directory, files in by_directory.items():
        named = {path for path in files if _MASK_STEM_ENDING.search(path.stem)}
        is_excluded = masks.keys() & (directory, *directory.parents)
        if named and not is_excluded and _are_masks_of(sorted(named), sorted({*files} - named)):
            masks[directory] = sorted(named)
    return masks


def _are_masks_of(candidates: Sequence[Path], images: Sequence[Path]) -> bool:
    """Returns whether most `candidates` are named after `images`, and only they look like masks."""
    images_by_stem = {path.stem: path for path in images}
    pairs = [
        (path, images_by_stem[stem])
        for path in candidates
        if (stem := _MASK_STEM_ENDING.sub("", path.stem)) in images_by_stem
    ]
    if 2 * len(pairs) <= len(candidates):
        return False
    sample = [
        pairs[index] for index in sampling.sample_evenly(np.arange(len(pairs)), _SAMPLE_COUNT)
    ]
    return all(_is_mask_of(mask_path, image_path) for mask_path, image_path in sample)


def _is_mask_of(mask_path: Path, image_path: Path) -> bool:
    try:
        mask, image = (image_io.read_image(path).pixels for path in (mask_path, image_path))
    except image_io.UnreadableImageError:
        return False
    return (
        mask.shape[:2] == image.shape[:2] and _has_few_colors(mask) and not _has_few_colors(image)
    )


def _has_few_colors(pixels: np.ndarray) -> bool:
    step = max(1, min(pixels.shape[:2]) // 128)
    sample = pixels[::step, ::step].reshape(-1, pixels.shape[-1])
    counts = np.sort(np.unique(sample, axis=0, return_counts=True)[1])
    return bool(counts[-_MAX_MASK_COLORS:].sum() >= _MIN_MASK_COVERAGE * len(sample))
