"""InvAuto's hyperparameters, in each recipe."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

from tfdomains.config import option
from tfdomains.data.image_spec import ImageSpec
from tfdomains.errors import InputError
from tfdomains.models.model_config import ModelConfig

SCALES = ("resized", "native")


_WITHOUT_BACKBONE = {
    "backbone": "",
    "style_weight": 0.0,
    "smoothness_weight": 0.0,
    "warmup_steps": 0,
    "source_negative_weight": 0.0,
    "cycle_pooling": 1,
}
_COMPACT = {
    **_WITHOUT_BACKBONE,
    "filters": 32,
    "downsamplings": 1,
    "cycle_weight": 5.0,
    "learning_rate": 5e-4,
    "discriminator_learning_rate": 5e-4,
}
_PAPER = {  # Supplement C.
    **_WITHOUT_BACKBONE,
    "filters": 64,
    "blocks": 9,
    "downsamplings": 2,
    "adversarial_loss": "log",
    "cycle_weight": 10.0,
    "l2_weight": 1e-6,
    "learning_rate": 2e-4,
    "discriminator_learning_rate": 2e-4,
    "beta_2": 0.999,
    "decay_share": 0.0,
    "average_decay": 0.0,
}
# The paper gives no length. For its recipe this is CycleGAN's: 200 epochs of 1000 images.
_DEFAULT_STEPS = {"paper": 200_000, "compact": 50_000, "default": 30_000}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(ModelConfig):
    """InvAuto's hyperparameters. The field defaults are our choice."""

    RECIPES: ClassVar[Mapping[str, Mapping[str, Any]]] = {"compact": _COMPACT, "paper": _PAPER}

    recipe: str = option(
        "default",
        "default draws new texture; compact changes light and color, faster and with no download; "
        "paper is as published.",
        choices=("default", "compact", "paper"),
    )
    backbone: str = option(
        "hf://timm/resnet18.a1_in1k",
        "The default recipe's frozen ResNet-18: hf://OWNER/NAME, or a .safetensors file.",
    )
    channels_a: int = option(3, "Channels of domain A.", minimum=1)
    channels_b: int = option(3, "Channels of domain B.", minimum=1)
    image_size: int = option(128, "Training scale: the side of the square images.", minimum=8)
    scale: str = option(
        "resized",
        "Whether those squares are whole images resized, or are crops at native scale.",
        choices=SCALES,
    )
    filters: int = option(24, "Width of the first layer; the others scale with it.", minimum=1)
    downsamplings: int = option(
        2,
        "Times that the width doubles before the core: 2 in Table 7, 3 in Table 8.",
        minimum=1,
        maximum=5,
    )
    blocks: int = option(4, "Residual blocks in the core.", minimum=0)
    alpha: float = option(2.0, "Slope of the core's activation (Eq. 5).", minimum=1, maximum=10)
    tied: bool = option(True, "Share the core between the directions; false is the baseline.")
    adversarial_loss: str = option(
        "least_squares", "The form of Eq. 10.", choices=("least_squares", "log")
    )
    cycle_weight: float = option(1.0, "Lambda in Eq. 12.", minimum=0)
    cycle_pooling: int = option(
        4, "Size of the pixel blocks whose means Eq. 11 compares.", minimum=1, maximum=8
    )
    source_negative_weight: float = option(
        0.5, "Weight of untranslated source images as negatives for a discriminator.", minimum=0
    )
    smoothness_weight: float = option(
        0.5, "Weight of the texture that is drawn where the input is flat.", minimum=0
    )
    style_weight: float = option(1.0, "Weight of the error in a requested style.", minimum=0)
    l2_weight: float = option(0.0, "L2 penalty on the weights.", minimum=0)
    learning_rate: float = option(7e-4, "Learning rate of the generators.", minimum=0)
    discriminator_learning_rate: float = option(
        7e-4, "Learning rate of the discriminators.", minimum=0
    )
    beta_1: float = option(0.5, "Adam's momentum.", minimum=0, maximum=0.9999)
    beta_2: float = option(0.99, "Adam's decay of squared gradients.", minimum=0, maximum=0.9999)
    warmup_steps: int = option(100, "Steps of linear learning rate warm-up.", minimum=0)
    decay_share: float = option(
        0.5, "Final fraction of training with linear learning rate decay.", minimum=0, maximum=1
    )
    average_decay: float = option(
        0.998, "EMA decay of the weights for inference; 0 for none.", minimum=0, maximum=0.9999
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if bool(self.backbone) != (self.recipe == "default"):
            raise InputError(
                f"`backbone={self.backbone}` does not suit `recipe={self.recipe}`: the default "
                "recipe needs a backbone, and compact and paper take none."
            )

    @classmethod
    def migrate_values(cls, stored: Mapping[str, Any]) -> dict[str, Any]:
        """Format 1 has no `backbone`, and its default recipe is now named compact."""
        is_compact = "backbone" not in stored and stored.get("recipe") == "default"
        return {**stored, "recipe": "compact"} if is_compact else dict(stored)

    @property
    def default_steps(self) -> int:
        return _DEFAULT_STEPS[self.recipe]

    @property
    def core_channels(self) -> int:
        return int(self.filters * 2**self.downsamplings)

    def get_image_spec(self, domain: str) -> ImageSpec:
        channels, value_range = (
            self.get_domain_value("channels", domain),
            self.get_value_range(domain),
        )
        return ImageSpec(self.image_size, channels, value_range, is_native=self.scale == "native")
