"""InvAuto: unpaired image translation whose two directions share one invertible core."""

from typing import TYPE_CHECKING

from tfdomains import lazy_exports

if TYPE_CHECKING:
    from tfinvauto import layers
    from tfinvauto.augmentation.job import augment_dataset
    from tfinvauto.evaluation.scores import evaluate_model
    from tfinvauto.inference.files import translate_files
    from tfinvauto.model import InvAuto, load_model
    from tfinvauto.study.experiment import run_study
    from tfinvauto.training import train_model

__all__ = [
    "InvAuto",
    "augment_dataset",
    "evaluate_model",
    "layers",
    "load_model",
    "run_study",
    "train_model",
    "translate_files",
]
__getattr__ = lazy_exports.make_getattr(
    __name__,
    {
        "InvAuto": "model",
        "layers": "layers",
        "load_model": "model",
        "train_model": "training",
        "translate_files": "inference.files",
        "augment_dataset": "augmentation.job",
        "evaluate_model": "evaluation.scores",
        "run_study": "study.experiment",
    },
)
lazy_exports.register_classes(
    __name__,
    {
        "model": ["InvAuto"],
        "layers": [
            "CouplingBlock",
            "InvertibleLeakyReLU",
            "ReflectionBlock",
            "TiedBias",
            "TiedConv2D",
            "TiedDense",
            "TiedResidualBlock",
            "TiedStack",
        ],
    },
)
