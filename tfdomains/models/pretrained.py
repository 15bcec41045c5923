"""Loads pretrained image networks with KerasHub, which is imported on use because it is slow."""

import contextlib
import importlib
import json
from typing import Any

import keras
import numpy as np

from tfdomains.errors import InputError, get_first_sentence
from tfdomains.models import hub_files, siglip
from tfdomains.models.torch_weights import IMAGENET_MEAN, IMAGENET_STDDEV
from tfdomains.types import Tensor

_EXAMPLE = "hf://facebook/dinov2-small"
_HUB_MODULE = "keras_hub"
_PREPROCESSOR_FILE = "preprocessor_config.json"

# The scale and offset that map 0..255 to a network's input range.
type Rescaling = tuple[np.ndarray, np.ndarray]


def load_preset(preset: str, image_size: int) -> keras.Model:
    """Returns a preset's backbone for floats in [-1, 1]. Its weights are downloaded once."""
    hub = importlib.import_module(_HUB_MODULE)
    try:
        if siglip.is_siglip(preset):
            return siglip.load_image_encoder(preset)
        network = hub.models.Backbone.from_preset(preset, image_shape=(image_size, image_size, 3))
    except InputError:
        raise
    except Exception as error:  # The hub clients have no common exception class.
        cause = get_first_sentence(str(error))
        raise InputError(
            f"Cannot load the preset {preset}: {cause}. Presets are named as in {_EXAMPLE}."
        ) from error
    return add_input_rescaling(network, read_rescaling(preset))


def read_rescaling(preset: str) -> Rescaling | None:
    """Returns the preprocessing that a Transformers, timm or KerasHub preset declares."""
    if path := hub_files.find_file(preset, _PREPROCESSOR_FILE):
        config = json.loads(path.read_bytes())
        factor = config.get("rescale_factor", 1 / 255) if config.get("do_rescale", True) else 1
        if not config.get("do_normalize", True):
            return _make_rescaling(0, 1, factor)
        if "image_mean" in config:
            return _make_rescaling(config["image_mean"], config["image_std"], factor)
    hub = importlib.import_module(_HUB_MODULE)
    with contextlib.suppress(ValueError, FileNotFoundError):  # Not every preset has a converter.
        converter = hub.layers.ImageConverter.from_preset(preset)
        if converter is not None and converter.scale is not None:
            return np.array(converter.scale), np.array(converter.offset or 0.0)
    return None


def add_input_rescaling(network: keras.Model, rescaling: Rescaling | None = None) -> keras.Model:
    """Returns `network` for floats in [-1, 1]. `rescaling` defaults to ImageNet's."""
    scale, offset = rescaling or _make_rescaling(IMAGENET_MEAN, IMAGENET_STDDEV)
    images = keras.Input(network.inputs[0].shape[1:])
    layer = keras.layers.Rescaling((127.5 * scale).tolist(), (127.5 * scale + offset).tolist())
    return keras.Model(images, network(pack_inputs(network, layer(images))), name=network.name)


def pack_inputs(network: keras.Model, images: Tensor) -> Any:
    """Returns `images` in a dict if `network` names its one input."""
    expected = getattr(network, "input", None)
    return dict.fromkeys(expected, images) if isinstance(expected, dict) else images


def is_from_hub(network: keras.Model) -> bool:
    return type(network).__module__.startswith(_HUB_MODULE)


def import_hub_if_needed(serialized: Any) -> None:
    """Imports KerasHub if a serialized Keras object has a class of it, at any depth."""
    for path, value in keras.tree.flatten_with_path(serialized):
        if path[-1:] == ("module",) and str(value).startswith(f"{_HUB_MODULE}."):
            importlib.import_module(_HUB_MODULE)
            return


def _make_rescaling(mean: Any, stddev: Any, factor: float = 1 / 255) -> Rescaling:
    return factor / np.array(stddev), -np.array(mean) / np.array(stddev)
