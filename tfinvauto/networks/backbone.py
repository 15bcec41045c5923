"""The frozen first three stages of ResNet-18, which the encoders and discriminators share."""

import keras
from keras import ops

from tfdomains.errors import InputError
from tfdomains.models import torch_weights
from tfdomains.ops import image_ops
from tfdomains.types import Tensor

STAGE_CHANNELS = (64, 128, 256)  # At strides 4, 8 and 16.
_BLOCKS_PER_STAGE = 2
_NORM_EPSILON = 1e-5
_ADVICE = (
    "Pass ResNet-18's model.safetensors as `backbone=FILE`, or use `recipe=compact`, which needs "
    "no pretrained weights."
)


class ResNetBackbone(keras.layers.Layer):
    """Maps floats in [-1, 1] to a feature map for each stage. Batch norms are folded in."""

    def __init__(self, name: str) -> None:
        super().__init__(name=name, autocast=False)
        self.convs: dict[str, keras.layers.Conv2D] = {}
        self._add_conv("conv1", 3, STAGE_CHANNELS[0], 7, 2)
        inputs = STAGE_CHANNELS[0]
        for prefix, channels, stride in _list_blocks():
            self._add_conv(f"{prefix}.conv1", inputs, channels, 3, stride)
            self._add_conv(f"{prefix}.conv2", channels, channels, 3, 1)
            if stride > 1:
                self._add_conv(f"{prefix}.downsample.0", inputs, channels, 1, stride)
            inputs = channels
        self.trainable, self.built = False, True

    def load_pretrained(self, source: str) -> None:
        """Loads weights in the layout of timm and torchvision, or raises `InputError`."""
        arrays = torch_weights.load_arrays(source, _ADVICE)
        if "layer1.2.conv1.weight" in arrays:
            raise InputError(f"{source} is a deeper network than ResNet-18. {_ADVICE}")
        for key, conv in self.convs.items():
            norm = key.replace("conv", "bn").replace("downsample.0", "downsample.1")
            try:
                conv.set_weights(torch_weights.fold_batch_norm(arrays, key, norm, _NORM_EPSILON))
            except KeyError, ValueError:
                raise InputError(f"{source} lacks ResNet-18's layer {key}. {_ADVICE}") from None

    def call(self, images: Tensor) -> list[Tensor]:
        x = torch_weights.standardize_images(image_ops.convert_channels(images, 3))
        x = ops.max_pool(_pad(ops.relu(self._convolve("conv1", x)), 1), 3, 2)
        outputs = []
        for prefix, _, stride in _list_blocks():
            shortcut = self._convolve(f"{prefix}.downsample.0", x) if stride > 1 else x
            hidden = ops.relu(self._convolve(f"{prefix}.conv1", x))
            x = ops.relu(self._convolve(f"{prefix}.conv2", hidden) + shortcut)
            outputs.append(x)
        return outputs[_BLOCKS_PER_STAGE - 1 :: _BLOCKS_PER_STAGE]

    def _add_conv(self, key: str, inputs: int, outputs: int, kernel_size: int, stride: int) -> None:
        padding, name = "same" if stride == 1 else "valid", key.replace(".", "_")
        conv = keras.layers.Conv2D(
            outputs, kernel_size, stride, padding, kernel_initializer="zeros", name=name
        )
        conv.build((None, None, None, inputs))
        self.convs[key] = conv

    def _convolve(self, key: str, x: Tensor) -> Tensor:
        """Pads as PyTorch does. With a stride, "same" would pad one side only."""
        conv = self.convs[key]
        return conv(x if conv.padding == "same" else _pad(x, conv.kernel_size[0] // 2))


def _list_blocks() -> list[tuple[str, int, int]]:
    """Returns each residual block's name, channel count and stride."""
    return [
        (f"layer{stage + 1}.{block}", channels, 2 if stage and not block else 1)
        for stage, channels in enumerate(STAGE_CHANNELS)
        for block in range(_BLOCKS_PER_STAGE)
    ]


def _pad(x: Tensor, size: int) -> Tensor:
    return ops.pad(x, [(0, 0), (size, size), (size, size), (0, 0)]) if size else x
