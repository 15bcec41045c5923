"""CDAAE's hyperparameters, grouped by concern. `Config` joins the groups into flat fields."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from tfcdaae import recipes
from tfdomains.config import Options, option
from tfdomains.data.image_spec import ImageSpec
from tfdomains.errors import InputError
from tfdomains.models.model_config import ModelConfig

TASKS = ("auto", "unsupervised", "supervised", "semi_supervised", "adapt")
AUTO = "auto"
_WITHOUT_DATA = {"backbone": "", "backbone_precision": "float", "classifier": "network"}
AUTOMATIC_OPTIONS = tuple(_WITHOUT_DATA)
_PREVIEW_SIZE = 32


def _weight(default: float, help: str) -> Any:
    return option(default, help, minimum=0)


def _fraction(default: float, help: str) -> Any:
    return option(default, help, minimum=0, maximum=1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class TaskConfig(Options):
    """The classes, and which of their labels training reads."""

    task: str = option("auto", "Which labels to use. auto uses all that exist.", choices=TASKS)
    num_classes: int = option(10, "Number of classes; inferred if labels are used.", minimum=2)
    class_names: tuple[str, ...] = ()
    has_labelled_b: bool = False  # Whether `adapt` reads the labels in B's batches.

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "class_names", tuple(map(str, self.class_names)))
        if self.class_names and len(self.class_names) != self.num_classes:
            raise InputError(
                f"`num_classes` is {self.num_classes}, but there are "
                f"{len(self.class_names)} classes."
            )

    @property
    def labeled_domains(self) -> str:
        """The domains whose labels the task may read."""
        adapt = "ab" if self.has_labelled_b else "a"
        return {"unsupervised": "", "adapt": adapt}.get(self.task, "ab")

    @property
    def label_names(self) -> tuple[str, ...]:
        """The class names, or the class indices as strings if there are no names."""
        return self.class_names or tuple(map(str, range(self.num_classes)))


@dataclasses.dataclass(frozen=True, kw_only=True)
class ImageConfig(Options):
    """The format of the images."""

    image_size: int = option(
        32, "Images are resized to squares of this size; 224 with a backbone.", minimum=4
    )
    channels_a: int = option(3, "Channels of generator A's output.", minimum=1)
    channels_b: int = option(3, "Channels of generator B's output.", minimum=1)
    border_a: int = option(
        0, "Black padding around A's files before resizing, in pixels.", minimum=0
    )
    border_b: int = option(0, "Padding of B's files. The paper pads USPS by 3.", minimum=0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class NetworkConfig(Options):
    """The latent codes and the architecture."""

    backbone: str = option(
        AUTO,
        "A pretrained trunk for photographs: a KerasHub or SigLIP preset, or a .keras file; empty "
        "for none. With auto, the command chooses one for adaptation.",
    )
    backbone_precision: str = option(
        AUTO,
        "How the commands run a frozen SigLIP or DINOv2 on a CPU. auto is int8 for a "
        "new run, which is nearly twice as fast.",
        choices=(AUTO, "int8", "float"),
    )
    classifier: str = option(
        AUTO,
        "prototypes is solved in seconds on a frozen backbone, with class names and unknown "
        "images. network is trained with the generators. auto is prototypes where they apply.",
        choices=(AUTO, "network", "prototypes"),
    )
    open_set: bool = option(True, "Let prototypes label images of no known class as unknown.")
    content_prior: str = option(
        "categorical",
        "Whether the content code is the class, or a vector with a classifier head (Sec. 4.2).",
        choices=("categorical", "gaussian"),
    )
    content_size: int = option(512, "Length of a Gaussian content code.", minimum=1)
    style_size_a: int = option(8, "Length of A's style code.", minimum=1)
    style_size_b: int = option(8, "Length of B's style code.", minimum=1)
    encoder_filters: str = option(
        "32,64,128,128", "Widths of the content encoder. Each has stride 2; the last is dense."
    )
    encoder_depth: int = option(2, "Convolutions at each resolution but the first.", minimum=1)
    first_window: int = option(5, "Kernel size of the first convolution.", minimum=1)
    trunk_levels: int = option(2, "Encoder levels that the style heads share.", minimum=1)
    standardize: bool = option(True, "Standardize each image for the content encoder.")
    style_filters: str = option("32,64", "Widths of a style head: 1x1, then stride 2.")
    generator_filters: str = option("96,48,24", "Widths of a generator. Each upsamples by 2.")
    generator_window: int = option(4, "Kernel size of the generators.", minimum=2)

    def __post_init__(self) -> None:
        super().__post_init__()
        # Only `train_model` has data to choose by, and it has replaced these values.
        for name, value in _WITHOUT_DATA.items():
            if getattr(self, name) == AUTO:
                object.__setattr__(self, name, value)
        for name in "encoder_filters", "style_filters", "generator_filters":
            if not re.fullmatch(r"[1-9]\d*(, ?[1-9]\d*)*", text := getattr(self, name)):
                raise InputError(f"`{name}` must be widths such as 32,64, got {text!r}.")
        if self.trunk_levels >= len(parse_widths(self.encoder_filters)):
            raise InputError(
                f"`trunk_levels` must be below the count of `encoder_filters`, got "
                f"{self.trunk_levels}."
            )


@dataclasses.dataclass(frozen=True, kw_only=True)
class LossConfig(Options):
    """The weights of the loss terms."""

    style_adversarial_weight_a: float = _weight(0.003, "Alpha 1 in Eq. 11.")
    style_adversarial_weight_b: float = _weight(0.003, "Alpha 2 in Eq. 11.")
    style_prior_weight_a: float = _weight(0.003, "Alpha 3 in Eq. 11.")
    style_prior_weight_b: float = _weight(0.003, "Alpha 4 in Eq. 11.")
    content_adversarial_weight_a: float = _weight(0.01, "Beta 1 in Eq. 12.")
    content_adversarial_weight_b: float = _weight(0.01, "Beta 2 in Eq. 12.")
    content_prior_weight: float = _weight(0.01, "Beta 3 in Eq. 12.")
    reconstruction_weight_a: float = _weight(1.0, "Gamma 1 in Eq. 14.")
    reconstruction_weight_b: float = _weight(1.0, "Gamma 2 in Eq. 14.")
    supervised_weight_a: float = _weight(1.0, "Lambda 1 in Eq. 16.")
    supervised_weight_b: float = _weight(1.0, "Lambda 2 in Eq. 16.")
    consistency_weight_a: float = _weight(0.05, "Eta 1 in Eq. 17 to 19.")
    consistency_weight_b: float = _weight(0.05, "Eta 2 in Eq. 17 to 19.")
    moment_weight: float = _weight(0.01, "Weight of moment matching on the style codes.")
    information_weight: float = _weight(0.5, "Unsupervised: weight of the mutual information.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class AdaptationConfig(Options):
    """The source-only phase and pseudo-labeling."""

    pretrain_share: float = _fraction(0.1, "Initial fraction of adaptation on the source alone.")
    threshold: float = _fraction(0.85, "Confidence threshold for a pseudo-label.")
    boost_steps: int = option(
        0, "w of Algorithm 2, which raises the threshold (10000); 0 is Algorithm 1.", minimum=0
    )
    relabel_every: int = option(
        100,
        "Steps between updates of the teacher encoder, which gives the pseudo-labels (paper) or "
        "the consistency loss (default).",
        minimum=1,
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class AugmentationConfig(Options):
    """The augmentations of the images and the style codes."""

    warp: float = _weight(1.0, "Strength of geometric augmentation: rotation, zoom, shift, bend.")
    tone: float = _weight(1.0, "Strength of photometric augmentation: gamma and noise.")
    occlude: float = _fraction(0.7, "Probability of occluding a strip of a training image.")
    invert: float = _fraction(0.5, "Probability of inverting a training image.")
    style_noise: float = _fraction(0.3, "Weight of the prior sample blended into style codes.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class OptimizerConfig(Options):
    """The optimizers, and how often each network is updated."""

    learning_rate: float = _weight(3e-3, "Adam's peak learning rate.")
    backbone_learning_rate: float = _weight(0.0, "Fine-tunes the backbone; 0 keeps it frozen.")
    adam_per_loss: bool = option(False, "Give each loss its own Adam, as the authors' code does.")
    weight_decay: float = _weight(0.05, "Decoupled weight decay of the kernels.")
    autoencoder_every: int = option(6, "Interval in steps of the generators' updates.", minimum=1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(
    OptimizerConfig,
    AugmentationConfig,
    AdaptationConfig,
    LossConfig,
    NetworkConfig,
    ImageConfig,
    TaskConfig,
    ModelConfig,
):
    """CDAAE's hyperparameters. The field defaults are our choice."""

    RECIPES: ClassVar[Mapping[str, Mapping[str, Any]]] = {"paper": recipes.PAPER}
    NOT_INHERITED = (*ModelConfig.NOT_INHERITED, "class_names", "num_classes", "task")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.backbone and self.recipe == "paper":
            raise InputError("The paper has no backbone: use `recipe=default` with `backbone`.")
        if self.backbone_learning_rate and not self.backbone:
            raise InputError("`backbone_learning_rate` needs `backbone`.")
        if self.has_prototypes and not (self.has_frozen_backbone and self.task in (AUTO, "adapt")):
            raise InputError("`classifier=prototypes` needs `task=adapt` and a frozen `backbone`.")

    @classmethod
    def get_preset(cls, overrides: Mapping[str, Any]) -> Mapping[str, Any]:
        if overrides.get("backbone", AUTO) not in (AUTO, ""):
            is_fine_tuned = overrides.get("backbone_learning_rate")
            return {**recipes.BACKBONE, **(recipes.FINE_TUNING if is_fine_tuned else {})}
        preset = super().get_preset(overrides)
        is_paper_adaptation = preset and overrides.get("task") == "adapt"
        return {**preset, **recipes.PAPER_ADAPT} if is_paper_adaptation else preset

    @property
    def default_steps(self) -> int:
        """The step counts of the paper recipe are from the authors' code."""
        if self.recipe == "paper":
            return 5_000 if self.task == "adapt" else 20_000
        return 600 if self.has_frozen_backbone else 10_000

    @property
    def default_batch_size(self) -> int:
        return 100 if self.recipe == "paper" else 256 if self.has_frozen_backbone else 64

    @property
    def output_size(self) -> int:
        """The size of the generators' images, which with a backbone are only previews."""
        return min(self.image_size, _PREVIEW_SIZE) if self.backbone else self.image_size

    @property
    def has_frozen_backbone(self) -> bool:
        return bool(self.backbone) and not self.backbone_learning_rate

    @property
    def allows_int8(self) -> bool:
        return self.backbone_precision == "int8"

    @property
    def has_prototypes(self) -> bool:
        return self.classifier == "prototypes"

    @property
    def detects_unknown(self) -> bool:
        return self.has_prototypes and self.open_set

    @property
    def unknown_label(self) -> str:
        return get_unknown_label(self.label_names)

    @property
    def output_names(self) -> tuple[str, ...]:
        """Every label that the model can give: the classes, and then unknown if it detects that."""
        return (*self.label_names, *[self.unknown_label] * self.detects_unknown)

    @property
    def content_length(self) -> int:
        return self.num_classes if self.content_prior == "categorical" else self.content_size

    @property
    def uses_one_hot_content(self) -> bool:
        """Whether generators receive the argmax class. Probabilities would blend two classes."""
        return self.recipe != "paper" and self.content_prior == "categorical"

    def get_image_spec(self, domain: str) -> ImageSpec:
        channels, padding = (self.get_domain_value(name, domain) for name in ("channels", "border"))
        return ImageSpec(self.image_size, channels, self.get_value_range(domain), padding)


def get_unknown_label(class_names: Sequence[str]) -> str:
    """Returns the label of an image of no known class. It differs from every class name."""
    keys, label = set(map(str.casefold, class_names)), "unknown"
    while label in keys:
        label += "_class"
    return label


def parse_widths(text: str) -> list[int]:
    return [int(width) for width in text.split(",")]


def resolve_task(task: str, a_has_labels: bool, b_has_labels: bool) -> str:
    """Returns the task that `auto` selects. Raises `InputError` if a task lacks its labels."""
    if task == "auto":
        if a_has_labels and not b_has_labels:
            return "adapt"
        return "semi_supervised" if b_has_labels else "unsupervised"
    missing = {
        "adapt": not a_has_labels and "domain A",
        "supervised": not (a_has_labels and b_has_labels) and "both domains",
        "semi_supervised": not (a_has_labels or b_has_labels) and "at least one domain",
    }
    if domains := missing.get(task):
        raise InputError(
            f"The task {task} needs labels in {domains}: class directories, a y_SPLIT array, or "
            "batches of (images, labels)."
        )
    return task
