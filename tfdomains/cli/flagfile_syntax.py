"""Parses the lines of a flagfile, including the typography that editors and web pages add."""

import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from tfdomains.data import text_matching
from tfdomains.data.text_matching import normalize_typography
from tfdomains.errors import InputError

_QUOTES = "'\"" + text_matching.SINGLE_QUOTES + text_matching.DOUBLE_QUOTES
_NO_BREAK_SPACES = str.maketrans(dict.fromkeys("\u00a0\u2007\u202f", " "))


class FlagfileArgument(str):
    """`--name=value`, with its flagfile's `path`, and its line's `location` for messages."""

    path: Path
    location: str


def read_flagfile(path: Path) -> Iterator[FlagfileArgument]:
    if not path.is_file():
        raise InputError(f"The flagfile {path} does not exist.")
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        line_number = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line_number}: save the flagfile as UTF-8.") from None
    for line_number, line in enumerate(lines, 1):
        if normalize_typography(line)[:1] not in ("", "#"):
            location = f"{path}, line {line_number}"
            argument = FlagfileArgument(_parse_line(line, location))
            argument.path, argument.location = path, location
            yield argument


def _parse_line(line: str, location: str) -> str:
    name, separator, value = line.partition("=")
    if not (match := re.fullmatch(r"--?([\w-]+)", normalize_typography(name))):
        raise InputError(f"{location}: write one --name=value, or a # comment, got {line!r}.")
    value = _strip_invisible(value)
    if quoted := re.fullmatch(f"[{_QUOTES}](.*)[{_QUOTES}]", value):
        has_more, value = re.search(r"""["'] +(#|--?\w)""", normalize_typography(value)), quoted[1]
    else:
        has_more = re.search(r" (#|--|-\w+=)", normalize_typography(value))
    if has_more:
        raise InputError(f"{location}: put each flag and each # comment on its own line.")
    if not quoted and value.startswith(tuple(_QUOTES)):
        raise InputError(f"{location}: the quote in {value} is not closed.")
    return f"--{match[1].lower()}{separator}{_match_existing_path(value)}"


def _strip_invisible(text: str) -> str:
    visible = [index for index, character in enumerate(text) if normalize_typography(character)]
    return text[visible[0] : visible[-1] + 1] if visible else ""


def _match_existing_path(value: str) -> str:
    """Respells each non-ASCII path component as the existing entry that looks the same.

    Other components get NFC and ordinary spaces, as a keyboard would type them.
    """
    result = ""
    for part in re.split("([/:])", value):
        directory = Path(os.path.expanduser(result))
        if not part.isascii() and not os.path.lexists(directory / part):
            entries = os.listdir(directory) if os.access(f"{directory}/", os.R_OK) else []
            key = normalize_typography(part)
            matches = [entry for entry in entries if normalize_typography(entry) == key]
            typed = unicodedata.normalize("NFC", part.translate(_NO_BREAK_SPACES))
            part = matches[0] if len(matches) == 1 else typed
        result += part
    return result
