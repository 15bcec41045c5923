"""The manual's commands and snippets run as they are written, on tiny synthetic data."""

import functools
import re
import shlex
from pathlib import Path

import av
import keras
import numpy as np
import pytest
import tensorflow as tf

import tfcdaae
import tfdomains
import tfinvauto
from tfdomains.cli import flags, main

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path.read_text() for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]}
FILE_FUNCTIONS_TEXT, KERAS_MODELS_TEXT = PAGES["python.md"].split("\n## InvAuto\n")
TINY_OPTIONS = {
    "invauto": {"steps": 1, "filters": 2, "blocks": 1, "image_size": 16},
    "cdaae": {
        "steps": 1,
        "batch_size": 4,
        "image_size": 8,
        "encoder_filters": "2,2,2",
        "style_filters": "2",
        "generator_filters": "2",
    },
    "evaluate": {"judge_steps": 1},
    "study": {"steps": 1, "image_size": 8},
}


def parse_commands(page):
    """Returns the words of each `bin/` command on a page, except those with an ellipsis."""
    blocks = "".join(re.findall(r"```sh\n(.*?)```", PAGES[page], re.DOTALL)).replace("\\\n", "")
    lines = re.findall(r"^bin/(.*)", blocks, re.MULTILINE)
    return [words for line in lines if "..." not in (words := shlex.split(line, comments=True))]


def run_snippets(text, names):
    for snippet in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(snippet, names)


@pytest.fixture
def image_directories(write_images, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = [f"{label}/{number}.png" for label in ("cat", "dog") for number in range(2)]
    sets = "DAY NIGHT PHOTOS LABELED UNLABELED TEST_A TEST_B"
    for directory in [*sets.split(), *(f"DIR/{s}{d}" for s in ("train", "test") for d in "AB")]:
        write_images(tmp_path / directory, names)


@pytest.fixture
def synthetic_data(image_directories, write_images, usps_images, rng, tmp_path):
    write_images(tmp_path, ["dark.jpg"])
    images = rng.integers(0, 256, (4, 32, 32, 3), np.uint8)
    np.savez("mnist.npz", x_train=images, x_test=images)
    Path("log.csv").write_text("steering\n0\n0.5\n-0.25\n0\n")
    layers = keras.layers
    pilot = [layers.Input((8, 8, 3)), layers.Flatten(), layers.Dense(1)]
    keras.Sequential(pilot).save("pilot.keras")
    with av.open("drive.mp4", "w") as video:
        stream = video.add_stream("libx264", 10, width=32, height=32)
        for image in images:
            video.mux(stream.encode(av.VideoFrame.from_ndarray(image)))
        video.mux(stream.encode())


@pytest.mark.slow
def test_commands_of_the_guides_run_in_their_order(synthetic_data, run_command):
    guides = "README.md translating.md adapting.md evaluating.md serving.md orthonormality.md"
    trained_runs = set()
    for verb, *words in (item for page in guides.split() for item in parse_commands(page)):
        arguments = flags.expand_flagfiles(words)
        needs_download = any("tfds:" in word for word in arguments)
        words = [word for word in words if not word.startswith(("--backbone=hf://", "--kid"))]
        run_dir = flags.get_flag_value("run_dir", arguments)
        if needs_download or (verb == "train" and run_dir in trained_runs):
            continue
        if request := flags.get_flag_value("labelled_b", arguments):
            Path(request).write_text(Path(request).read_text().replace(",,", ",cat,", 1))
        options = TINY_OPTIONS.get(flags.get_flag_value("model", arguments) or verb, {})
        run_command(verb, *words, *(f"--{name}={value}" for name, value in options.items()))
        trained_runs.add(run_dir)

    assert Path("models/dn/1/saved_model.pb").exists() and Path("by_night.mp4").exists()
    assert len(Path("labels.csv").read_text().splitlines()) == 5


@pytest.mark.parametrize("page", [page for page in sorted(PAGES) if parse_commands(page)])
def test_commands_have_only_flags_that_exist(page):
    for verb, *words in parse_commands(page):
        arguments = flags.expand_flagfiles(words)
        named = flags.get_flag_value("model", arguments)
        packages = [f"tf{m}.cli" for m in ([named] if named else ["invauto", "cdaae"])]
        helps = "".join(main.format_help("", package, verb) for package in packages)
        for word in arguments:
            assert re.search(rf"^  {word.partition('=')[0]}\b", helps, re.MULTILINE), word


@pytest.mark.parametrize("page", sorted(PAGES))
def test_links_lead_to_a_file_and_a_heading(page):
    directory = ROOT if (ROOT / page).exists() else ROOT / "docs"
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        assert (directory / file).exists(), file
        headings = re.findall(r"^#+ (.*)", PAGES.get(Path(file or page).name, ""), re.MULTILINE)
        slugs = [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
        assert not anchor or anchor in slugs, anchor


@pytest.mark.parametrize("package", [tfcdaae, tfdomains, tfinvauto, tfinvauto.layers])
def test_api_reference_has_every_public_name(package):
    section = PAGES["api.md"].partition(f"# {package.__name__}\n")[2].partition("\n## ")[0]

    assert [name for name in package.__all__ if not re.search(rf"`{name}[`(]", section)] == []


@pytest.mark.slow
def test_snippets_of_the_file_functions_run(image_directories, monkeypatch):
    for package, model_name in (tfinvauto, "invauto"), (tfcdaae, "cdaae"):
        train_tiny_model = functools.partial(package.train_model, **TINY_OPTIONS[model_name])
        monkeypatch.setattr(package, "train_model", train_tiny_model)

    run_snippets(FILE_FUNCTIONS_TEXT, names := {})

    assert len(names["result"].paths) == len(names["labels"]) == 4


def test_snippets_of_the_keras_models_run(image_directories, rng):
    images = rng.integers(0, 256, (2, 16, 16, 3), np.uint8)
    names = dict.fromkeys(["day", "night", "unlabeled"], tf.data.Dataset.from_tensors(images))
    names |= {"images": images, "labeled": tf.data.Dataset.from_tensors((images, [0, 2]))}

    run_snippets(KERAS_MODELS_TEXT, names)

    assert np.linalg.norm(names["same_z"] - names["z"]) <= 1e-3 * np.linalg.norm(names["z"])
    assert names["night_image"].shape == (16, 16, 3)
    assert names["five_styles_each"].shape == (2, 5, 16, 16, 3)
    assert names["decoded"].shape == (1, 9, 7, 3)
