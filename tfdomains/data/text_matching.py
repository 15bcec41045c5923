"""Comparison of names that users typed, or that passed through other programs and file systems."""

import unicodedata

DASHES = "\u2010\u2011\u2012\u2013\u2014\u2015\u2212"
SINGLE_QUOTES = "\u2018\u2019\u201a\u201b"
DOUBLE_QUOTES = "\u201c\u201d\u201e\u201f\u00ab\u00bb"
_INVISIBLE = "\u00ad\u200b\u200e\u200f\u202a\u202c\u2060\ufeff"
_TO_ASCII = str.maketrans(
    dict.fromkeys(DASHES, "-")
    | dict.fromkeys(SINGLE_QUOTES, "'")
    | dict.fromkeys(DOUBLE_QUOTES, '"')
    | dict.fromkeys(_INVISIBLE, "")
)


def normalize_typography(text: str) -> str:
    """Returns `text` in NFKC, with ASCII dashes, quotes and spaces, and stripped."""
    return unicodedata.normalize("NFKC", text.translate(_TO_ASCII)).strip()


def get_match_key(text: str) -> str:
    """Returns a key that ignores case, Unicode form, typography and enclosing quotes."""
    return normalize_typography(text.casefold()).strip("'\" ")
