"""Opens an image source from its command-line spec."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tfdomains import console, extras
from tfdomains.data.annotations import dataset, file_tree, yolo
from tfdomains.data.sources import (
    directory_listing,
    directory_source,
    file_list_source,
    image_source,
    label_table,
    npz_source,
)
from tfdomains.data.sources.concatenated_source import ConcatenatedSource
from tfdomains.errors import InputError

SPEC_FORMATS = (
    "a directory, a CSV of file and label, a video, FILE.npz:SPLIT or tfds:NAME[/CONFIG]:SPLIT"
)
VIDEO_SUFFIXES = frozenset(
    {".3g2", ".3gp", ".f4v", ".m4v", ".mov", ".mp4", ".qt"}  # ISO base media and QuickTime.
    | {".m2t", ".m2ts", ".mod", ".mpe", ".mpeg", ".mpg", ".mts", ".tod", ".ts", ".vob"}  # MPEG.
    | {".asf", ".avi", ".divx", ".dv", ".flv", ".mkv", ".mxf", ".ogv", ".webm", ".wmv", ".y4m"}
    | {".264", ".265", ".h264", ".h265", ".hevc", ".m1v", ".m2v", ".mjpeg", ".mjpg"}  # Raw streams.
)


def open_source(spec: str) -> image_source.ImageSource:
    if spec.startswith("tfds:"):
        # Both the split, as in train[:100], and the version may contain a colon.
        if not (match := re.fullmatch(r"tfds:([^:]+(?::[\d.*]+)?):(.+)", spec)):
            raise InputError(f"Name a split too, as in {spec.rstrip(':')}:train.")
        from tfdomains.data.sources import tfds_source  # Slow to import.

        return tfds_source.TfdsSource(match[1], match[2])

    npz_match = re.fullmatch(r"(.*\.npz)(?::(.*))?", spec, re.IGNORECASE)
    path = Path(npz_match[1] if npz_match else spec).expanduser()
    if not spec or not path.exists():
        raise InputError(
            f"{npz_match[1] if npz_match else spec or repr(spec)} does not exist. "
            f"Data is {SPEC_FORMATS}."
        )
    if is_video(spec):
        return extras.import_extra("tfdomains.data.sources.video_source", "video").VideoSource(path)
    if label_table.is_table(spec):
        return label_table.open_table(path)
    if _is_yolo_config(path):
        raise InputError(f"{spec} describes several splits: pass the image directory of one.")
    if not npz_match:
        return directory_source.DirectorySource(path)
    if not npz_match[2]:
        raise InputError(f"Name a split too, as in {path}:train.")
    return npz_source.NpzSource(path, npz_match[2])


def open_dataset(spec: str, domain: str) -> dataset.AnnotatedDataset:
    """Opens a data set's directory, or its YOLO YAML file, as the data of `domain`."""
    path = Path(spec).expanduser()
    if not (spec and path.exists()):
        raise InputError(f"{spec or repr(spec)} does not exist.")
    if not (path.is_dir() or _is_yolo_config(path)):
        raise InputError(f"{spec} is a file: pass the data set's directory, or its data.yaml.")
    path = path.resolve() if path.is_dir() else path.parent.resolve() / path.name
    config = yolo.find_config(path) if path.is_dir() else path
    listing = directory_listing.list_directory(yolo.find_root(config) if config else path)
    tree = file_tree.FileTree(
        listing.root,
        images=[file.path for file in listing.files if file.is_supported],
        masks=[mask for masks in listing.masks.values() for mask in masks],
        other_files=listing.sidecars + [f.path for f in listing.files if not f.is_supported],
    )
    return dataset.AnnotatedDataset(tree, config, domain)


def open_training_source(spec: str | Sequence[str], domain: str) -> image_source.ImageSource:
    """Returns the images of one or more specs, without any validation and test splits."""
    if not isinstance(spec, str):
        if len(set(map(make_absolute, spec))) < len(spec):
            raise InputError(f"`data_{domain}` names the same data twice: {', '.join(spec)}.")
        parts = [open_training_source(part, domain) for part in spec]
        labels = [label for part in parts for label in part.list_labels()]
        return ConcatenatedSource(parts, " and ".join(spec), labels)
    path = Path(spec).expanduser()
    if not (spec and (path.is_dir() or _is_yolo_config(path))):
        return open_source(spec)
    data = open_dataset(spec, domain)
    images, image_count = data.training_images, len(data.tree.images)
    if len(images) == image_count and data.tree.root == path.resolve():
        return open_source(spec)
    if not images:
        raise InputError(f"There are no training images in {spec}.")
    console.log_info(f"Using the {len(images)} training images of the {image_count} in {spec}.")
    return file_list_source.FileListSource.from_dataset(str(path), data, images)


def _is_yolo_config(path: Path) -> bool:
    return path.suffix.lower() in yolo.CONFIG_SUFFIXES and path.is_file()


def is_video(spec: str) -> bool:
    path = Path(spec).expanduser()
    return path.suffix.lower() in VIDEO_SUFFIXES and path.is_file()


def open_domains(
    a: str | Sequence[str] | None,
    b: str | None,
    dataroot: str | None,
    split: str,
    all_splits: bool = False,
) -> tuple[image_source.ImageSource, image_source.ImageSource]:
    """Opens the specs `a` and `b`. Each defaults to its directory for `split` in `dataroot`.

    For "train", a directory that has splits gives only its training images, unless `all_splits`.
    """
    if dataroot:
        a, b = (
            a or find_domain_directory(dataroot, split, "a"),
            b or find_domain_directory(dataroot, split, "b"),
        )
    if a is None or b is None:
        raise InputError("Give `data_a` and `data_b`, or `dataroot`.")
    if not isinstance(a, str) or (split == "train" and not all_splits):
        return open_training_source(a, "a"), open_training_source(b, "b")
    return open_source(a), open_source(b)


def open_with_labels(source: image_source.ImageSource, spec: str) -> image_source.ImageSource:
    """Returns `source` without its own labels, and with the labeled images of `spec`."""
    if label_table.is_table(spec):
        return label_table.apply_labels(Path(spec).expanduser(), source)
    labeled = open_source(spec)
    labels = [*[None] * len(source), *labeled.list_labels()]
    return ConcatenatedSource([source, labeled], source.spec, labels)


def make_absolute(spec: str | Sequence[str]) -> Any:
    """Returns the spec or specs that name the same data from any working directory."""
    if not isinstance(spec, str):
        return list(map(make_absolute, spec))
    return spec if spec.startswith("tfds:") else str(Path(spec).expanduser().absolute())


def find_domain_directory(dataroot: str, split: str, domain: str) -> str:
    """Returns a domain's directory in CycleGAN's layout: trainA or train_A, and so on."""
    root = Path(dataroot).expanduser()
    if not root.is_dir():
        raise InputError(f"`dataroot={dataroot}` is not a directory.")
    names = f"{split}{domain.upper()}", f"{split}_{domain.upper()}"
    for name in names:
        if (root / name).is_dir():
            return str(root / name)
    raise InputError(f"{dataroot} has no directory {names[0]} or {names[1]}.")
