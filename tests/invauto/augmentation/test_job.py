"""`augment_dataset` and its command, with untrained models."""

import shutil

import numpy as np
import pytest
from PIL import Image, ImageOps

import tfinvauto
from tfdomains.data import image_io
from tfdomains.data.value_ranges import EIGHT_BITS
from tfdomains.errors import InputError
from tfinvauto.augmentation import variation
from tfinvauto.augmentation.translation import VariationTranslator
from tfinvauto.augmentation.variation import AugmentOptions
from tfinvauto.inference.full_resolution import FullResolutionTranslator, freeze_kernels

YOLO = {
    "data.yaml": "train: images/train\nval: images/val\nnames: ['<script>é']",
    "labels/train/a.txt": "0 0.5 0.5 0.5 0.2\n",
    "labels/train/b.txt": "",
} | dict.fromkeys(["images/train/a.jpg", "images/train/b.png", "images/val/c.jpg"])


@pytest.fixture(scope="module")
def model(make_randomized_model):
    return make_randomized_model(blocks=1)


def test_command_writes_a_data_set_and_a_report(
    model, write_tree, read_tree, create_run_directory, run_command, tmp_path
):
    root, output = write_tree(YOLO), tmp_path / "out"
    before = read_tree(root)

    run_command("augment", run_dir=create_run_directory(model), input=root, output=output, count=2)

    files = read_tree(output)
    assert read_tree(root) == before
    assert all(files[name] == before[name] for name in before.keys() - {"data.yaml"})
    names = ["a.jpg", "a_0.jpg", "a_1.jpg", "b.png", "b_0.png", "b_1.png"]
    assert sorted(path.name for path in (output / "images/train").iterdir()) == names
    assert len({files[f"images/train/{name}"] for name in names}) == 6
    assert files["images/train/a_0.jpg"].startswith(b"\xff\xd8")
    page = files["report.html"].decode()
    assert "&lt;script&gt;é" in page and "<script>" not in page and page.count("<img") == 6

    result = tfinvauto.augment_dataset(model, root, output.rename(tmp_path / "moved"), count=2)

    assert (result.done_count, result.skipped_count, len(result.paths)) == (0, 2, 4)
    assert read_tree(result.output) == files


def test_failed_job_shows_nothing_and_resumes(model, write_tree, read_tree, tmp_path):
    root, output = write_tree(YOLO), tmp_path / "out"
    tfinvauto.augment_dataset(model, root, output, noise=0.1)
    expected = read_tree(output)
    shutil.rmtree(output)
    image = root / "images/train/b.png"
    image.write_bytes(expected["images/train/b.png"][:200])

    with pytest.raises(InputError, match=r"could not be read, such as images/train/b\.png"):
        tfinvauto.augment_dataset(model, root, output, noise=0.1)
    assert read_tree(output) == {}

    image.write_bytes(expected["images/train/b.png"])
    result = tfinvauto.augment_dataset(model, root, output, noise=0.1)
    assert (result.done_count, result.skipped_count) == (1, 1)
    assert read_tree(output) == expected and not (output / ".incomplete").exists()


def test_only_unmodified_outputs_are_replaced(model, write_tree, read_tree, tmp_path):
    root, output = write_tree(YOLO), tmp_path / "out"
    first = tfinvauto.augment_dataset(model, root, output).paths[0].read_bytes()
    result = tfinvauto.augment_dataset(model, root, output, count=2, seed=1)
    assert result.paths[0].read_bytes() != first
    (output / "labels/train/a_1.txt").write_text("corrected")
    expected = read_tree(output)

    with pytest.raises(InputError, match=r"a_1\.txt exists and was modified"):
        tfinvauto.augment_dataset(model, root, output, count=2)
    with pytest.raises(InputError, match=r"_1\.\w+ is not part of the data set"):
        tfinvauto.augment_dataset(model, root, output, count=1)
    with pytest.raises(InputError, match="must be outside"):
        tfinvauto.augment_dataset(model, root, root / "night")
    with pytest.raises(InputError, match="need a model of the default recipe"):
        tfinvauto.augment_dataset(model, root, output, style=root)
    assert read_tree(output) == expected


def test_copy_of_a_rotated_photo_fits_with_and_without_exif(model, write_tree, photo, tmp_path):
    root = write_tree({"b/0.png": None, "a/0.png": None})
    for tag in range(2, 9):
        exif = Image.Exif()
        exif[274] = tag
        photo.resize((60, 40)).save(root / f"a/{tag}.jpg", exif=exif)

    tfinvauto.augment_dataset(model, root, tmp_path / "out")

    for tag in range(2, 9):
        for orient in ImageOps.exif_transpose, Image.Image.copy:
            with (
                Image.open(root / f"a/{tag}.jpg") as a,
                Image.open(tmp_path / f"out/a/{tag}_0.jpg") as b,
            ):
                original, copy = (np.asarray(orient(image).convert("L")) for image in (a, b))
            assert original.shape == copy.shape
            assert np.corrcoef(original.ravel(), copy.ravel())[0, 1] > 0.7


@pytest.mark.parametrize(
    "overrides", [{"recipe": "default", "pretrained": False}, {"scale": "native"}], ids=str
)
def test_batched_copies_equal_single_translations(
    overrides, make_randomized_model, write_images, photo, tmp_path
):
    model = make_randomized_model(blocks=1, **overrides)
    write_images(tmp_path, ["dark.png"], high=60)
    write_images(tmp_path, ["light.png"], low=150)
    options = AugmentOptions(style=tmp_path if model.conditioning.has_styles else None)
    translator = VariationTranslator(model, options)
    translator.trace_graphs()
    variations = [variation.sample_variation(options, translator.styles, "a", i) for i in (0, 1)]
    pixels = np.asarray(photo.resize((50, 40)))

    results = translator.translate_image(image_io.from_array(pixels), variations)

    assert len({item.style.tobytes() for item in variations}) == (2 if options.style else 1)
    reference = FullResolutionTranslator(model, "a_to_b", freeze_kernels(model))
    for item, result in zip(variations, results, strict=True):
        controls = reference.make_controls(item.style[None], item.strength)
        expected = reference.translate(pixels[None], controls).numpy()[0]
        np.testing.assert_allclose(result.pixels.astype(int), expected, atol=1)


def test_variations_cover_the_styles_and_the_ranges():
    options, styles = AugmentOptions(min_strength=0.5, noise=0.1), np.arange(8)

    samples = [variation.sample_variation(options, styles, f"{i}.jpg", 0) for i in range(200)]

    codes, strengths, levels, _ = zip(*samples, strict=True)
    assert set(codes) == set(styles)
    assert 0.5 <= min(strengths) < 0.55 and 0.95 < max(strengths) <= 1
    assert 0 <= min(levels) < 0.01 and 0.09 < max(levels) <= 0.1


def test_sensor_noise_has_its_level_at_mid_gray_and_grows_with_the_signal():
    pixels = np.tile(np.array([40, 128, 200], np.uint8), (300, 50, 1))

    noisy = variation.add_sensor_noise(pixels, variation.Variation(None, 1, 0.04, 0), EIGHT_BITS)

    dark, gray, light = noisy.std(axis=(0, 1))
    assert dark < gray < light and gray == pytest.approx(0.04 * 255, rel=0.03)
    np.testing.assert_allclose(noisy.mean(axis=(0, 1)), [40, 128, 200], atol=0.4)
