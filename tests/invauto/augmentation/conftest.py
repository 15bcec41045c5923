import json

import numpy as np
import pytest
from PIL import Image

from tfdomains.data.image_spec import ImageSpec
from tfdomains.data.sources import specs
from tfinvauto.augmentation.plan import Plan


@pytest.fixture
def write_tree(tmp_path, rng):
    """Writes {name: content} to `tmp_path / "in"`. None is a photo of 28x20, and a dict is JSON."""

    def write(files):
        for name, content in files.items():
            path = tmp_path / "in" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if content is None:
                content = rng.integers(0, 256, (20, 28, 3), np.uint8)
            if isinstance(content, np.ndarray):
                Image.fromarray(content).save(path)
            else:
                content = json.dumps(content) if isinstance(content, dict) else content
                path.write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / "in"

    return write


@pytest.fixture
def duplicate_images(tmp_path):
    """Writes the planned data set without a model: each image's 2 copies are the image itself."""

    def duplicate(input):
        dataset, output = specs.open_dataset(str(input), "a"), tmp_path / "out"
        plan = Plan(dataset, dataset.select_annotated_images(), 2, ImageSpec(8, 3))
        for name in *plan.translations, *plan.files, *plan.index_files:
            (output / name).parent.mkdir(parents=True, exist_ok=True)
        for name, source in plan.translations.items():
            source.copy(output / name)
        for name, file in (plan.files | plan.index_files).items():
            file.write(file.source, output / name)
        specs.open_dataset(str(output), "a").select_annotated_images()  # The output is valid too.
        return output

    return duplicate


@pytest.fixture(scope="session")
def read_tree():
    """Returns {relative path: content} of a directory's files, except the hidden ones."""

    def read(root):
        files = {p.relative_to(root).as_posix(): p for p in root.rglob("*") if p.is_file()}
        return {name: p.read_bytes() for name, p in files.items() if "/." not in f"/{name}"}

    return read
