"""Source-only, DANN and two more of skada's methods on a run's cached backbone features.

    python feature_adaptation.py FEATURES.npz    # needs torch, skada and skorch

FEATURES.npz has x_DOMAIN and y_DOMAIN for each domain; `photos.py --features` writes it.
Prints each method's accuracy on every pair, as JSON lines.
"""

import itertools
import json
import sys
import time

import numpy as np
import skada
import torch
from skada import deep
from sklearn import linear_model, preprocessing


class Network(torch.nn.Module):
    def __init__(self, feature_count, class_count):
        super().__init__()
        self.hidden = torch.nn.Sequential(
            torch.nn.Linear(feature_count, 256), torch.nn.ReLU(), torch.nn.Dropout(0.3)
        )
        self.output = torch.nn.Linear(256, class_count)

    def forward(self, x, sample_weight=None):
        return self.output(self.hidden(x))


def build_methods(feature_count, class_count, epochs):
    def build_linear_model():
        return linear_model.LogisticRegression(max_iter=1000)

    fit_options = {
        "optimizer": torch.optim.Adam,
        "lr": 1e-3,
        "batch_size": 64,
        "max_epochs": epochs,
        "train_split": None,
        "verbose": 0,
    }
    return {
        "source_only": skada.make_da_pipeline(build_linear_model()),
        "dann": deep.DANN(
            Network(feature_count, class_count), "hidden", num_features=256, **fit_options
        ),
        "mcc": deep.MCC(Network(feature_count, class_count), "hidden", **fit_options),
        "coral": skada.CORAL(build_linear_model()),
    }


def main(path, epochs=240):
    arrays = np.load(path)
    domains = sorted(key[2:] for key in arrays if key.startswith("x_"))
    for source, target in itertools.permutations(domains, 2):
        torch.manual_seed(0)
        source_labels, target_labels = arrays[f"y_{source}"], arrays[f"y_{target}"]
        x = preprocessing.scale(
            np.concatenate([arrays[f"x_{d}"] for d in (source, target)]).astype(float)
        )
        x = x.astype("float32")
        labels = np.concatenate([source_labels, np.full_like(target_labels, -1)])
        domain_ids = np.where(labels >= 0, 1, -2)
        for name, method in build_methods(x.shape[1], source_labels.max() + 1, int(epochs)).items():
            start_time = time.monotonic()
            method.fit(x, labels, sample_domain=domain_ids)
            predictions = method.predict(x[labels < 0], sample_domain=domain_ids[labels < 0])
            result = {
                "method": name,
                "pair": f"{source}>{target}",
                "accuracy": round(100 * np.mean(predictions == target_labels), 2),
                "seconds": round(time.monotonic() - start_time),
            }
            print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
