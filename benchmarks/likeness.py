"""Scores whether translated faces keep their identity, with a classifier that CDAAE never saw.

    python benchmarks/likeness.py RUN DIR    # DIR is the output of faces_stand_in.py

The classifier is linear, on the principal components of the target domain's training images.
"""

import json
import sys

import numpy as np
from sklearn import decomposition, discriminant_analysis, pipeline

import tfcdaae
from tfdomains.data.image_dataset import ImageDataset
from tfdomains.data.sources import specs
from tfdomains.domains import DIRECTIONS, parse_direction

COMPONENT_COUNT = 50


def load_labeled(model, spec, domain):
    source = specs.open_source(spec)
    images = ImageDataset(source, model.config.get_image_spec(domain))
    return images.load_batch(np.arange(len(source)))[0], np.array(source.get_labels())


def score_likeness(model, templates):
    """Takes each domain's spec, with {} for the split. Returns accuracies in percent."""
    scores = {}
    for direction in DIRECTIONS:
        source, target = parse_direction(direction)
        train, test = (
            load_labeled(model, templates[target].format(s), target) for s in ("train", "test")
        )
        judge = pipeline.make_pipeline(
            decomposition.PCA(COMPONENT_COUNT, random_state=0),
            discriminant_analysis.LinearDiscriminantAnalysis(),
        ).fit(train[0].reshape(len(train[0]), -1), train[1])
        images, labels = load_labeled(model, templates[source].format("test"), source)
        sets = {f"real_{target}": test, direction: (model.translate(images, direction), labels)}
        for name, (x, y) in sets.items():
            scores[name] = round(100 * judge.score(x.reshape(len(x), -1), y), 1)
    return scores


if __name__ == "__main__":
    run_dir, directory = sys.argv[1:]
    templates = {"a": directory + "/{}_real", "b": directory + "/{}_derived"}
    print(json.dumps(score_likeness(tfcdaae.load_model(run_dir), templates)))
