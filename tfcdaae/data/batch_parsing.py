"""Parses one element of the data that `fit` and `evaluate` receive."""

from typing import Any, NamedTuple

from keras import ops

from tfcdaae.config import TaskConfig, resolve_task
from tfdomains import domains
from tfdomains.errors import InputError
from tfdomains.types import Tensor


class Batch(NamedTuple):
    """One domain's examples."""

    domain: str
    images: Tensor  # At the generators' output size.
    inputs: Tensor  # The images at the encoder's size, or a frozen backbone's features.
    labels: Tensor  # One-hot, with a row of zeros for an unlabeled image.
    any_labeled: bool  # These two are static.
    any_unlabeled: bool

    @property
    def other_domain(self) -> str:
        return "b" if self.domain == "a" else "a"

    @property
    def labeled_mask(self) -> Tensor:
        return ops.sum(self.labels, axis=-1)


def make_batch(
    domain: str,
    images: Tensor,
    inputs: Tensor,
    label_ids: Tensor | None,
    task: str,
    config: TaskConfig,
) -> Batch:
    """`label_ids` is None if the task reads no labels of `domain`."""
    is_partial = task == "semi_supervised" or (task, domain) == ("adapt", "b")
    has_labels = label_ids is not None
    label_ids = label_ids if has_labels else ops.full(ops.shape(images)[:1], -1, "int32")
    labels = ops.one_hot(label_ids, config.num_classes)
    return Batch(domain, images, inputs, labels, has_labels, is_partial or not has_labels)


def is_single_domain(data: Any) -> bool:
    """Returns whether `data` is (images, labels), which counts as domain B."""
    _, second = domains.split_domains(data)
    return hasattr(second, "shape") and len(second.shape) <= 2


def parse_domains(data: Any) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Returns each domain's images or `embed` result, and the label IDs of those with labels."""
    parts = domains.split_domains(data)
    images, label_ids = {}, {}
    for domain, part in [("b", parts)] if is_single_domain(data) else zip("ab", parts, strict=True):
        is_pair = isinstance(part, tuple | list)
        is_other_dict = isinstance(part, dict) and part.keys() != {"images", "features"}
        if is_other_dict or (is_pair and len(part) != 2):
            raise InputError("Each domain must be images, or (images, labels).")
        images[domain], labels = part if is_pair else (part, None)
        if labels is None:
            continue
        if tuple(labels.shape[1:]) not in ((), (1,)):
            raise InputError("Labels must be one class index for each image, not one-hot.")
        label_ids[domain] = ops.cast(ops.reshape(labels, (-1,)), "int32")
    return images, label_ids


def select_labels(
    label_ids: dict[str, Tensor], config: TaskConfig
) -> tuple[str, dict[str, Tensor]]:
    """Returns the resolved task, and the labels that it may read."""
    readable = {d: labels for d, labels in label_ids.items() if d in config.labeled_domains}
    return resolve_task(config.task, "a" in readable, "b" in readable), readable


def get_images(batch: Any) -> Tensor:
    return batch["images"] if isinstance(batch, dict) else batch
