"""The hyperparameters that every model has, and recipes as presets of them."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, Self

from tfdomains.config import Options, option, validate_names
from tfdomains.data import value_ranges


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelConfig(Options):
    """A model's hyperparameters. Field defaults are the `default` recipe."""

    # For each other recipe, the values that differ from the field defaults.
    RECIPES: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    # Prefixes of the fields that a warm start does not inherit, because the new data sets them.
    NOT_INHERITED: ClassVar[tuple[str, ...]] = ("channels_", "levels_", "seed")

    recipe: str = option(
        "default", "Our best configuration, or the published one.", choices=("default", "paper")
    )
    seed: int = option(
        0, "Seed of the initial weights, data order and noise.", minimum=0, maximum=2**31 - 1
    )
    levels_a: str = option(
        "", "Value range LOW,HIGH[,float32] of A's files if they exceed 8 bits; inferred if unset."
    )
    levels_b: str = option("", "Value range of domain B's files.")

    def __post_init__(self) -> None:
        super().__post_init__()
        for domain in "ab":
            self.get_value_range(domain)

    @property
    def default_steps(self) -> int:
        """The length of a run that has no limit of its own."""
        raise NotImplementedError

    def get_value_range(self, domain: str) -> value_ranges.ValueRange:
        return value_ranges.parse_range(self.get_domain_value("levels", domain))

    def get_domain_value(self, name: str, domain: str) -> Any:
        """Returns a per-domain field: `get_domain_value("channels", "a")` is `channels_a`."""
        return getattr(self, f"{name}_{domain}")

    @classmethod
    def create(cls, **overrides: Any) -> Self:
        """Returns the config of the recipe that `overrides` select, with `overrides` applied."""
        validate_names([cls], overrides)
        return cls(**{**cls.get_preset(overrides), **overrides})

    @classmethod
    def migrate_values(cls, stored: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the config values of any released format, with the meaning that they had."""
        return dict(stored)

    @classmethod
    def get_preset(cls, overrides: Mapping[str, Any]) -> Mapping[str, Any]:
        """Returns the values in which the selected recipe differs from the field defaults."""
        return cls.RECIPES.get(overrides.get("recipe", ""), {})
