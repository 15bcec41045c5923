"""Validates class names, and converts them to the label ids that training and scoring use."""

import collections
import difflib
import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from tfdomains import console
from tfdomains.data import sampling, text_matching
from tfdomains.data.sources.image_source import UNLABELED, sort_class_names
from tfdomains.errors import InputError

_TRAIN_SPLIT = re.compile(r"train(?:ing)?(?:set|data|images)?[ab]?|train\d{4}")
_OTHER_SPLIT = re.compile(
    r"(?:val|valid|validation|dev|eval|evaluation|test|testing|holdout)(?:set|data|images|[ab]|\d{4})?"
)
_MAX_LISTED_CLASSES = 100
_MIN_MISSPELLING_SIMILARITY = 0.8


def encode_labels(classes: Sequence[str | None], names: Sequence[str], spec: str) -> np.ndarray:
    """Returns each image's index in `names`, or UNLABELED."""
    label_ids: dict[str | None, int] = {None: UNLABELED} | {n: i for i, n in enumerate(names)}
    if unknown := sort_class_names([name for name in set(classes) if name not in label_ids]):
        _check_split_names(unknown, [], spec)
        _check_spellings({"the model": names}, {spec: unknown})
        raise InputError(
            f"{spec} has the class {unknown[0]!r}, which the model does not know. Its classes "
            f"are {format_class_names(names)}."
        )
    return np.array([label_ids[name] for name in classes], np.int32)


def replace_unknown(
    classes: Sequence[str | None], names: Sequence[str], spec: str
) -> list[str | None]:
    """Replaces each class that is not in `names` with the last name, which stands for unknown."""
    if unknown := set(classes) - {None, *names}:
        listed = sort_class_names(list(unknown))
        _check_split_names(listed, [], spec)
        _check_spellings({"the model": names[:-1]}, {spec: listed})
        console.log_info(f"These classes of {spec} count as unknown: {format_class_names(listed)}.")
    return [names[-1] if name in unknown else name for name in classes]


def restore_spellings(classes: Sequence[str | None], known: Sequence[str]) -> list[str | None]:
    """Undoes what programs do to a table's labels: 007 saved as 7 or 7.0, and Unknown capitalized.

    The last of `known` is the label for unknown.
    """
    by_number = collections.defaultdict(list)
    for name in filter(str.isdecimal, known):
        by_number[int(name)].append(name)
    spellings: dict[str | None, str] = {}
    for name in sort_class_names(list(set(classes) - set(known))):
        match = re.fullmatch(r"(\d+)(?:[.,]0*)?", name)
        if len(candidates := by_number[int(match[1])] if match else []) > 1:
            raise InputError(f"The label {name!r} could be any of {', '.join(candidates)}.")
        if candidates or name.casefold() == known[-1]:
            spellings[name] = candidates[0] if candidates else known[-1]
    return [spellings.get(name, name) for name in classes]


def report_new_classes(known: Sequence[str], new: Sequence[str], spec: str) -> None:
    """Logs the classes that `spec` adds, and the known ones that they may be misspellings of."""
    for name in new:
        if similar := difflib.get_close_matches(name, known, 1, _MIN_MISSPELLING_SIMILARITY):
            console.log_warning(f"{name!r} of {spec} is a new class. Did you mean {similar[0]!r}?")
    if new:
        console.log_info(f"{spec} adds these classes: {format_class_names(new)}.")


def check_class_names(
    classes_by_spec: Mapping[str, Sequence[str | None]],
    image_names_by_spec: Mapping[str, Sequence[str]],
) -> None:
    """Raises `InputError` for split names as classes, and for two spellings of one class.

    Args:
        classes_by_spec: The class of each image, for each source whose labels are read.
        image_names_by_spec: Those sources' image names, which show nested class directories.
    """
    names_by_spec = {spec: sort_class_names(classes) for spec, classes in classes_by_spec.items()}
    for spec, names in names_by_spec.items():
        _check_split_names(names, image_names_by_spec[spec], spec)
    _check_spellings({}, names_by_spec)


def format_class_names(names: Sequence[str]) -> str:
    remainder = len(names) - _MAX_LISTED_CLASSES
    return ", ".join(names[:_MAX_LISTED_CLASSES]) + f" and {remainder} more" * (remainder > 0)


def subsample_labels(labels: np.ndarray, per_class: int, seed: int, domain: str) -> np.ndarray:
    """Returns `labels` with only `per_class` random labels of each class kept (Sec. 4.1.2)."""
    subsampled = np.full_like(labels, UNLABELED)
    shuffled = sampling.make_rng(seed, f"labelled_{domain}").permutation(len(labels))
    for label in np.unique(labels):
        subsampled[shuffled[labels[shuffled] == label][:per_class]] = label
    return subsampled


def _check_split_names(names: Sequence[str], image_names: Iterable[str], spec: str) -> None:
    """`train` alone is a vehicle and `test` a result, so one split name needs more evidence."""
    keys = {name: _get_class_key(name) for name in names}
    train = [name for name, key in keys.items() if _TRAIN_SPLIT.fullmatch(key)]
    splits = train + [name for name, key in keys.items() if _OTHER_SPLIT.fullmatch(key)]
    nested = {tuple(name.split("/")[:2]) for name in image_names if name.count("/") > 1}
    only_train_is_nested = len(nested) > 1 and {parent for parent, _ in nested} <= set(train)
    has_train_split = (train and len(splits) > 1) or (only_train_is_nested and len(names) == 2)
    if has_train_split or 0 < len(splits) == len(names):
        raise InputError(
            f"{spec} has the classes {', '.join(splits)}, which are names of splits. Give the "
            f"directory of one split, such as {spec.rstrip('/')}/{splits[0]}."
        )


def _check_spellings(
    accepted: Mapping[str, Sequence[str]], checked: Mapping[str, Sequence[str]]
) -> None:
    """Raises if a name in `checked` is another spelling of a name there or in `accepted`."""
    first_uses = {_get_class_key(n): (n, owner) for owner, names in accepted.items() for n in names}
    for owner, names in checked.items():
        for name in names:
            first, first_owner = first_uses.setdefault(_get_class_key(name), (name, owner))
            if first != name:
                looks_same = len({*map(text_matching.normalize_typography, (first, name))}) == 1
                quote = ascii if looks_same else repr
                raise InputError(
                    f"The classes {quote(first)} of {first_owner} and {quote(name)} of {owner} "
                    "differ only in case, separators or Unicode form: use one spelling, or "
                    "distinct names."
                )


def _get_class_key(name: str) -> str:
    """Drops separators, except for signs and between digits: B-, -1 and 1_10 are not B, 1, 11_0."""
    key = text_matching.get_match_key(name).strip("_")
    key = re.sub(r"(?<=\d)[\s_-]+(?=\d)", "/", key)
    return re.sub(r"(?<=[^\W_])[\s_.-]+(?=[^\W\d_])|(?<=[^\W\d_])[\s_-]+(?=\d)", "", key) or name
