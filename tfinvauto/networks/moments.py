"""Lets the tiles of one image share the moments that layers compute over a whole input."""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any

from keras import ops

from tfdomains.types import Tensor

_CACHE: contextvars.ContextVar[dict[int, Any] | None] = contextvars.ContextVar(
    "cache", default=None
)


@contextlib.contextmanager
def share_statistics() -> Iterator[None]:
    """Makes each layer cache the moments of its first batch, and reuse them."""
    token = _CACHE.set({})
    try:
        yield
    finally:
        _CACHE.reset(token)


def get_cached_moments(layer: object, inputs: Tensor) -> tuple[Tensor, Tensor] | None:
    """Returns each channel's mean and variance, or None outside `share_statistics`."""
    if (cached := _CACHE.get()) is None:
        return None
    if id(layer) not in cached:
        cached[id(layer)] = ops.moments(inputs, axes=(0, 1, 2))
    return cached[id(layer)]
