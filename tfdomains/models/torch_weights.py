"""Reads PyTorch weights from a safetensors file or from the Hugging Face Hub."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import safetensors.numpy

from tfdomains.errors import InputError, get_first_sentence
from tfdomains.models import hub_files
from tfdomains.types import Tensor

IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], "float32")
IMAGENET_STDDEV = np.array([0.229, 0.224, 0.225], "float32")


def load_arrays(source: str, advice: str = "") -> dict[str, np.ndarray]:
    """Returns the arrays of a .safetensors file, or of hf://OWNER/NAME, which is downloaded once.

    Raises:
        InputError: The weights cannot be read. The message ends with `advice`.
    """
    try:
        if source.startswith(hub_files.HUB_PREFIX):
            return safetensors.numpy.load_file(hub_files.get_file(source, hub_files.WEIGHTS))
        return safetensors.numpy.load_file(Path(source).expanduser())
    except Exception as error:  # The hub client and safetensors have no common exception class.
        cause = get_first_sentence(str(error))
        raise InputError(f"Cannot load the weights {source}: {cause}. {advice}".strip()) from error


def standardize_images(images: Tensor) -> Tensor:
    """Maps RGB floats in [-1, 1] to the inputs of a network that was trained on ImageNet."""
    return (images - (2 * IMAGENET_MEAN - 1)) * (0.5 / IMAGENET_STDDEV)


def fold_batch_norm(
    arrays: Mapping[str, np.ndarray], conv: str, norm: str, epsilon: float
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the Keras kernel and bias of the convolution `conv` followed by the batch `norm`."""
    scale = arrays[f"{norm}.weight"] / np.sqrt(arrays[f"{norm}.running_var"] + epsilon)
    kernel = arrays[f"{conv}.weight"].transpose(2, 3, 1, 0) * scale
    return kernel, arrays[f"{norm}.bias"] - arrays[f"{norm}.running_mean"] * scale
