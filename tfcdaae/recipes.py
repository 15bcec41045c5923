"""The values in which each CDAAE recipe differs from the field defaults of `Config`."""

from collections.abc import Mapping
from typing import Any


def _per_domain(name: str, a: float, b: float) -> dict[str, float]:
    return {f"{name}_a": a, f"{name}_b": b}


# Sec. 4.1, with the values that it omits taken from the authors' code.
PAPER: Mapping[str, Any] = {
    "encoder_filters": "64,128,256,128",
    "encoder_depth": 1,
    "first_window": 3,
    "standardize": False,
    "style_filters": "256,128",
    "generator_filters": "128,256,64",
    "generator_window": 3,
    **_per_domain("style_adversarial_weight", 1.0, 1.0),
    **_per_domain("style_prior_weight", 1.0, 1.0),
    **_per_domain("content_adversarial_weight", 1.0, 1.0),
    "content_prior_weight": 1.0,
    **_per_domain("reconstruction_weight", 2.0, 0.15),
    **_per_domain("supervised_weight", 5.0, 0.5),
    **_per_domain("consistency_weight", 0.3, 0.3),
    "moment_weight": 0.0,
    "style_noise": 0.0,
    "pretrain_share": 0.26,
    "warp": 0.0,
    "tone": 0.0,
    "occlude": 0.0,
    "invert": 0.0,
    "information_weight": 0.0,
    "autoencoder_every": 1,
    "learning_rate": 3e-4,
    "adam_per_loss": True,
    "weight_decay": 0.0,
}
# Sec. 4.3. The rate and the content weights are from the authors' code.
PAPER_ADAPT: Mapping[str, Any] = {
    "style_size_a": 16,
    "learning_rate": 1.3e-3,
    **_per_domain("content_adversarial_weight", 0.1, 0.1),
    "content_prior_weight": 0.1,
}
# A linear classifier on good features needs no threshold, and no bias toward uniform classes.
BACKBONE: Mapping[str, Any] = {
    "image_size": 224,
    "style_noise": 0.6,
    "style_filters": "128",
    **_per_domain("content_adversarial_weight", 0.0, 0.0),
    "pretrain_share": 0.2,
    "threshold": 0.0,
    "occlude": 0.0,
    "invert": 0.0,
    "autoencoder_every": 3,
}
# Without a threshold, features that are still being learned would reinforce early errors.
FINE_TUNING: Mapping[str, Any] = {"pretrain_share": 0.3, "threshold": 0.85}
