import numpy as np
import pytest
from PIL import ExifTags, Image

from tfdomains.data import image_dataset, image_io, value_ranges
from tfdomains.data.image_spec import ImageSpec
from tfdomains.data.sources import specs
from tfdomains.errors import InputError


def read_all_pixels(source):
    return np.stack([np.asarray(source.read_image(index)) for index in range(len(source))])


def test_class_directories_give_labels_and_hidden_files_are_ignored(write_images, tmp_path):
    write_images(tmp_path, ["cat/b.JPG", "cat/old/a.png", "dog/c.png", "loose.png", ".git/d.png"])
    (tmp_path / "notes.txt").write_text("not an image")
    source = specs.open_source(str(tmp_path))

    assert source.names == ["cat/b.JPG", "cat/old/a.png", "dog/c.png", "loose.png"]
    assert source.get_labels() == ["cat", "cat", "dog", None]


def test_npz_gives_its_split(rng, tmp_path):
    images = rng.integers(0, 256, (3, 5, 4), np.uint8)
    np.savez(tmp_path / "d.npz", x_test=images, y_test=[7, -1, 2], x_train=images[:1])
    test, train = (specs.open_source(f"{tmp_path}/d.npz:{split}") for split in ("test", "train"))

    np.testing.assert_array_equal(read_all_pixels(test), images)
    assert test.get_labels() == ["7", None, "2"]
    assert test.infer_image_format("a") == {"channels_a": 1, "levels_a": ""}
    assert train.get_labels() is None


@pytest.mark.parametrize(
    ("images", "split", "cause"),
    [
        (np.zeros((2, 4, 4), np.uint8), "", "Name a split"),
        (np.zeros((2, 4, 4), np.uint8), ":test", "it has x_train"),
        (np.full((2, 4, 4), 200.0), ":train", "must be uint8"),
        (np.array([{}]), ":train", "Cannot read"),
    ],
)
def test_bad_npz_names_the_cause(images, split, cause, tmp_path):
    np.savez(tmp_path / "d.npz", x_train=images)
    with pytest.raises(InputError, match=cause):
        specs.open_source(f"{tmp_path}/d.npz{split}")


def test_tfds_gives_pixels_and_labels_in_order(store_in_tfds, rng):
    images = rng.integers(0, 256, (4, 6, 5, 3), np.uint8)
    store_in_tfds("fashion_mnist", "3.0.1", {"train": (images, [3, 1, 4, 1])})
    source = specs.open_source("tfds:fashion_mnist:train[:3]")

    np.testing.assert_array_equal(read_all_pixels(source), images[:3])
    assert source.get_labels() == ["Dress", "Trouser", "Coat"]


def test_usps_builder_reads_libsvm_files(usps_images):
    source = specs.open_source("tfds:usps:test")

    images_by_label = dict(zip(source.get_labels(), read_all_pixels(source), strict=True))
    np.testing.assert_array_equal([images_by_label[digit] for digit in "0123456789"], usps_images)


def test_phone_photo_is_oriented(rng, tmp_path):
    upright, exif = rng.integers(0, 256, (6, 4, 3), np.uint8), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(upright)).save(tmp_path / "rotated.png", exif=exif)

    np.testing.assert_array_equal(image_io.read_image(tmp_path / "rotated.png"), upright)


def test_sixteen_bits_are_scaled_and_not_clipped(tmp_path):
    Image.fromarray(np.array([[0, 257 * 100, 65535]], np.uint16)).save(tmp_path / "16_bit.png")

    image = specs.open_source(str(tmp_path)).read_for_domain(0, value_ranges.EIGHT_BITS, None)
    np.testing.assert_array_equal(image, [[0, 100, 255]])


def test_black_drawing_on_a_transparent_canvas_is_visible():
    drawing = Image.fromarray(np.array([[[0, 0, 0, 0], [0, 0, 0, 255]]], np.uint8))

    assert ImageSpec(2, 1).to_array(drawing).ravel().tolist() == [255, 0]


def test_border_centers_usps_in_22_pixels():
    padded = ImageSpec(22, 1, padding=3).resize_or_crop(Image.new("L", (16, 16), 255))

    np.testing.assert_array_equal(padded[..., 0], np.pad(np.full((16, 16), 255), 3))


def test_corrupt_files_are_reported_and_skipped(write_images, tmp_path, capsys):
    write_images(tmp_path, ["broken.png", "good.png"])
    (tmp_path / "broken.png").write_bytes((tmp_path / "broken.png").read_bytes()[:200])
    (tmp_path / "text.png").write_text("not an image")
    images = image_dataset.ImageDataset(specs.open_source(str(tmp_path)), ImageSpec(8, 3))

    assert images.load_batch(images.valid_indices)[1].tolist() == [1, 1]
    warnings = capsys.readouterr().err
    assert "broken.png" in warnings and "text.png" in warnings


def test_set_larger_than_the_cache_gives_the_same_images(write_images, tmp_path, monkeypatch):
    source = specs.open_source(str(write_images(tmp_path, [f"{n}.png" for n in range(5)])))
    expected = image_dataset.ImageDataset(source, ImageSpec(8, 3)).load_batch([4, 0, 3])[0]
    monkeypatch.setattr(image_dataset, "CACHE_BYTES", 2 * 8 * 8 * 3)
    streamed = image_dataset.ImageDataset(source, ImageSpec(8, 3))

    for _ in range(2):
        np.testing.assert_array_equal(streamed.load_batch([4, 0, 3])[0], expected)
