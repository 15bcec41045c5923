"""The options of InvAuto's functions and commands that are not hyperparameters of the model."""

import dataclasses

from tfdomains.config import Options, option
from tfdomains.domains import DIRECTIONS
from tfdomains.errors import InputError
from tfdomains.report.evaluation_options import EvaluationOptions
from tfinvauto.config import SCALES

PIXEL_RANGES = {"-1..1": (-1, 1), "0..1": (0, 1), "0..255": (0, 255)}
IMAGENET_PIXELS = "imagenet"


def is_onnx_file(name: str) -> bool:
    return name.lower().endswith(".onnx")


@dataclasses.dataclass(frozen=True, kw_only=True)
class TaskModelOptions(Options):
    task_model: str | None = option(
        None,
        "Your model, whose outputs translation should preserve: .keras, a SavedModel or, for "
        "evaluation only, .onnx.",
    )
    task_pixels: str | None = option(
        None,
        "The task model's input range; imagenet is 0..1 standardized by ImageNet's mean and "
        "standard deviation. If unset: 0..255 if it takes integers, or starts by rescaling or "
        "centering that range, else -1..1. An ONNX model that takes floats requires it.",
        choices=(*PIXEL_RANGES, IMAGENET_PIXELS),
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainingOptions(TaskModelOptions):
    """The augmentation and the task loss. With `fit`, they are the caller's."""

    crop_size: int | None = option(
        None, "Train on random square crops of this size; on whole images if unset.", minimum=8
    )
    flip: bool | None = option(
        None, "Flip half of the images horizontally. If unset: true, except in the paper's recipe."
    )
    task_weight: float = option(1.0, "Weight of the change in the task model's outputs.", minimum=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.task_model and is_onnx_file(self.task_model):
            raise InputError(
                "For training, `task_model` must be a .keras file or a SavedModel, got "
                f"{self.task_model}. An ONNX model has no gradients, so it can only be evaluated."
            )


@dataclasses.dataclass(frozen=True, kw_only=True)
class TranslateOptions(Options):
    direction: str = option("a_to_b", "The direction of translation.", choices=DIRECTIONS)
    scale: str | None = option(
        None, "Whether the network gets resized images; as in training if unset.", choices=SCALES
    )
    detail: bool = option(True, "Restore detail above the training scale by guided upsampling.")
    count: int = option(1, "Styles to sample; each gives one output.", minimum=1, maximum=1000)
    seed: int | None = option(
        None,
        "Random seed of the styles. If unset, a single output has the default style.",
        minimum=0,
        maximum=2**31 - 1,
    )
    style: str | None = option(None, "Take the styles from this image or directory instead.")
    strength: float = option(
        1.0, "From 0, the input, to 1, the full translation.", minimum=0, maximum=1
    )
    format: str = option(
        "png",
        "The format of images in a directory: lossless, or each input's.",
        choices=("png", "same"),
    )
    steady: bool = option(
        True, "Apply temporal smoothing to a video; false translates each frame alone."
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class EvaluateOptions(TaskModelOptions, EvaluationOptions):
    dataroot: str | None = option(None, "A directory with both test sets, as testA and testB.")
    paired: bool = option(False, "Images of the same name in A and B show the same scene.")
    kid: bool = option(False, "Also compute FID and KID, which download Inception-v3 and DINOv2.")
    judge_steps: int = option(400, "Training steps of each evaluator; 0 skips them.", minimum=0)
    task_labels_a: str | None = option(
        None,
        "The task model's labels for A: FILE.csv:COLUMN, or a directory of masks. If unset: "
        "the data's own.",
    )
    task_labels_b: str | None = option(None, "The task model's labels for B.")
    sequence: bool = option(False, "The images are frames, in order of name: also compute jitter.")
