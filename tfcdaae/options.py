"""The options of CDAAE's functions and commands that are not hyperparameters of the model."""

import dataclasses

from tfdomains.config import REQUIRED, Options, option
from tfdomains.domains import DIRECTIONS
from tfdomains.report.evaluation_options import EvaluationOptions


@dataclasses.dataclass(frozen=True, kw_only=True)
class LabelOptions(Options):
    """The labels that `train_model` removes or adds. With `fit`, the data decides."""

    labelled_b: str | None = option(
        None, "A few labeled images of B for adaptation, such as a filled-in to_label.csv."
    )
    labels_per_class: int | None = option(
        None, "Keep this many labels of each class and domain; all if unset.", minimum=1
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClassifyOptions(Options):
    output: str = option(REQUIRED, "The CSV file to write.")
    domain: str = option("b", "The domain of the images.", choices=("a", "b"))
    unknown_label: str | None = option(
        None, "The label of an image of no known class; unknown if unset. Empty gives it a class."
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class TranslateOptions(Options):
    direction: str = option("a_to_b", "The direction of translation.", choices=DIRECTIONS)
    count: int = option(1, "Styles to sample from the prior; each gives one output.", minimum=1)
    seed: int = option(0, "Random seed of those styles.", minimum=0)
    style: str | None = option(None, "Take the styles from this image or directory instead.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class GenerateOptions(Options):
    output: str = option(REQUIRED, "The output directory.")
    domain: str | None = option(None, "The domain to generate; both if unset.", choices=("a", "b"))
    count: int = option(10, "Images for each class and domain.", minimum=1)
    seed: int = option(0, "Random seed of the samples.", minimum=0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class EvaluateOptions(EvaluationOptions):
    judge_steps: int = option(2000, "Training steps of each evaluator; 0 skips them.", minimum=0)
