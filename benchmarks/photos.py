"""Adaptation of photographs on every pair of domains, beside its baselines.

    python benchmarks/photos.py DIR CASES [--backbone=PRESET] [--missing=20] [--features=F.npz]

DIR holds DOMAIN/CLASS/IMAGE. CASES is a comma-separated subset of:

    whole     all images. Also scores the class names alone, and the model before adaptation
    numbers   the same with each class renamed to its index
    open      the source lacks `missing` classes; open_numbers also renames them
    skewed, lacking, rare, tiny   as in adaptation.py
    labels    one selected label for each class, beside as many random ones
    network   `--classifier=network --autoencoder_every=1000` on all images, through `train_model`

The other cases call the functions that `train_model` calls, on features that are computed once.
Each prints a JSON line with percentages: means over the seeds, on the unlabeled training images.
An image of a known class that is called unknown counts as an error. `--features` writes the input
of peers/feature_adaptation.py.
"""

import argparse
import collections
import contextlib
import itertools
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
from adaptation import compute_calibration_error, make_case_masks
from scipy import special

import tfcdaae
from tfcdaae.adaptation import label_selection, prototype_fitting
from tfcdaae.adaptation.prototype_fitting import Examples
from tfcdaae.features import backbone_selection, extraction, name_embeddings
from tfcdaae.networks import backbone
from tfcdaae.networks.prototype_head import PrototypeHead
from tfdomains.data.image_spec import ImageSpec
from tfdomains.data.sources import specs
from tfdomains.models import siglip

SEED_COUNT = 3
DETERMINISTIC_CASES = ("whole", "numbers", "network")


def adapt(source, target, test_features, names):
    """Returns the fit's result, the test prediction, and its labels with -1 for unknown."""
    head = PrototypeHead(source.features.shape[1], int(source.labels.max()) + 1)
    result = prototype_fitting.fit_head(head, source, target, names, True, 0)
    prediction = prototype_fitting.predict_in_chunks(head, test_features)
    return result, prediction, np.where(prediction.is_novel, -1, prediction.logits.argmax(1))


def run_case(case, source, target, class_names, embed_names, missing_count, seed):
    rng = np.random.default_rng(seed)
    known = np.sort(rng.permutation(len(class_names))[missing_count * ("open" in case) :])
    masks = make_case_masks(case, source.labels, target.labels, target.labels, seed)
    masks[0] &= np.isin(source.labels, known)
    label_ids = np.full(len(class_names), -1)
    label_ids[known] = np.arange(len(known))
    source, target, test = (
        Examples(domain.features[mask], label_ids[domain.labels[mask]])
        for domain, mask in zip((source, target, target), masks, strict=True)
    )
    names = embed_names([str(i) if "numbers" in case else class_names[i] for i in known])
    unlabeled = target._replace(labels=np.full_like(target.labels, -1))
    result, prediction, predicted = adapt(source, unlabeled, test.features, names)
    is_correct, is_known = predicted == test.labels, test.labels >= 0
    scores = {"accuracy": is_correct[is_known].mean(), "called_unknown": np.mean(predicted < 0)}
    confidence = special.softmax(prediction.logits / result.temperature, axis=1).max(axis=1)
    if "open" in case:
        accuracies = np.array([is_correct[is_known].mean(), is_correct[~is_known].mean()])
        return scores | {"h_score": 2 * accuracies.prod() / accuracies.sum()}
    scores["calibration_error"] = compute_calibration_error(is_correct, confidence)
    if case != "tiny":
        scores["before"] = np.mean(result.initial_classes == test.labels)
    if case == "whole" and names:
        scores["zero_shot"] = np.mean((test.features @ names.classes.T).argmax(1) == test.labels)
    if case == "labels":
        uncertainty = label_selection.compute_uncertainty(confidence, prediction.novelty)
        selections = {
            "selected": label_selection.select_images(
                prediction.embedding, uncertainty, len(known)
            ),
            "random": rng.permutation(len(predicted))[: len(known)],
        }
        for name, rows in selections.items():
            is_given = np.isin(np.arange(len(predicted)), rows)
            labeled = target._replace(labels=np.where(is_given, target.labels, -1))
            gains = (
                adapt(source, labeled, test.features, names)[2] == test.labels
            ) - 1 * is_correct
            scores |= {f"gain_{name}": gains.mean(), f"others_gain_{name}": gains[~is_given].mean()}
    return scores


def run_network(source_path, target_path, preset):
    with tempfile.TemporaryDirectory() as run_dir, contextlib.redirect_stdout(sys.stderr):
        data = {"data_a": source_path, "data_b": target_path, "task": "adapt"}
        model = tfcdaae.train_model(
            run_dir=run_dir, backbone=preset, autoencoder_every=1000, **data
        )
        rows = tfcdaae.classify_files(model, target_path)
    is_correct = np.array([row["file"].startswith(row["label"] + "/") for row in rows])
    error = compute_calibration_error(is_correct, np.array([row["confidence"] for row in rows]))
    return {"accuracy": is_correct.mean(), "calibration_error": error}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("cases")
    parser.add_argument("--backbone", default=backbone_selection.CANDIDATES[0].preset)
    parser.add_argument("--missing", type=int, default=20)
    parser.add_argument("--features")
    parser.add_argument("--float", action="store_true", help="Compute the features without int8.")
    arguments = parser.parse_args()
    network, _ = backbone.resolve_backbone(arguments.backbone, None, {})
    extractor = extraction.FeatureExtractor(
        backbone.Backbone(network, 224, False), not arguments.float
    )
    domains = {}
    for path in sorted(arguments.directory.iterdir()):
        source = specs.open_source(str(path))
        class_names, labels = np.unique(source.get_labels(), return_inverse=True)
        features = extractor.extract_features(source, range(len(source)), ImageSpec(224, 3))
        domains[path] = Examples(features.vectors, labels[features.indices])
    if arguments.features:
        arrays = {f"x_{path.name}": domain.features for path, domain in domains.items()}
        np.savez(
            arguments.features, **arrays, **{f"y_{p.name}": d.labels for p, d in domains.items()}
        )

    def embed_names(names):
        if not siglip.is_image_encoder(network):
            return None
        return name_embeddings.embed_names(arguments.backbone, extractor.backbone_hash, names)

    for case in arguments.cases.split(","):
        means = collections.defaultdict(list)
        for a, b in itertools.permutations(domains, 2):
            runs = [
                run_network(a, b, arguments.backbone)
                if case == "network"
                else run_case(
                    case, domains[a], domains[b], class_names, embed_names, arguments.missing, seed
                )
                for seed in range(1 if case in DETERMINISTIC_CASES else SEED_COUNT)
            ]
            for key in runs[0]:
                means[key].append(100 * float(np.mean([run[key] for run in runs])))
        rows = {
            key: np.round([*values, np.mean(values)], 1).tolist() for key, values in means.items()
        }
        pairs = [f"{a.name}>{b.name}" for a, b in itertools.permutations(domains, 2)]
        print(json.dumps({"case": case, "pairs": [*pairs, "mean"], **rows}), flush=True)


if __name__ == "__main__":
    main()
