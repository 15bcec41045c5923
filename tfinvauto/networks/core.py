"""The invertible autoencoder (E, D) in the middle of the translator."""

from collections.abc import Sequence

from tfinvauto import layers


class Core(layers.TiedStack):
    """E, or D when inverse, on feature maps with `channels` channels."""

    def __init__(self, blocks: Sequence[layers.TiedLayer], channels: int, name: str) -> None:
        super().__init__(blocks, name=name)
        self.channels = channels
        self.build()
