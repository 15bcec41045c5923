"""Files as cameras, phones and editors save them, through the commands."""

import csv
import io
import struct
import subprocess
import sys
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import tfinvauto
from tfdomains.data import image_io
from tfdomains.data.image_dataset import ImageDataset
from tfdomains.data.image_spec import ImageSpec
from tfdomains.data.sources import specs
from tfdomains.errors import InputError

TINY = {
    "recipe": "compact",
    "model": "invauto",
    "filters": 4,
    "blocks": 1,
    "image_size": 24,
    "precision": "float32",
}


@pytest.fixture(scope="module")
def edge_case_images(photo, tmp_path_factory):
    directory = tmp_path_factory.mktemp("edge_case_images")
    photo.resize((96, 64)).save(directory / "photo.png")
    script = Path(__file__).parents[2] / "edge_case_images.py"
    subprocess.run([sys.executable, script, directory / "photo.png", directory], check=True)
    return directory


@pytest.fixture(scope="module")
def run_dir(edge_case_images, run_command, tmp_path_factory):
    """Trained on all the files, including the corrupt and the black ones."""
    directory = tmp_path_factory.mktemp("run")
    run_command(
        "train",
        data_a=edge_case_images,
        data_b=edge_case_images / "gray",
        run_dir=directory,
        steps=35,
        **TINY,
    )
    return directory


@pytest.mark.parametrize(("directory", "count", "channels"), [("same", 13, 3), ("gray", 5, 1)])
def test_every_encoding_is_read_as_the_reference_file(edge_case_images, directory, count, channels):
    source = specs.open_source(str(edge_case_images / directory))
    images = (
        ImageDataset(source, ImageSpec(48, channels)).load_batch(range(len(source)))[0].astype(int)
    )

    assert source.infer_image_format("a") == {"channels_a": channels, "levels_a": ""}
    assert len(images) == count
    for name, image in zip(source.names, images, strict=True):
        if name != "palette.png":
            error = np.abs(image - images[source.names.index("plain.png")]).mean()
            assert error <= 2 * name.lower().endswith(("jpg", "jpeg")), name


def test_a_palette_file_is_read_as_its_colors(edge_case_images, tmp_path):
    path = edge_case_images / "same/palette.png"
    stored = Image.open(path)
    colors = np.reshape(stored.getpalette(), (-1, 3))[np.asarray(stored)]

    np.testing.assert_array_equal(image_io.read_image(path), colors)
    Image.fromarray(colors.astype(np.uint8)).save(tmp_path / "rgb.png")
    sets = [
        ImageDataset(specs.open_source(str(p)), ImageSpec(48, 3))
        for p in (path, tmp_path / "rgb.png")
    ]
    np.testing.assert_array_equal(*(image_set.load_batch([0])[0] for image_set in sets))


def test_unusual_shapes_keep_their_size(edge_case_images, run_dir, run_command, tmp_path):
    run_command("translate", run_dir=run_dir, input=edge_case_images / "shapes", output=tmp_path)

    for path in (edge_case_images / "shapes").iterdir():
        assert Image.open(tmp_path / path.name).size == Image.open(path).size


def test_corrupt_files_are_reported_and_the_valid_one_is_translated(
    edge_case_images, run_dir, run_command, tmp_path, capsys
):
    with pytest.raises(AssertionError):
        run_command(
            "translate", run_dir=run_dir, input=edge_case_images / "broken", output=tmp_path
        )

    errors = capsys.readouterr().err
    assert all(
        name in errors for name in ("truncated.jpg", "empty.png", "error_page.jpg", "3 of 4")
    )
    assert [path.name for path in tmp_path.glob("[!.]*")] == ["good.png"]


@pytest.fixture(scope="module")
def thermal_directory(tmp_path_factory):
    """Values in a range of 1000 from 7000, which would span only four levels in 8 bits."""
    directory, rng = tmp_path_factory.mktemp("thermal"), np.random.default_rng(0)
    for name in "hot/1.png", "hot/2.tif", "cold/1.png":
        (directory / name).parent.mkdir(exist_ok=True)
        Image.fromarray(rng.integers(7000, 8001, (24, 24)).astype(np.uint16)).save(directory / name)
    return directory


def test_narrow_range_keeps_its_precision_in_and_out(
    thermal_directory,
    edge_case_images,
    run_command,
    run_failing_command,
    query_saved_model,
    tmp_path,
):
    run_dir, input_path = tmp_path / "run", thermal_directory / "hot/1.png"
    run_command(
        "train",
        data_a=thermal_directory,
        data_b=thermal_directory,
        run_dir=run_dir,
        steps=1,
        learning_rate=0,
        **TINY,
    )
    run_command("translate", run_dir=run_dir, input=input_path, output=tmp_path / "out.tif")
    run_command("export", run_dir=run_dir, output=tmp_path / "m")
    values, eight_bits = (
        np.asarray(Image.open(input_path), int),
        edge_case_images / "gray/plain.png",
    )
    as_file, as_tensor, error = query_saved_model(
        tmp_path / "m/1",
        [
            ("a_to_b", {"image_bytes": [input_path.read_bytes()]}),
            ("a_to_b_tensor", {"images": values[None, ..., None]}),
            ("a_to_b", {"image_bytes": [eight_bits.read_bytes()]}),
        ],
    )

    assert tfinvauto.load_model(run_dir).config.levels_b == "6949,8051"
    output = np.asarray(Image.open(tmp_path / "out.tif"))
    assert output.dtype == np.uint16 and len(np.unique(output)) > 400
    # A model that has learned nothing changes at most the brightness and contrast.
    assert np.corrcoef(output.ravel(), values.ravel())[0, 1] > 0.999 and 7400 < output.mean() < 7600
    np.testing.assert_array_equal(Image.open(io.BytesIO(as_file["image_bytes"][0])), output)
    np.testing.assert_array_equal(as_tensor["images"][0, ..., 0], output)
    assert "16 bits" in error
    assert "8 bits" in run_failing_command(
        "translate", run_dir=run_dir, input=eight_bits, output=tmp_path / "o"
    )
    assert "16 bits" in run_failing_command(
        "translate", run_dir=run_dir, input=input_path, output=tmp_path / "o.jpg"
    )


def test_narrow_range_is_not_flattened_for_a_domain_of_8_bits(
    thermal_directory, run_dir, run_failing_command, tmp_path
):
    line = run_failing_command(
        "translate", run_dir=run_dir, input=thermal_directory / "hot/1.png", output=tmp_path
    )

    assert "would be lost" in line


def test_cdaae_reads_and_generates_16_bits(thermal_directory, run_command, tmp_path):
    tiny = {"image_size": 8, "encoder_filters": "4,4,4", "generator_filters": "4", "batch_size": 4}
    run_command(
        "train",
        model="cdaae",
        data_a=thermal_directory,
        data_b=thermal_directory,
        run_dir=tmp_path / "r",
        steps=1,
        **tiny,
    )
    run_command(
        "classify", run_dir=tmp_path / "r", input=thermal_directory, output=tmp_path / "t.csv"
    )
    run_command("generate", run_dir=tmp_path / "r", output=tmp_path / "g", count=1)

    rows = csv.DictReader((tmp_path / "t.csv").read_text().splitlines())
    assert [row["label"] in ("hot", "cold") for row in rows] == [True] * 3
    generated = np.asarray(Image.open(tmp_path / "g/b/hot/0.png"))
    assert 6949 <= generated.min() < generated.max() <= 8051


@pytest.mark.parametrize("size", [9_500, 60_000])
def test_image_over_the_limit_is_rejected_by_its_header(
    size, run_dir, run_failing_command, tmp_path
):
    Image.new("L", (1, 1)).save(tmp_path / "huge.png")
    png = (tmp_path / "huge.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", size, size) + png[24:29]
    (tmp_path / "huge.png").write_bytes(
        png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]
    )

    assert "pixels" in run_failing_command(
        "translate", run_dir=run_dir, input=tmp_path / "huge.png", output=tmp_path / "o"
    )


def test_array_over_the_limit_is_rejected_by_its_header(tmp_path):
    with (
        zipfile.ZipFile(tmp_path / "d.npz", "w") as archive,
        archive.open("x_train.npy", "w") as file,
    ):
        header = {"descr": "|u1", "fortran_order": False, "shape": (10**7, 1000, 1000)}
        np.lib.format.write_array_header_1_0(file, header)

    with pytest.raises(InputError, match="Cannot read"):
        specs.open_source(f"{tmp_path}/d.npz:train")
