"""Every file in a data directory is read, rejected with its cause, or reported as skipped."""

import json
import os
import shutil

import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image

from tfdomains.data import image_io
from tfdomains.data.sources import specs
from tfdomains.data.sources.concatenated_source import ConcatenatedSource

COLOR = (200, 100, 50)


def write_files(root, names, rng):
    """Writes noise, or a map of three classes if the name ends in "!"."""
    for name in names:
        path = root / name.removesuffix("!")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(0, 3 if "!" in name else 256, (16, 16), np.uint8)).save(path)


def read_means(source):
    return [np.asarray(source.read_image(index)).mean() for index in range(len(source))]


def test_every_decodable_format_is_read(tmp_path):
    pillow_heif.register_heif_opener()
    image = Image.new("RGB", (16, 16), COLOR)
    suffixes = ["avif", "HEIC", "jfif", "jp2", "jpe", "pcx", "pnm", "qoi", "sgi", "tga"]
    for suffix in suffixes:
        image.save(tmp_path / f"a.{suffix}")
    for name, format_name in {"b": "JPEG", "c.dat": "PNG", "d.jpg_large": "WEBP"}.items():
        image.save(tmp_path / name, format_name)
    source = specs.open_source(str(tmp_path))

    assert len(source) == len(suffixes) + 3
    for index, name in enumerate(source.names):
        expected = Image.open(tmp_path / name).convert("RGB")
        np.testing.assert_array_equal(source.read_image(index), expected, name)


def test_unsupported_media_is_counted_and_sidecars_get_one_line(write_tiff, rng, tmp_path, capsys):
    write_files(tmp_path, ["cat/a.png"], rng)
    write_tiff(tmp_path / "raw/b.NEF", np.zeros((4, 4, 3), np.uint8))  # Its thumbnail.
    (tmp_path / "IM0001").write_bytes(bytes(128) + b"DICM")
    for name in "c.exr", "d.MOV", "e.nii.gz", "1.txt", "2.txt", "Thumbs.db", "model.bin":
        (tmp_path / name).write_bytes(b"content")
    (tmp_path / "README").write_text("BMW and other cars, photographed from the front.")
    os.mkfifo(tmp_path / "pipe")
    source = specs.open_source(str(tmp_path))

    causes = {"IM0001": "DICOM", "c.exr": "EXR", "d.MOV": "video", "e.nii.gz": "scientific"}
    causes["raw/b.NEF"] = "RAW"
    assert set(source.names) == {"cat/a.png", *causes}
    for name, cause in causes.items():
        with pytest.raises(image_io.UnreadableImageError, match=f"{name}.*{cause}"):
            source.check_header(source.names.index(name))
    assert set(source.get_labels()) == {"cat", None}
    (line,) = "".join(capsys.readouterr()).splitlines()
    assert "6 other" in line and "2 .txt" in line


@pytest.mark.parametrize("frame_count", [3, 11])
@pytest.mark.parametrize("suffix", [".tif", ".gif", ".png", ".webp", ".avif", ".heic", ".mpo"])
def test_every_frame_is_an_image(suffix, frame_count, tmp_path):
    pillow_heif.register_heif_opener()
    values = [20 * index + 10 for index in range(frame_count)]
    first, *others = (Image.new("RGB", (16, 16), (value,) * 3) for value in values)
    path = tmp_path / f"a{suffix}"
    first.save(path, save_all=True, append_images=others, lossless=True, quality=100)
    source = specs.open_source(str(tmp_path))

    assert list(source.paths) == [path] * frame_count
    assert sorted(set(source.names)) == list(source.names)
    assert read_means(source) == values


def test_frame_names_do_not_collide_with_file_names(write_tiff, tmp_path):
    samples = np.zeros((2, 2, 1), np.uint8)
    write_tiff(tmp_path / "a.tif", samples, {}, [(samples, {})])
    write_tiff(tmp_path / "a_frame1.tif", samples)
    source = specs.open_source(str(tmp_path))

    assert source.names == ["a_frame0.tif", "a_frame1_.tif", "a_frame1.tif"]
    assert len(set(ConcatenatedSource([source, source], "both", []).names)) == 6


def test_auxiliary_images_are_not_frames(write_tiff, tmp_path):
    image, small = Image.new("RGB", (32, 32), (50,) * 3), Image.new("L", (16, 16), 200)
    for name in "gain_map.jpg", "gain_map.mpo":
        image.save(tmp_path / name, "MPO", save_all=True, append_images=[small])
    pillow_heif.from_pillow(image).save(tmp_path / "preview.heic", thumbnails=[16], quality=100)
    small.resize((32, 32)).convert("RGB").save(
        tmp_path / "placeholder.png", save_all=True, default_image=True, append_images=[image]
    )
    write_tiff(tmp_path / "thumbnail.tif", np.asarray(small), {254: 1}, [(np.asarray(image), {})])
    with tifffile.TiffWriter(tmp_path / "pyramid.tif") as writer:
        for level in image, small:
            writer.write(np.asarray(level), tile=(16, 16), metadata=None)

    assert read_means(specs.open_source(str(tmp_path))) == [50] * 6


def test_imagej_stack_with_one_page_gives_every_frame(tmp_path):
    stack = np.arange(4, dtype=np.uint16)[:, None, None] * np.ones((5, 6), np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", stack, imagej=True, truncate=True, byteorder=">")

    assert read_means(specs.open_source(str(tmp_path))) == [0, 1, 2, 3]


def test_truncated_stack_reports_its_missing_pages(write_tiff, tmp_path):
    samples = np.full((32, 32, 1), 9, np.uint8)
    path = write_tiff(tmp_path / "a.tif", samples, {}, [(samples, {})] * 2)
    path.write_bytes(path.read_bytes()[:-500])
    source = specs.open_source(str(path))

    assert len(source) == 3
    np.testing.assert_array_equal(source.read_image(1), samples[..., 0])
    with pytest.raises(image_io.UnreadableImageError, match="truncated"):
        source.check_header(2)


@pytest.mark.parametrize(
    ("images", "masks"),
    [
        (["images/1.jpg"], ["masks/1.png!", "labels/x.png!", "annotations/a/1.png"]),
        (
            ["VOC/JPEGImages/1.jpg"],
            ["VOC/SegmentationClass/1.png!", "VOC/SegmentationObject/1.png"],
        ),
        (["leftImg8bit/a/1.png"], ["gtFine/a/1_color.png!"]),
        (["train/1.jpg", "train/2.jpg"], ["train_masks/1_mask.gif!", "train_masks/2_mask.gif!"]),
        (["1.jpg"], ["Masks/1.png!"]),
        (["a/1.tif"], ["a/1_mask.tif!"]),
    ],
)
def test_masks_are_not_images(images, masks, rng, tmp_path, capsys):
    write_files(tmp_path, images + masks, rng)

    assert specs.open_source(str(tmp_path)).names == images
    (line,) = "".join(capsys.readouterr()).splitlines()
    assert f"{len(masks)} segmentation mask" in line


@pytest.mark.parametrize(
    "names",
    [
        ["hats/1.png", "labels/1.png", "masks/1.png"],
        ["hats/1.png!", "masks/1.png!"],
        ["with_mask/1.png", "without_mask/1.png"],
        ["face.png", "face_mask.png"],
    ],
)
def test_classes_and_photos_named_like_masks_are_images(names, rng, tmp_path):
    write_files(tmp_path, names, rng)

    assert specs.open_source(str(tmp_path)).names == [name.removesuffix("!") for name in names]


def test_run_directory_is_not_data(rng, tmp_path):
    write_files(tmp_path, ["cat/1.png"], rng)
    (tmp_path / "cat/config.json").write_text('{"camera": 2}')
    fingerprint = specs.open_source(str(tmp_path)).compute_fingerprint()
    write_files(tmp_path, ["runs/first/samples/1.png"], rng)
    (tmp_path / "runs/first/config.json").write_text(json.dumps({"format_version": 1}))
    source = specs.open_source(str(tmp_path))

    assert (source.names, source.compute_fingerprint()) == (["cat/1.png"], fingerprint)


def test_fingerprint_covers_content_but_not_location(rng, tmp_path):
    write_files(tmp_path, ["a/1.bmp"], rng)
    shutil.copytree(tmp_path / "a", tmp_path / "copy")
    write_files(tmp_path, ["same_size/1.bmp"], rng)
    original, copy, same_size = (
        specs.open_source(str(tmp_path / name)).compute_fingerprint()
        for name in ("a", "copy", "same_size")
    )

    assert original == copy != same_size


def test_raw_files_beside_photos_do_not_affect_the_inferred_format(tmp_path):
    for index in range(64):
        (tmp_path / f"{index:02}.cr2").write_bytes(b"raw")
    for index in range(63):
        Image.new("RGB", (2, 2), COLOR).save(tmp_path / f"{index:02}.png")

    assert specs.open_source(str(tmp_path)).infer_image_format("a")["channels_a"] == 3


@pytest.mark.parametrize("suffix", [".avif", ".gif", ".heic", ".jp2", ".png", ".tif", ".webp"])
def test_truncated_file_is_counted_and_not_called_a_non_image(suffix, rng, tmp_path):
    path = tmp_path / f"a{suffix}"
    dtype = "uint16" if suffix in (".png", ".tif") else "uint8"
    samples = rng.integers(0, np.iinfo(dtype).max, (32, 32, 3), dtype)
    image_io.write_image(path, image_io.from_array(samples))
    data = path.read_bytes()

    for size in 20, len(data) // 2:
        path.write_bytes(data[:size])
        with pytest.raises(image_io.UnreadableImageError) as error:
            specs.open_source(str(tmp_path)).read_image(0)
        assert "not an image" not in str(error.value)
