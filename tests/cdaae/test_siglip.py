"""SigLIP with Google's weights. The expected embeddings are those of Transformers 5.27."""

import numpy as np
import pytest
from sklearn import datasets

import tfcdaae
from tfdomains.models import pretrained, siglip

PRESET = "hf://google/siglip-base-patch16-224"
pytestmark = pytest.mark.slow


def test_image_embedding_matches_the_reference():
    images = np.sin(np.arange(224 * 224 * 3).reshape(1, 224, 224, 3) / 97).astype("float32")
    embedding = pretrained.load_preset(PRESET, 224)({"images": images})

    np.testing.assert_allclose(embedding[0, :4], [0.00079, -0.2953, -0.15797, -0.27932], atol=1e-4)


def test_text_embedding_matches_the_reference():
    token_ids = siglip.tokenize_texts(PRESET, ["A photo of an alarm-clock.", "café SKU 114"])
    embeddings = siglip.load_text_encoder(PRESET)({"token_ids": token_ids})

    expected = [[0.33132, 0.24844, -0.57554, 0.09964], [0.13805, -0.55036, 0.39620, 0.30845]]
    np.testing.assert_allclose(embeddings[:, :4], expected, atol=1e-4)
    assert siglip.read_logit_scale(PRESET) == pytest.approx(117.3308)


def test_default_run_on_photographs_uses_the_names_and_stores_no_text_encoder(tmp_path):
    photos = [datasets.load_sample_image(name) for name in ("china.jpg", "flower.jpg")]
    crops = np.stack([photo[:400, x : x + 400] for photo in photos for x in range(0, 160, 16)])
    names = np.repeat(["Chinese_temple", "OrangeFlower"], 10)
    np.savez(tmp_path / "d.npz", x_a=crops[::5], y_a=names[::5], x_b=crops[:, :, ::-1] // 2)
    data = {f"data_{domain}": f"{tmp_path}/d.npz:{domain}" for domain in "ab"}
    model = tfcdaae.train_model(run_dir=tmp_path / "run", precision="float32", **data)

    assert model.config.backbone == PRESET and model.count_params() < 100e6
    assert "All class names describe" in (tmp_path / "run/report.html").read_text()
    assert list(model.predict_labels(crops[[1, -1]]).label) == list(names[[1, -1]])
