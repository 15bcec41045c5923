"""An annotated data set: the formats that it has, its training images, and its defects."""

import itertools
from collections.abc import Iterator
from pathlib import Path

from tfdomains import console
from tfdomains.data import image_io
from tfdomains.data.annotations import base, coco, mask_files, split_lists, splits, voc, yolo
from tfdomains.data.annotations.file_tree import FileTree
from tfdomains.errors import InputError

FORMATS = "YOLO, COCO JSON, Pascal VOC, images beside masks, or class directories"
_MAX_NAMED_ERRORS = 5


class AnnotatedDataset:
    """A tree may have several formats at once, as VOC has boxes, masks and split lists.

    Args:
        tree: The files.
        yolo_config: The path of data.yaml, if there is one.
        domain: "a" or "b", which selects between `trainA` and `trainB`.

    Attributes:
        formats: The annotations that are present. Class directories have none.
        format_name: Their names, for messages.
        training_images: The images outside the validation and test splits, sorted.
    """

    def __init__(self, tree: FileTree, yolo_config: Path | None, domain: str) -> None:
        self.tree = tree
        labels = yolo.YoloAnnotations(tree, yolo_config)
        candidates = (
            labels,
            coco.CocoAnnotations(tree),
            voc.VocAnnotations(tree),
            mask_files.MaskAnnotations(tree),
        )
        self.formats: list[base.Annotations] = [f for f in candidates if f.is_present()]
        self.format_name = " and ".join(f.NAME for f in self.formats) or "class directories"
        self._has_annotation_files = bool(self.formats)
        label_files = itertools.chain(labels.index_files, *labels.sidecars.values())
        if (lists := split_lists.SplitLists(tree, set(label_files))).is_present():
            self.formats.append(lists)

        listed = next((f.listed_images for f in self.formats if f.listed_images is not None), None)
        if listed is None:
            names = {image: tree.get_name(image) for image in tree.images}
            listed = set(splits.select_training_images(names, domain, not self.formats))
        exclusive = listed.difference(*(f.held_out_images for f in self.formats))
        self._is_all_held_out = not exclusive
        self.training_images = sorted(exclusive or listed)

    def get_class_name(self, image: Path) -> str | None:
        """Returns the first directory below any split's, unless files hold the annotations."""
        directories = self.tree.get_name(image).split("/")[:-1]
        if len(directories) > 1 and splits.get_split_kind(directories[0]):
            del directories[0]
        return directories[0] if directories and not self._has_annotation_files else None

    def select_annotated_images(self) -> list[Path]:
        """Returns the training images, except those of directories without any annotation.

        Raises:
            InputError: There are none, or they or their annotations have defects.
        """
        if self._is_all_held_out:
            raise InputError(
                f"{self.tree.root} has no training image that is not also in a validation or "
                "test split."
            )
        if self._has_annotation_files:
            annotated = set().union(*(f.annotated_images for f in self.formats))
            directories = {image.parent for image in annotated}
            images = [image for image in self.training_images if image.parent in directories]
            images = images or self.training_images
        else:
            images = self._select_classified_images()
            annotated = set(images)
        errors = self._find_errors(images, annotated)
        if named := list(itertools.islice(errors, _MAX_NAMED_ERRORS)):
            omitted_count = sum(1 for _ in errors)
            raise InputError(
                f"{self.tree.root} ({self.format_name}) has {len(named) + omitted_count} "
                f"error(s). {' '.join(named)}{f' And {omitted_count} more.' * bool(omitted_count)}"
            )
        if omitted := sorted({*self.training_images} - {*images}):
            console.log_warning(
                f"{len(omitted)} image(s) are in directories without annotations, and are only "
                f"copied, for example {self.tree.get_name(omitted[0])}."
            )
        return images

    def read_shapes(self, image: Path) -> Iterator[base.Shape]:
        return itertools.chain.from_iterable(f.read_shapes(image) for f in self.formats)

    def _select_classified_images(self) -> list[Path]:
        images = [image for image in self.training_images if self.get_class_name(image)]
        for path in self.tree.select_files(".json", ".txt", ".xml"):
            if self.tree.has_image(path.stem):
                raise InputError(f"{path} annotates an image in an unknown format. Use {FORMATS}.")
        if len(set(map(self.get_class_name, images))) < 2:
            raise InputError(
                f"{self.tree.root} has no annotations: expected {FORMATS}. The translate command "
                "takes images without annotations."
            )
        return images

    def _find_errors(self, images: list[Path], annotated: set[Path]) -> Iterator[str]:
        readable = []
        for image in console.show_progress(images, desc="Checking", unit="image"):
            try:
                image_io.check_header(image)
                readable.append(image)
            except image_io.UnreadableImageError as error:
                yield str(error)
            if image not in annotated:
                yield f"{self.tree.get_name(image)} has no annotation."
        for annotations in self.formats:
            yield from annotations.find_errors(readable)
