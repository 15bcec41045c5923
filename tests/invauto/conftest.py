import numpy as np
import pytest

import tfinvauto


@pytest.fixture(scope="session")
def make_randomized_model():
    """Returns a factory of untrained models whose zero-initialized weights are randomized."""

    def make_model(**overrides):
        model = tfinvauto.InvAuto(
            **{"recipe": "compact", "filters": 4, "blocks": 2, "image_size": 32} | overrides
        )
        rng = np.random.default_rng(0)
        for weight in model.inference_network.weights:
            if weight.name in ("kernel", "bias") and not weight.numpy().any():
                weight.assign(rng.normal(0, 0.1, weight.shape))
        return model

    return make_model
