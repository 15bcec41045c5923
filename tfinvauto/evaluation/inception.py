"""Inception-v3's pool features, computed from weights in the layout of timm and torchvision."""

import keras
from keras import ops

from tfdomains.models import torch_weights
from tfdomains.types import Tensor

_WEIGHTS = "hf://timm/inception_v3.tv_in1k"
_NORM_EPSILON = 1e-3


class InceptionFeatures:
    """Maps RGB floats in [-1, 1], resized to `size`, to 2048 features. Downloads its weights once.

    `keras.applications` has other weights, with which FID is not comparable to PyTorch tools'.
    """

    def __init__(self, size: int = 299) -> None:
        self._size, arrays = size, torch_weights.load_arrays(_WEIGHTS)
        names = [key.removesuffix(".conv.weight") for key in arrays if key.endswith(".conv.weight")]
        layers = {
            name: torch_weights.fold_batch_norm(arrays, f"{name}.conv", f"{name}.bn", _NORM_EPSILON)
            for name in names
        }
        # A graph refers to tensors. It would copy arrays, again in each optimization pass.
        self._layers = keras.tree.map_structure(ops.convert_to_tensor, layers)

    def __call__(self, images: Tensor) -> Tensor:
        x = ops.image.resize(torch_weights.standardize_images(images), (self._size, self._size))
        x = self._convolve("Conv2d_1a_3x3", x, 2, "valid")
        x = self._convolve("Conv2d_2b_3x3", self._convolve("Conv2d_2a_3x3", x, 1, "valid"))
        x = self._convolve("Conv2d_3b_1x1", ops.max_pool(x, 3, 2))
        x = ops.max_pool(self._convolve("Conv2d_4a_3x3", x, 1, "valid"), 3, 2)
        for block in sorted({name.split(".")[0] for name in self._layers if "Mixed" in name}):
            x = self._run_block(block, x)
        return ops.mean(x, axis=(1, 2))

    def _run_block(self, block: str, x: Tensor) -> Tensor:
        """Layers are named BRANCH or BRANCH_DEPTH. The suffixes a and b mark parallel layers."""
        branches: dict[str, dict[str, list[str]]] = {}
        for name in sorted(name for name in self._layers if name.startswith(f"{block}.")):
            branch, _, depth = name.removeprefix(f"{block}.branch").partition("_")
            branches.setdefault(branch, {}).setdefault(depth[:1], []).append(name)
        pool_branch = branches.pop("", None)  # "branch_pool". A reduction block has none.
        outputs = []
        for branch in sorted(branches, key=lambda name: (len(name), name)):
            y, levels = x, list(branches[branch].values())
            for names in levels:
                arguments = (2, "valid") if not pool_branch and names is levels[-1] else ()
                y = ops.concatenate([self._convolve(name, y, *arguments) for name in names], -1)
            outputs.append(y)
        if not pool_branch:
            return ops.concatenate([*outputs, ops.max_pool(x, 3, 2)], -1)
        # PyTorch's average includes the padding.
        pooled = ops.average_pool(ops.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]), 3, 1)
        return ops.concatenate([*outputs, self._convolve(f"{block}.branch_pool", pooled)], -1)

    def _convolve(self, name: str, x: Tensor, stride: int = 1, padding: str = "same") -> Tensor:
        kernel, bias = self._layers[name]
        return ops.relu(ops.add(ops.conv(x, kernel, stride, padding), bias))
