"""Times a frozen backbone for each image of a directory, without a cache, as one JSON line.

    python benchmarks/backbones.py hf://facebook/dinov2-small DIR files|arrays

`files` is the route of `train` and `classify`. `arrays` is `model.classify`, which has no int8.
"""

import json
import os
import sys
import tempfile
import time

import tfcdaae
from tfcdaae.features.extraction import FeatureExtractor
from tfdomains.data.image_dataset import ImageDataset
from tfdomains.data.sources import specs

WARMUP_COUNT = 16


def main(preset: str, directory: str, interface: str) -> None:
    model, source = tfcdaae.CDAAE(backbone=preset), specs.open_source(directory)
    image_spec = model.config.get_image_spec("b")
    extractor = FeatureExtractor(model.backbone, allows_int8=True, writes_cache=False)
    seconds = 0.0
    for indices in range(WARMUP_COUNT), range(len(source)):
        start_time = time.perf_counter()
        if interface == "files":
            extractor.extract_features(source, indices, image_spec)
        else:
            model.classify(ImageDataset(source, image_spec).load_batch(indices)[0])
        seconds = (time.perf_counter() - start_time) / len(indices)
    print(json.dumps({"seconds": seconds}))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache_directory:
        os.environ["TFDOMAINS_CACHE_DIR"] = cache_directory
        main(*sys.argv[1:])
