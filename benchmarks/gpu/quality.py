"""Trains one model on Keras's JAX backend, with the batches of `bin/train`.

    python benchmarks/gpu/quality.py invauto '{"recipe": "paper"}' DATAROOT --steps 20000 --output O
    python benchmarks/gpu/quality.py cdaae '{"task": "adapt"}' A.npz B.npz --steps 5000 --batch 100

It evaluates the final weights. InvAuto writes its test translations to O/a_to_b and O/b_to_a, for
score.py. CDAAE reports its accuracy on both test splits. The last line printed is JSON.
"""

import argparse
import json
import math
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

os.environ["KERAS_BACKEND"] = "jax"

import numpy as np
from jax_trainer import Trainer
from PIL import Image

import tfcdaae
from tfcdaae.data import domain_dataset
from tfcdaae.options import LabelOptions
from tfdomains.data.image_dataset import ImageDataset
from tfdomains.data.sources import specs
from tfdomains.domains import DIRECTIONS, parse_direction
from tfinvauto.training import InvAutoTask


def run_training(
    model, get_batch: Callable[[int], object], args: argparse.Namespace
) -> dict[str, object]:
    trainer, start_time = Trainer(model), time.monotonic()
    while (time_fraction := (time.monotonic() - start_time) / 60 / args.max_minutes) < 1:
        if trainer.step_count == args.steps:
            break
        logs = trainer.train_step(
            get_batch(trainer.step_count), max(time_fraction, trainer.step_count / args.steps)
        )
    result: dict[str, object] = {"steps": trainer.step_count, "skipped": trainer.sync_variables()}
    return result | {name: round(float(value), 4) for name, value in logs.items()}


def benchmark_invauto(args: argparse.Namespace) -> dict[str, object]:
    (dataroot,) = args.data
    with tempfile.TemporaryDirectory() as run_directory:  # A task requires it, but writes nothing.
        task = InvAutoTask(
            run_dir=run_directory,
            dataroot=dataroot,
            batch_size=args.batch,
            strategy="one_device",
            **{name: value for name, value in args.options.items() if name != "dtype"},
        )
    model = task.build_model(args.options.get("dtype", "float32"))
    result = run_training(model, task.get_batch, args)
    for direction in DIRECTIONS:
        source, _ = parse_direction(direction)
        directory = Path(specs.find_domain_directory(dataroot, "test", source))
        images = ImageDataset(
            specs.open_source(str(directory)), model.config.get_image_spec(source)
        )
        (args.output / direction).mkdir(parents=True, exist_ok=True)
        outputs = model.translate(images.load_batch(images.valid_indices)[0], direction)
        for path, pixels in zip(sorted(directory.iterdir()), outputs, strict=True):
            Image.fromarray(pixels.squeeze()).save(args.output / direction / f"{path.stem}.png")
    return result


def benchmark_cdaae(args: argparse.Namespace) -> dict[str, object]:
    a, b = (specs.open_source(f"{path}:train") for path in args.data)
    inferred = a.infer_image_format("a") | b.infer_image_format("b")
    if args.options.get("recipe") == "paper":
        inferred["relabel_every"] = math.ceil(len(b) / args.batch)
    model = tfcdaae.CDAAE(**inferred | args.options)
    config = model.config
    datasets = [
        domain_dataset.open_domain(name, data, labels, config, LabelOptions(), args.batch)
        for name, data, labels in [("a", a, a.get_labels()), ("b", b, None)]
    ]
    result = run_training(
        model,
        lambda step: tuple(d.get_batch(config.seed, step, slice(None)) for d in datasets),
        args,
    )
    for name, path in zip("ab", args.data, strict=True):
        test = specs.open_source(f"{path}:test")
        images = ImageDataset(test, config.get_image_spec(name)).load_batch(np.arange(len(test)))[0]
        is_correct = model.classify(images, name).argmax(axis=1) == np.array(test.get_labels(), int)
        result[f"accuracy_{name}"] = round(100 * is_correct.mean(), 2)
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=["invauto", "cdaae"])
    parser.add_argument("options", type=json.loads)
    parser.add_argument("data", nargs="+")
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--max_minutes", type=float, default=math.inf)
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--output", type=Path)
    args = parser.parse_args()
    print(json.dumps({"invauto": benchmark_invauto, "cdaae": benchmark_cdaae}[args.model](args)))


if __name__ == "__main__":
    main()
