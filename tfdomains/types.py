"""Type aliases."""

import os
from typing import Any

Tensor = Any  # Keras leaves the type to its backend.
type Shape = tuple[int | None, ...]
type Size = tuple[Any, Any]  # Height and width, as integers or scalar tensors.
type PathLike = str | os.PathLike[str]
