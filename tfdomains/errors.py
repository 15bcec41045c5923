"""The exception for invalid user input."""

import re


class InputError(ValueError):
    """Invalid data, option or path. Commands print it as one line, with no traceback."""


def get_first_sentence(message: str) -> str:
    """Returns the first sentence of a library's error message, to quote in an `InputError`."""
    return re.split(r"\. |\n", message)[0].rstrip(".")
