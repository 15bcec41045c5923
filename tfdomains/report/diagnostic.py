"""A message about a model's quality, for the report and the console."""

from typing import NamedTuple


class Diagnostic(NamedTuple):
    text: str
    is_failure: bool = False
