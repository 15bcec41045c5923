"""The settings of a run that are not part of the model."""

import dataclasses
from collections.abc import Sequence

from tfdomains.config import REQUIRED, Options, option
from tfdomains.data.sources import image_source, specs


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunOptions(Options):
    run_dir: str = option(REQUIRED, "The run directory. If it holds this run, training resumes.")
    data_a: str | Sequence[str] | None = option(
        None, f"Domain A: {specs.SPEC_FORMATS}. Repeat it to combine sources.", repeated=True
    )
    data_b: str | None = option(None, "Domain B, in any of those forms.")
    dataroot: str | None = option(None, "A directory with both domains, as trainA and trainB.")
    steps: int | None = option(None, "Length of training; the recipe's if unset.", minimum=1)
    max_minutes: float | None = option(
        None, "Time limit, summed over resumes. The schedules end with it.", minimum=0.01
    )
    batch_size: int | None = option(
        None, "Images per domain and step, over all devices; the recipe's if unset.", minimum=1
    )
    checkpoint_every: int | None = option(
        None, "Steps between checkpoints and samples; by time if unset.", minimum=1
    )
    precision: str = option(
        "auto",
        "The dtype policy. auto is mixed precision if the hardware supports it.",
        choices=("auto", "float32", "mixed_float16", "mixed_bfloat16"),
    )
    strategy: str = option(
        "auto",
        "The distribution strategy. auto uses every GPU, and every worker in TF_CONFIG.",
        choices=("auto", "one_device", "mirrored", "multi_worker"),
    )
    init_from: str | None = option(
        None, "A run directory or .keras file with the initial weights (warm start)."
    )

    def open_domains(
        self, all_splits: bool
    ) -> tuple[image_source.ImageSource, image_source.ImageSource]:
        """Returns the training images of A and B."""
        return specs.open_domains(self.data_a, self.data_b, self.dataroot, "train", all_splits)
