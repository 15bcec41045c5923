"""Target accuracy of `bin/train --task=adapt` beside training on the source alone.

    python benchmarks/adaptation.py SOURCE.npz TARGET.npz CASES SEEDS [FLAGS]

CASES is a comma-separated subset of whole, skewed, lacking, rare and tiny. SEEDS is a count. Each
run prints a JSON line with its scores on the target's test split. photos.py covers photographs.
"""

import contextlib
import io
import itertools
import json
import sys
import tempfile

import numpy as np

from tfcdaae.cli import train
from tfcdaae.training import CDAAETask
from tfdomains.cli import common, flags
from tfdomains.training import trainer

TINY_TARGET_COUNT = 50


def make_case_masks(case, source, target, test, seed):
    """Returns, for each of three label arrays, a Boolean mask of the examples that `case` uses."""
    rng = np.random.default_rng(seed)
    classes = rng.permutation(source.max() + 1)
    masks = [np.ones(len(labels), bool) for labels in (source, target, test)]
    if case in ("skewed", "lacking"):
        for mask, labels in zip(masks[1:], (target, test), strict=True):
            random_values = np.random.default_rng(seed).random(len(labels))
            mask &= np.isin(labels, classes[::2]) | (random_values < 0.1 * (case == "skewed"))
    elif case == "rare":
        masks[0][rng.permutation(np.flatnonzero(source == classes[0]))[3:]] = False
    elif case == "tiny":
        masks[1][rng.permutation(len(target))[TINY_TARGET_COUNT:]] = False
        masks[2] = ~masks[1] if test is target else masks[2]
    return masks


def train_model(arrays, options):
    """Returns the selected model, and the run's first diagnostic up to its colon."""
    with tempfile.TemporaryDirectory() as directory, contextlib.redirect_stdout(io.StringIO()):
        np.savez(f"{directory}/data.npz", **arrays)
        data = {f"data_{domain}": f"{directory}/data.npz:{domain}" for domain in "ab"}
        task = CDAAETask(**options | data | {"run_dir": f"{directory}/run"})
        model = trainer.train_and_load_model(task)
        diagnostic = json.loads(task.directory.status.read_text())["findings"][0][0]
    return model, diagnostic.split(":")[0]


def score_model(model, images, labels):
    """Returns the accuracy and the expected calibration error, in percent."""
    images = images.reshape(*images.shape[:3], -1)
    batches = np.array_split(images, -(-len(images) // 100))
    probabilities = np.concatenate([model.classify(batch) for batch in batches])
    is_correct = probabilities.argmax(1) == labels
    error = compute_calibration_error(is_correct, probabilities.max(1))
    return round(100 * is_correct.mean(), 2), round(100 * error, 1)


def compute_calibration_error(is_correct, confidence):
    """Returns the expected calibration error over ten bins of equal width."""
    gaps = np.bincount((10 * confidence).astype(int), is_correct - confidence)
    return np.abs(gaps).sum() / len(confidence)


def load_split(path, split):
    with np.load(path) as arrays:
        return arrays[f"x_{split}"], arrays[f"y_{split}"]


def main(source_path, target_path, cases, seed_count, *arguments):
    # `parse_flags` requires `run_dir`, which `train_model` replaces.
    arguments = flags.expand_flagfiles(["--task=adapt", "--run_dir=unused", *arguments])
    options = common.omit_values(flags.parse_flags(train.FLAGS, arguments), "model")
    splits = [load_split(source_path, "train")]
    splits += [load_split(target_path, split) for split in ("train", "test")]
    source_only_models = {}
    for seed, case in itertools.product(range(int(seed_count)), cases.split(",")):
        masks = make_case_masks(case, *(labels for _, labels in splits), seed=seed)
        a, b, test = ((x[mask], y[mask]) for (x, y), mask in zip(splits, masks, strict=True))
        arrays, run_options = {"x_a": a[0], "y_a": a[1], "x_b": b[0]}, options | {"seed": seed}
        model, diagnostic = train_model(arrays, run_options)
        if (key := (case == "rare", seed)) not in source_only_models:
            source_only_models[key] = train_model(arrays, run_options | {"pretrain_share": 1.0})[0]
        result = {"case": case, "seed": seed, "step": int(model.step.numpy())}
        result["accuracy"], result["calibration_error"] = score_model(model, *test)
        result["source_only"] = score_model(source_only_models[key], *test)[0]
        print(json.dumps(result | {"diagnostic": diagnostic}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
