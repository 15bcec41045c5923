"""The prior distributions of the latent codes (CDAAE Sec. 3.2)."""

import abc
from collections.abc import Mapping
from typing import Any, Self

import keras
import numpy as np
from keras import ops

from tfcdaae.config import Config
from tfdomains.errors import InputError
from tfdomains.models.batch_context import StatelessSeedGenerator
from tfdomains.types import Tensor

CODES = ("content", "style_a", "style_b")
_MOMENT_SAMPLE_COUNT = 4096


class Prior(abc.ABC):
    """A distribution of vectors. Adversarial matching needs only its samples.

    To save a model with a custom prior, register the class with
    `keras.saving.register_keras_serializable`, and extend `get_config` if it has more arguments.

    Args:
        size: The length of a vector.

    Example:
        class Uniform(tfcdaae.priors.Prior):
            def sample(self, count, seed):
                return keras.random.uniform((count, self.size), -1.0, 1.0, seed=seed)

        model = tfcdaae.CDAAE(priors={"style_b": Uniform(4)})
    """

    def __init__(self, size: int) -> None:
        self.size = size

    @abc.abstractmethod
    def sample(self, count: Tensor, seed: keras.random.SeedGenerator) -> Tensor:
        """Returns float32 [count, size]. Pass `seed` to every `keras.random` call."""

    def estimate_moments(self) -> tuple[Tensor, Tensor, Tensor]:
        """Returns each entry's mean and standard deviation, and the correlation matrix."""
        samples = self.sample(_MOMENT_SAMPLE_COUNT, StatelessSeedGenerator(0, "moments"))
        mean, stddev = ops.mean(samples, axis=0), ops.std(samples, axis=0) + 1e-6
        z_scores = (samples - mean) / stddev
        return mean, stddev, ops.matmul(ops.transpose(z_scores), z_scores) / _MOMENT_SAMPLE_COUNT

    def validate_codes(self, values: Any, code: str) -> np.ndarray:
        """Returns `values` as float32 rows. Class indices become one-hot rows."""
        values, is_categorical = np.asarray(values), isinstance(self, Categorical)
        if is_categorical and values.ndim == 1 and np.isin(values, range(self.size)).all():
            return np.eye(self.size, dtype="float32")[values.astype(int)]
        if values.shape == (self.size,) and values.dtype.kind == "f":  # The code of one image.
            values = values[None]
        if values.ndim != 2 or values.shape[1] != self.size or not len(values):
            alternative = f", or class indices below {self.size}" * is_categorical
            raise InputError(
                f"{code} must be [batch, {self.size}]{alternative}, got shape {values.shape}."
            )
        return values.astype("float32")

    def get_config(self) -> dict[str, Any]:
        return {"size": self.size}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**config)


@keras.saving.register_keras_serializable(package="tfcdaae")
class Gaussian(Prior):
    """The standard normal distribution."""

    def sample(self, count: Tensor, seed: keras.random.SeedGenerator) -> Tensor:
        return keras.random.normal((count, self.size), seed=seed)


@keras.saving.register_keras_serializable(package="tfcdaae")
class Categorical(Prior):
    """The uniform distribution of one-hot vectors. As the content prior, its code is the class."""

    def sample(self, count: Tensor, seed: keras.random.SeedGenerator) -> Tensor:
        return ops.one_hot(keras.random.randint((count,), 0, self.size, seed=seed), self.size)


def get_default_prior(config: Config, code: str) -> Prior:
    """Returns the prior of one of `CODES` for a model without a custom one."""
    if code != "content":
        return Gaussian(config.get_domain_value("style_size", code[-1]))
    prior_class = Categorical if config.content_prior == "categorical" else Gaussian
    return prior_class(config.content_length)


def get_config_overrides(priors: Mapping[str, Prior]) -> dict[str, Any]:
    """Returns the config fields that custom priors determine."""
    overrides: dict[str, Any] = {}
    for code, prior in priors.items():
        if code not in CODES:
            raise InputError(f"The keys of `priors` must be {', '.join(CODES)}, got {code!r}.")
        if code != "content":
            overrides[f"style_size_{code[-1]}"] = prior.size
        elif isinstance(prior, Categorical):
            overrides |= {"content_prior": "categorical", "num_classes": prior.size}
        else:
            overrides |= {"content_prior": "gaussian", "content_size": prior.size}
    return overrides
