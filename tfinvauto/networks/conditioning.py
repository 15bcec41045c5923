"""What the networks receive besides pixels: backbone features and style codes."""

from collections.abc import Sequence

import keras
from keras import ops

from tfdomains.errors import InputError
from tfdomains.models.batch_context import BatchContext, StatelessSeedGenerator
from tfdomains.types import Tensor
from tfinvauto.config import Config
from tfinvauto.networks import backbone, styles
from tfinvauto.networks.channel_statistics import update_cumulative_mean

_VARIANCE_SHRINKAGE = 0.1  # Of the mean variance. It bounds the gain of a nearly dead channel.
_STYLED_FRACTION = 0.3  # Of training images. The others teach the default result.
_MAX_SHIFT = 4  # Pixels.

type Updates = list[tuple[keras.Variable, Tensor]]


class Conditioning(keras.layers.Layer):
    """No features and no styles, for the recipes that have only pixels.

    Attributes:
        has_styles: Whether the translator takes style codes.
    """

    has_styles = False

    def __init__(self, config: Config) -> None:
        super().__init__(name="conditioning", autocast=False)
        self.config, self.built = config, True

    def load_pretrained(self) -> None:
        """Initializes the frozen weights."""

    def shift_images(self, images: Tensor, stream: str, context: BatchContext) -> Tensor:
        """Returns training images, translated by an offset that `stream` and the step determine."""
        return images

    def extract_features(self, images: Tensor) -> list[Tensor]:
        return []

    def standardize_features(self, features: Sequence[Tensor], domains: str) -> list[Tensor]:
        """Returns `features` standardized by the pooled moments of `domains`."""
        return []

    def compute_styles(self, standardized: Tensor) -> Tensor | None:
        return None

    def select_training_styles(
        self, codes: Tensor, images: Tensor, domain: str, context: BatchContext
    ) -> Tensor | None:
        """Returns a code for each of `images`: one of `codes`, or at random the zero code."""
        return None

    def sample_styles(self, domain: str, count: int, seed: Tensor) -> Tensor:
        raise self.make_no_styles_error()

    def get_updates(
        self, features: Sequence[Tensor], codes: Tensor, domain: str, context: BatchContext
    ) -> Updates:
        """Returns the new state after a training batch of real images."""
        return []

    def make_no_styles_error(self) -> InputError:
        return InputError(
            f"The {self.config.recipe} recipe has one result for each image: `count`, `seed` and "
            "`style` need a model of the default recipe."
        )


class FeatureConditioning(Conditioning):
    """The frozen backbone, with each domain's feature moments and style bank."""

    has_styles = True

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.backbone = backbone.ResNetBackbone("backbone")
        self.feature_moments = {d: FeatureMoments(f"feature_moments_{d}") for d in "ab"}
        self.style_banks = {
            d: styles.StyleBank(config.get_domain_value("channels", d), f"style_bank_{d}")
            for d in "ab"
        }

    def load_pretrained(self) -> None:
        self.backbone.load_pretrained(self.config.backbone)

    def shift_images(self, images: Tensor, stream: str, context: BatchContext) -> Tensor:
        """Prevents the generators from learning patterns aligned with the backbone's strides."""
        seed = StatelessSeedGenerator(context.seed, f"shift/{stream}", context.step)
        offsets = keras.random.randint((2,), -_MAX_SHIFT, _MAX_SHIFT + 1, seed=seed)
        for axis in 1, 2:
            last = ops.shape(images)[axis] - 1
            reflected = last - ops.abs(last - ops.abs(ops.arange(last + 1) + offsets[axis - 1]))
            images = ops.take(images, ops.maximum(reflected, 0), axis=axis)
        return images

    def extract_features(self, images: Tensor) -> list[Tensor]:
        return list(self.backbone(images))

    def standardize_features(self, features: Sequence[Tensor], domains: str) -> list[Tensor]:
        standardized = []
        for stage, maps in enumerate(features):
            moments = sum(self.feature_moments[d].stages[stage].value for d in domains)
            mean, mean_square = ops.unstack(moments / len(domains))
            variance = ops.relu(mean_square - ops.square(mean))
            scale = ops.rsqrt(variance + _VARIANCE_SHRINKAGE * ops.mean(variance) + 1e-6)
            standardized.append((maps - ops.cast(mean, maps.dtype)) * ops.cast(scale, maps.dtype))
        return standardized

    def compute_styles(self, standardized: Tensor) -> Tensor:
        return styles.compute_codes(standardized)

    def select_training_styles(
        self, codes: Tensor, images: Tensor, domain: str, context: BatchContext
    ) -> Tensor:
        rows = ops.arange(ops.shape(images)[0]) % ops.shape(codes)[0]  # The batches may differ.
        is_styled = context.sample_uniform(f"is_styled/{domain}", images, (1,)) < _STYLED_FRACTION
        return ops.where(is_styled, ops.take(codes, rows, axis=0), 0.0)

    def sample_styles(self, domain: str, count: int, seed: Tensor) -> Tensor:
        return self.style_banks[domain].sample_codes(count, seed)

    def get_updates(
        self, features: Sequence[Tensor], codes: Tensor, domain: str, context: BatchContext
    ) -> Updates:
        updates = self.feature_moments[domain].get_updates(features, context)
        return updates + self.style_banks[domain].get_updates(codes, context)


class FeatureMoments(keras.layers.Layer):
    """The cumulative mean and mean square of each channel of each backbone stage."""

    def __init__(self, name: str) -> None:
        super().__init__(name=name, dtype="float32")
        state, initial = {"trainable": False, "autocast": False}, ops.array([[0.0], [1.0]])
        self.stages = [
            self.add_weight(
                (2, channels),
                lambda shape, dtype: ops.broadcast_to(initial, shape),
                name=f"stage_{index}",
                **state,
            )
            for index, channels in enumerate(backbone.STAGE_CHANNELS)
        ]
        self.batch_count = self.add_weight((), "zeros", name="batch_count", **state)
        self.built = True

    def get_updates(self, features: Sequence[Tensor], context: BatchContext) -> Updates:
        updates = [(self.batch_count, self.batch_count + 1)]
        for variable, maps in zip(self.stages, features, strict=True):
            floats = ops.cast(maps, "float32")
            means = [ops.mean(values, axis=(1, 2)) for values in (floats, ops.square(floats))]
            samples = ops.stack(means, axis=1)
            updates.append(update_cumulative_mean(variable, samples, self.batch_count, context))
        return updates
