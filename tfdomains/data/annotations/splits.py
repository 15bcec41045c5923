"""Recognizes training, validation and test splits by the names of directories and files."""

import collections
import re
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Literal

type SplitKind = Literal["train", "held_out"] | None

_ENDING = r"([-_ ]?(\d+|[ab]|set|data|images?|imgs?|masks?|labels?|annotations?))?"
_TRAIN = re.compile(rf"(train|training|trainval){_ENDING}", re.IGNORECASE)
_HELD_OUT = re.compile(
    rf"(val|valid|validation|minival|eval|evaluation|dev|test|testing|test-dev|holdout){_ENDING}",
    re.IGNORECASE,
)


def get_split_kind(*names: str) -> SplitKind:
    """Returns the kind of split that the first such directory name denotes, as in `val2017`."""
    for name in names:
        if _HELD_OUT.fullmatch(name):
            return "held_out"
        if _TRAIN.fullmatch(name):
            return "train"
    return None


def get_file_split_kind(name: str) -> SplitKind:
    """The same for the last such word of a path, as in `annotations/instances_val2017.json`."""
    return get_split_kind(*reversed(re.split(r"[-_./ ]", name)))


def select_training_images(
    names: Mapping[Path, str], domain: str, may_be_classes: bool
) -> list[Path]:
    """Returns the images that no directory name assigns to another split.

    Beside a training directory and a held-out one, no other directory has training images.

    Args:
        names: The relative path of each image.
        domain: "a" or "b". For "a", `trainB` beside `trainA` counts as held out, and vice versa.
        may_be_classes: Whether a name like `valid` is a class unless one like `train` is beside it.
    """
    directories = {image: PurePosixPath(name).parent for image, name in names.items()}
    children = collections.defaultdict(set)
    for directory in set(directories.values()):
        for path in (directory, *directory.parents)[:-1]:
            children[path.parent].add(path)
    excluded = set()
    for siblings in children.values():
        training = {path for path in siblings if get_split_kind(path.name) == "train"}
        held_out = {path for path in siblings if get_split_kind(path.name) == "held_out"}
        domain_splits = {
            path for path in training if re.fullmatch(f"(?i)train_?{domain}", path.name)
        }
        if domain_splits or (training and held_out):
            excluded |= siblings - (domain_splits or training)
        elif not may_be_classes:
            excluded |= held_out
    included = {d for d in set(directories.values()) if excluded.isdisjoint((d, *d.parents))}
    return [image for image, directory in directories.items() if directory in included]
