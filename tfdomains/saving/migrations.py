"""All knowledge of format 1: its weight files, checkpoints and data fingerprints.

Format 1 weight files are in Keras's own layout: one HDF5 group for each layer, under the Python
attribute that first reached it. Each group also records the layer's `name`, which is still valid.
"""

import hashlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import h5py
import keras
import numpy as np

from tfdomains import keras_internals
from tfdomains.data.sources.concatenated_source import ConcatenatedSource
from tfdomains.data.sources.directory_source import DirectorySource
from tfdomains.data.sources.image_source import ImageSource
from tfdomains.errors import InputError
from tfdomains.models.adversarial_model import AdversarialModel
from tfdomains.saving import variables

# Optimizer groups that format 1 lacks. They resume from a new optimizer's state.
_NEW_GROUPS = ("pseudo_label_loss",)
# Without an EMA, the property `InvAuto.core` reached the core before its parent did.
_MOVED_LAYERS = {"core": "translator/core"}
_IMAGE_SUFFIXES = {
    ".bmp",
    ".gif",
    ".jpeg",
    ".jpg",
    ".png",
    ".ppm",
    ".pgm",
    ".tif",
    ".tiff",
    ".webp",
}


def get_missing_prefixes(checkpoint_state: Mapping[str, Any]) -> tuple[str, ...]:
    """Returns the prefixes of the variables that a checkpoint's format does not have."""
    if "format_version" in checkpoint_state:
        return ()
    return tuple(f"{variables.OPTIMIZER_PREFIX}{name}/" for name in _NEW_GROUPS)


def reads_all_splits(stored: Mapping[str, Any] | None) -> bool:
    """Returns whether a run began in format 1, which trained on a directory's other splits too."""
    return stored is not None and bool(stored.get("reads_all_splits", True))


def migrate_run_config(
    stored: Mapping[str, Any], requested: Mapping[str, Any], sources: Mapping[str, ImageSource]
) -> Mapping[str, Any]:
    """Returns `stored` with the current fingerprint of each source that has its format 1 one."""
    if stored["format_version"] > 1:
        return stored
    data, training = dict(stored["data"]), dict(stored["training"])
    for name, source in sources.items():
        count, fingerprint = _compute_format_1_fingerprint(source)
        if data[name] == f"{count} images ({fingerprint})":
            data[name] = requested["data"][name]
            if count != len(source):  # Format 1 listed other files, so it hashed other labels.
                training.pop("labels", None)
    return {**stored, "data": data, "training": training}


def load_format_1_weights(model: AdversarialModel[Any], store: Any) -> None:
    """Loads the model, and its optimizers if it is compiled and the file has them."""
    root = keras_internals.get_h5_group(store)
    _load_layer(model, "", {"": root} | dict(_find_layer_groups(root)), store)

    optimizer_groups = [g for g in model.get_optimizer_groups() if g.name not in _NEW_GROUPS]
    if optimizer_groups and "optimizer" in root:
        # Members of a dict are named after their class, with the suffixes "", "_1", "_2"...
        extras = [group for _, group in sorted(root.get("extra_optimizers", {}).items())]
        stored = [root["optimizer"], *extras, root["discriminator_optimizer"]]
        for optimizer_group, group in zip(optimizer_groups, stored, strict=True):
            optimizer_group.optimizer.load_own_variables(dict(_read_arrays(group)))


def _find_layer_groups(parent: h5py.Group, prefix: str = "") -> Iterator[tuple[str, h5py.Group]]:
    """Yields each layer's group with its path of layer names. Lists and dicts add no name."""
    for key, group in parent.items():
        if key == "vars" or (not prefix and "optimizer" in key):
            continue
        if "vars" not in group:
            yield from _find_layer_groups(group, prefix)
            continue
        path = prefix + group["vars"].attrs.get("name", key)
        path = _MOVED_LAYERS.get(path, path)
        yield path, group
        yield from _find_layer_groups(group, f"{path}/")


def _load_layer(
    layer: keras.Layer, path: str, groups: Mapping[str, h5py.Group], store: Any
) -> None:
    if not layer.weights:
        return
    if path not in groups:
        raise InputError(f"The stored variables do not match the model: the file lacks {path}.")
    if not variables.has_stable_names(layer):
        (network,) = keras_internals.get_sublayers(layer)
        keras_internals.load_layer_state(network, store, f"{groups[path].name[1:]}/network")
        return
    arrays = _read_arrays(groups[path])
    for weight, (_, array) in zip(variables.get_direct_weights(layer), arrays, strict=True):
        weight.assign(array)
    for sublayer in keras_internals.get_sublayers(layer):
        _load_layer(sublayer, f"{path}/{sublayer.name}".lstrip("/"), groups, store)


def _read_arrays(group: h5py.Group) -> Iterator[tuple[str, np.ndarray]]:
    for key in map(str, range(len(group["vars"]))):
        dataset = group["vars"][key]
        yield key, np.asarray(dataset[()]).view(dataset.attrs.get("dtype", dataset.dtype))


def _compute_format_1_fingerprint(source: ImageSource) -> tuple[int, str]:
    """Returns the image count and the fingerprint, which covered only file names and sizes."""
    if isinstance(source, ConcatenatedSource):
        counts, parts = zip(*map(_compute_format_1_fingerprint, source.parts), strict=True)
        return sum(counts), "+".join(parts)
    if isinstance(source, DirectorySource):
        path = Path(source.spec)
        root, files = (
            (path, _list_format_1_images(path)) if path.is_dir() else (path.parent, [path])
        )
        names = [file.relative_to(root).as_posix() for file in files]
        sizes = [file.stat().st_size if file.exists() else 0 for file in files]
        return len(files), hashlib.sha256(repr([names, sizes]).encode()).hexdigest()[:16]
    if source.paths:  # A video.
        return len(source), f"{source.paths[0].stat().st_size} bytes"
    return len(source), source.compute_fingerprint()


def _list_format_1_images(directory: Path) -> list[Path]:
    def is_visible(name: str) -> bool:
        return not name.startswith(".") and name != "__MACOSX"

    paths = []
    for name, children, files in os.walk(directory, followlinks=True):
        root = Path(name)
        ancestors = {parent.resolve() for parent in (root, *root.parents)}
        children[:] = [
            c for c in children if is_visible(c) and (root / c).resolve() not in ancestors
        ]
        paths += [root / file for file in filter(is_visible, files)]
    return sorted(path for path in paths if path.suffix.lower() in _IMAGE_SUFFIXES)
