"""CDAAE: separates content from style, and adapts a classifier to an unlabeled domain."""

from typing import TYPE_CHECKING

from tfdomains import lazy_exports

if TYPE_CHECKING:
    from tfcdaae import priors
    from tfcdaae.evaluation.scores import evaluate_model
    from tfcdaae.inference import classify_files, generate_files, translate_files
    from tfcdaae.model import CDAAE, load_model
    from tfcdaae.training import train_model

__all__ = [
    "CDAAE",
    "classify_files",
    "evaluate_model",
    "generate_files",
    "load_model",
    "priors",
    "train_model",
    "translate_files",
]
__getattr__ = lazy_exports.make_getattr(
    __name__,
    {
        "CDAAE": "model",
        "priors": "priors",
        "load_model": "model",
        "train_model": "training",
        "classify_files": "inference",
        "translate_files": "inference",
        "generate_files": "inference",
        "evaluate_model": "evaluation.scores",
    },
)
lazy_exports.register_classes(__name__, {"model": ["CDAAE"], "priors": ["Categorical", "Gaussian"]})
