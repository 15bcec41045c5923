import json

import numpy as np
import pytest
from sklearn import datasets

from tfinvauto.study import autoencoders, orthonormality


@pytest.fixture(scope="module")
def digits_path(tmp_path_factory):
    images = np.round(datasets.load_digits().images * 255 / 16).astype(np.uint8)
    path = tmp_path_factory.mktemp("data") / "digits.npz"
    np.savez(path, x_train=images[:1500], x_test=images[1500:])
    return path


def test_orthonormal_rows_reach_the_de_mse_lower_bound(rng):
    encoder_matrix = np.linalg.qr(rng.normal(size=(12, 3)))[0].T
    scalars = orthonormality.compute_metrics(encoder_matrix, encoder_matrix.T).scalars

    assert scalars["de_mse"] == pytest.approx(9 / 144) == scalars["de_mse_floor"]
    assert scalars["cosine_std"] == pytest.approx(0, abs=1e-9)
    assert scalars["row_norm_mean"] == pytest.approx(1)


def test_metrics_of_2x2_matrices_match_closed_form_values():
    # The rows meet at 45 degrees, and DE is [[1, 0], [4, 2]].
    scalars = orthonormality.compute_metrics(
        np.array([[1.0, 0], [2, 2]]), np.array([[1.0, 0], [2, 1]])
    ).scalars

    assert scalars["cosine_mean"] == pytest.approx(0.5**0.5)
    assert scalars["row_norm_mean"] == pytest.approx((1 + 8**0.5) / 2)
    assert scalars["diagonal_mse"] == pytest.approx(1 / 2)
    assert scalars["off_diagonal_mse"] == pytest.approx(16 / 2)
    assert scalars["off_diagonal_ratio"] == pytest.approx(16 / 5)
    assert scalars["de_mse"] == pytest.approx(17 / 4)


@pytest.mark.parametrize("network", ["mlp", "conv", "resnet"])
def test_only_invautos_decoder_is_its_encoders_transpose(network):
    tied, untied = (
        autoencoders.Autoencoder(variant, network, (6, 6, 3), 0).compute_matrices()
        for variant in ("invauto", "auto")
    )

    np.testing.assert_allclose(tied[1], tied[0].T, atol=1e-5)
    np.testing.assert_allclose(untied[0], tied[0])
    assert untied[1].shape == tied[1].shape and not np.allclose(untied[1], tied[1], atol=0.01)


def test_matrices_reproduce_the_network_without_activations(rng, monkeypatch):
    monkeypatch.setattr(autoencoders, "SLOPE", 1.0)
    network = autoencoders.Autoencoder("auto", "resnet", (6, 6, 3), 0)
    image = rng.normal(size=(1, 6, 6, 3)).astype("float32")
    encoder_matrix, decoder_matrix = network.compute_matrices()

    np.testing.assert_allclose(
        np.ravel(network(image)), decoder_matrix @ encoder_matrix @ image.ravel(), atol=1e-4
    )


def test_tied_layers_become_orthonormal_by_reconstruction_alone(digits_path, run_command, tmp_path):
    run_command(
        "study", data=digits_path, network="mlp", output=tmp_path, steps=400, learning_rate=0.01
    )
    metrics = json.loads((tmp_path / "study.json").read_text())
    invauto, page = metrics.pop("invauto"), (tmp_path / "report.html").read_text()

    assert list(metrics) == ["auto", "cycle", "vae"]
    assert (
        invauto["de_mse_floor"]
        < invauto["de_mse"]
        < min(baseline["de_mse"] for baseline in metrics.values())
    )
    assert (
        invauto["cosine_std"] < invauto["start_cosine_std"] and invauto["reconstruction_mse"] < 0.2
    )
    assert page.count("data:image/png") == 3 and "InvAuto has DE closest" in page


def test_study_rejects_a_split_and_unknown_files(digits_path, run_failing_command, tmp_path):
    assert "with no split" in run_failing_command(
        "study", data=f"{digits_path}:train", output=tmp_path
    )
    (tmp_path / "report.html").write_text("Mine")
    assert "not a known output" in run_failing_command("study", data=digits_path, output=tmp_path)
    assert (tmp_path / "report.html").read_text() == "Mine"


def test_study_skips_a_rerun_and_keeps_an_edited_report(
    digits_path, run_command, run_failing_command, tmp_path, capsys
):
    flags = {"data": digits_path, "output": tmp_path, "steps": 1}
    run_command("study", **flags)
    run_command("study", **flags)
    assert "Skipped the study" in capsys.readouterr().out

    with (tmp_path / "report.html").open("a") as file:
        file.write("My notes")
    assert "report.html exists and was modified" in run_failing_command(
        "study", **flags | {"steps": 2}
    )
