"""The base of the recipes whose decoder predicts a gain and a shift for the input's pixels."""

import keras
from keras import ops

from tfdomains.models.batch_context import BatchContext
from tfdomains.types import Tensor
from tfinvauto.networks import channel_statistics
from tfinvauto.networks.translator import Translator


class GainAndShiftTranslator(Translator):
    """Training starts from the input in the target's overall colors, and not from its negative."""

    def build_statistics(self) -> None:
        self.channel_statistics = {
            d: channel_statistics.ChannelStatistics(
                self.config.get_domain_value("channels", d), f"palette_{d}"
            )
            for d in "ab"
        }

    def standardize_images(self, images: Tensor, domain: str) -> Tensor:
        return self.channel_statistics[domain].standardize_images(images)

    def get_statistics_updates(
        self, images: Tensor, domain: str, context: BatchContext
    ) -> list[tuple[keras.Variable, Tensor]]:
        return self.channel_statistics[domain].get_updates(images, context)

    def compute_logits(self, images: Tensor, decoded: Tensor, inverse: bool) -> Tensor:
        """Returns the translation before its tanh, from the decoder's padded output."""
        source, target = (self.channel_statistics[domain] for domain in ("ba" if inverse else "ab"))
        return target.apply_gain_and_shift(images, source, self.crop_padding(decoded, images))

    def convert_logits(self, logits: Tensor) -> Tensor:
        return ops.tanh(logits) / channel_statistics.ARCTANH_SCALE
