"""Times one model's `fit` step and inference in float32, and prints them as a line of JSON.

python benchmarks/models.py invauto '{"recipe": "paper"}' --size 128 --batch 1
"""

import argparse
import json
import statistics
import time
import timeit

import keras
import numpy as np
import tensorflow as tf

import tfcdaae
import tfinvauto
from tfdomains.training import distribute

WARMUP_COUNT = 2


def measure_step_seconds(model: keras.Model, batch: object, step_count: int) -> float:
    end_times: list[float] = []
    timer = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: end_times.append(time.perf_counter())
    )
    model.compile()
    model.progress.assign(0.5)  # After any source-only phase.
    data = tf.data.Dataset.from_tensors(batch).repeat(WARMUP_COUNT + step_count)
    model.fit(data, callbacks=[timer], shuffle=False, verbose=0)
    return statistics.median(np.diff(end_times)[-step_count:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=["invauto", "cdaae"])
    parser.add_argument("options", type=json.loads)
    parser.add_argument("--size", type=int, required=True)
    parser.add_argument("--batch", type=int, required=True)
    parser.add_argument("--steps", type=int, default=0, help="Steps to time, instead of inference.")
    args = parser.parse_args()

    rng = np.random.default_rng(0)
    a, b = rng.uniform(-1, 1, (2, args.batch, args.size, args.size, 3)).astype("float32")
    model: keras.Model
    batch: tuple
    if args.steps and (args.model == "cdaae" or args.options.get("recipe") != "paper"):
        distribute.configure_devices("one_device", has_small_operations=True)  # As `train` does.
    if args.model == "invauto":
        model = tfinvauto.InvAuto(**args.options)
        batch, infer = (a, b), model.translate
    else:
        model, labels = tfcdaae.CDAAE(**args.options), rng.integers(10, size=args.batch)
        batch, infer = ((a, labels), (b, labels)), model.classify
    if args.steps:
        seconds = measure_step_seconds(model, batch, args.steps)
    else:
        seconds = statistics.median(
            timeit.repeat(lambda: infer(a), number=1, repeat=32)[WARMUP_COUNT:]
        )
    print(json.dumps({"seconds": seconds}))


if __name__ == "__main__":
    main()
