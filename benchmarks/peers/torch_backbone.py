"""Times a Transformers image encoder on a directory, reading included, as one JSON line.

python torch_backbone.py facebook/dinov2-small DIR
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import timing
import torch
import transformers
from PIL import Image

BATCH_SIZE, IMAGE_SIZE = 8, 224


def main(name: str, directory: str) -> None:
    model = transformers.AutoModel.from_pretrained(name)
    model, paths = getattr(model, "vision_model", model), sorted(Path(directory).rglob("*.jpg"))

    @torch.inference_mode()
    def embed_files(batch: list[Path]) -> torch.Tensor:
        images = [Image.open(path).resize((IMAGE_SIZE, IMAGE_SIZE)) for path in batch]
        return model(torch.tensor(np.stack(images)).permute(0, 3, 1, 2) / 127.5 - 1).pooler_output

    embed_files(paths[:BATCH_SIZE])
    start_time = time.perf_counter()
    for start in range(0, len(paths), BATCH_SIZE):
        embed_files(paths[start : start + BATCH_SIZE])
    seconds = (time.perf_counter() - start_time) / len(paths)
    print(json.dumps({"image_seconds": seconds, "peak_megabytes": timing.get_peak_megabytes()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
