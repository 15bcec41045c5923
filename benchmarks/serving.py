"""Times every signature of a run's SavedModel, on small requests and ten times larger ones.

python benchmarks/serving.py RUN...
"""

import functools
import io
import statistics
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np
import timing
from PIL import Image
from sklearn import datasets

import tfcdaae
import tfinvauto
from tfdomains.export import saved_model
from tfdomains.saving.run_directory import RunDirectory

BATCH_SIZES = 4, 40
PHOTO_SIZES = (640, 360), (2024, 1138)


def encode_jpeg(size: tuple[int, int]) -> bytes:
    photo = Image.fromarray(datasets.load_sample_image("china.jpg"))
    photo.resize(size).save(file := io.BytesIO(), "jpeg")
    return file.getvalue()


def measure_milliseconds(call: functools.partial) -> str:
    return f"{1000 * statistics.median(timeit.repeat(call, number=1, repeat=9)):.1f}"


def main(run_directory: str, directory: Path) -> None:
    is_invauto = RunDirectory(run_directory).read_config()["model"] == "invauto"
    model = (tfinvauto.load_model if is_invauto else tfcdaae.load_model)(run_directory)
    model.export(directory / "1")
    timing.print_header(f"{type(model).__name__}, ms", "Small", "Ten times larger")
    with saved_model.open_session(directory / "1") as predict:
        for name, endpoint in model.get_serving_signatures().items():
            if not endpoint.expected_outputs:
                continue
            example = endpoint.example_inputs
            batches = [
                {key: np.repeat(value[:1], batch_size, axis=0) for key, value in example.items()}
                for batch_size in BATCH_SIZES
            ]
            calls = {name: [functools.partial(predict, name, batch) for batch in batches]}
            if name in ("a_to_b_tensor", "classify_tensor"):
                method = getattr(model, "classify", model.translate)
                calls[f"model.{method.__name__}"] = [
                    functools.partial(method, batch["images"]) for batch in batches
                ]
            if "image_bytes" in example:
                calls[f"{name}, one photograph"] = [
                    functools.partial(predict, name, {"image_bytes": [encode_jpeg(size)]})
                    for size in PHOTO_SIZES
                ]
            for title, pair in calls.items():
                timing.print_row(title, *map(measure_milliseconds, pair))


if __name__ == "__main__":
    for run_directory in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as temporary_directory:
            main(run_directory, Path(temporary_directory))
