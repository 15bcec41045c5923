"""The study's configuration. The paper specifies only the network types and their depth."""

import dataclasses

from tfdomains.config import REQUIRED, Options, option

MAX_IMAGE_SIZE = 48  # DE has a row and a column for each element of an image.
_DEFAULTS = {
    # Without weight decay, gradient noise accumulates in the null space of the data.
    "mlp": {"learning_rate": 1e-3, "weight_decay": 0.3},
    "conv": {"learning_rate": 1e-2, "weight_decay": 0.0},
    "resnet": {"learning_rate": 2e-3, "weight_decay": 0.0},  # Diverges at 1e-2.
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class StudyConfig(Options):
    data: str = option(REQUIRED, "FILE.npz or tfds:NAME, with the splits train and test.")
    network: str = option("mlp", "Layer type.", choices=tuple(_DEFAULTS))
    output: str = option(REQUIRED, "Directory for study.json and report.html.")
    image_size: int | None = option(
        None,
        "Images are resized to this height and width; their own size, up to 32, if unset.",
        minimum=4,
        maximum=MAX_IMAGE_SIZE,
    )
    steps: int = option(4000, "Number of training steps.", minimum=1)
    batch_size: int = option(32, "Images per step.", minimum=1)
    learning_rate: float | None = option(
        None, "Initial learning rate, decayed to 0; depends on `network` if unset.", minimum=0
    )
    weight_decay: float | None = option(
        None, "Decoupled weight decay of the kernels; depends on `network` if unset.", minimum=0
    )
    seed: int = option(0, "Random seed of initial weights, data order and noise.", minimum=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, default in _DEFAULTS[self.network].items():
            if getattr(self, name) is None:
                object.__setattr__(self, name, default)
