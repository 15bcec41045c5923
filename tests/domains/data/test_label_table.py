"""CSV files of images and labels as data, and several sources as one domain."""

import numpy as np
import pytest

from tfdomains.cli import flags
from tfdomains.data import jobs
from tfdomains.data.image_spec import ImageSpec
from tfdomains.data.sources import specs
from tfdomains.errors import InputError
from tfdomains.training.run_options import RunOptions


@pytest.fixture
def write_table(write_images, tmp_path):
    write_images(tmp_path, ["set/a.png", "set/café.png", "set/sub/-1.png", "other.png"])

    def write(text):
        (tmp_path / "set/labels.csv").write_bytes(text.encode())
        return str(tmp_path / "set/labels.csv")

    return write


@pytest.mark.parametrize(
    "text",
    [
        "file,label\na.png,x\ncafé.png,\nsub/-1.png,-y\n",
        '\ufeffLabel;Image name;note\r\nx;a.png;\r\n;"café.png";\r\n'
        ";;\r\n'-y;sub\\-1.png;\r\nx;a.png\r\n",
    ],
)
def test_table_gives_its_files_and_labels(text, write_table, tmp_path):
    source = specs.open_source(write_table(text))

    assert source.paths == [tmp_path / "set" / name for name in ("a.png", "café.png", "sub/-1.png")]
    assert source.get_labels() == ["x", None, "-y"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,label\na.png,x\nb.png,y\n", "line 3: there is no file b.png"),
        ("file,label\na.png,x\na.png,y\n", "line 3: a.png has the label 'y', and 'x' above"),
        ("file,label\n,x\n", "line 2: the label 'x' has no file"),
        ("id,label\n1,x\n", "no column 'file'"),
        ("file,class\na.png,x\n", "no column 'label'"),
        ("file,label\n", "lists no images"),
    ],
)
def test_invalid_table_names_the_cause(text, message, write_table):
    with pytest.raises(InputError, match=message):
        specs.open_source(write_table(text))


def test_labels_apply_to_a_source_by_name_and_replace_its_own(write_table, tmp_path):
    np.savez(tmp_path / "d.npz", x_b=np.zeros((11, 4, 4), "uint8"), y_b=np.arange(11))
    source = specs.open_source(f"{tmp_path}/d.npz:b")
    # A spreadsheet has dropped the leading zeros of the names 00 and 03.
    labeled = specs.open_with_labels(source, write_table("file,label\n0,x\n3,y\n4,\na.png,z\n"))

    assert labeled.get_labels() == ["x", None, None, "y", *[None] * 7, "z"]
    assert labeled.get_reference(11) == str(tmp_path / "set/a.png")
    with pytest.raises(InputError, match="has no labels"):
        specs.open_with_labels(source, write_table("file,label\n3,\n"))


def test_name_of_two_different_images_is_refused(write_table, write_images, tmp_path):
    table = write_table("file,label\na.png,x\n")
    other = specs.open_source(str(write_images(tmp_path / "b", ["a.png"], high=9)))

    assert (
        specs.open_with_labels(specs.open_source(f"{tmp_path}/set"), table).get_labels()[0] == "x"
    )
    with pytest.raises(InputError, match="and another one relative to the table"):
        specs.open_with_labels(other, table)


def test_outputs_of_a_table_stay_inside_the_output_directory(write_table, tmp_path):
    source = specs.open_source(write_table(f"file,label\n../other.png,\n{tmp_path}/set/a.png,\n"))
    writer = jobs.ImageWriter(source, tmp_path / "out", "settings", ImageSpec(8, 3))
    for index in range(2):
        writer.write_images(index, [source.read_image(index)])

    assert sorted(path.name for path in tmp_path.glob("out/**/*.png")) == ["a.png", "other.png"]


def test_several_sources_keep_their_labels_and_get_distinct_names(write_images, tmp_path):
    parts = [str(write_images(tmp_path / n, ["x/1.png", f"{n}/1.png"])) for n in ("p", "q")]
    source = specs.open_training_source(parts, "a")

    assert source.get_labels() == ["p", "x", "q", "x"] and len(set(source.names)) == 4
    with pytest.raises(InputError, match="the same data twice"):
        specs.open_training_source([parts[0]] * 2, "a")


def test_repeated_flag_accumulates_and_the_command_line_replaces_a_flagfile(tmp_path):
    (tmp_path / "f").write_text("--run_dir=run\n--data_a=x\n--data_a=y\n")

    def parse_data_a(*arguments):
        expanded = flags.expand_flagfiles([*arguments, f"--flagfile={tmp_path}/f"])
        return RunOptions(**flags.parse_flags([RunOptions], expanded)).data_a

    assert parse_data_a() == ("x", "y")
    assert parse_data_a("--data_a=z") == "z"
    assert parse_data_a("--data_a", "z", "--data_a=w") == ("z", "w")
