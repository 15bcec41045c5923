"""Parses the domain names "a" and "b", directions, and two-domain training data."""

from typing import Any

from tfdomains.errors import InputError

DIRECTIONS = ("a_to_b", "b_to_a")


def validate_domain(domain: str) -> None:
    if domain not in ("a", "b"):
        raise InputError(f"domain must be a or b, got {domain!r}.")


def parse_direction(direction: str) -> tuple[str, str]:
    """Returns the source and target of "a_to_b" or "b_to_a"."""
    if direction not in DIRECTIONS:
        raise InputError(f"direction must be a_to_b or b_to_a, got {direction!r}.")
    return direction[0], direction[-1]


def split_domains(data: Any) -> tuple[Any, Any]:
    """Returns the two domains' parts of one element of the training data."""
    parts = [part for part in data if part is not None] if isinstance(data, tuple | list) else []
    if len(parts) == 1:  # Keras wraps arrays as (x,) or (x, None, None).
        return split_domains(parts[0])
    if len(parts) != 2:
        raise InputError("Train on both domains at once: fit(tf.data.Dataset.zip(a, b)).")
    return parts[0], parts[1]
