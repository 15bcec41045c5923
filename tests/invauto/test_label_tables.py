"""Label CSV dialects. An image's expected label is half of the number in its name."""

import numpy as np
import pytest

from tfdomains.data.sources import specs
from tfdomains.errors import InputError
from tfinvauto.downstream import labels

NAMES = ["caf\u00e9_1.png", "frame_10.png", "frame_2.png"]
EXPECTED = [0.5, 5, 1]
ROWS = "frame_2.png,1\ncaf\u00e9_1.png,0.5\nframe_10.png,5\n"


@pytest.fixture
def read_labels(write_images, tmp_path):
    def read(text, names=NAMES, spec=None, encoding="utf-8"):
        (tmp_path / "log.csv").write_bytes(text.encode(encoding))
        source = specs.open_source(spec or str(write_images(tmp_path / "day", names)))
        return [
            value and float(value) for value in labels.read_labels(f"{tmp_path}/log.csv:y", source)
        ]

    return read


@pytest.mark.parametrize(
    "text",
    [
        *(f"{header},y\n{ROWS}" for header in ("filename", "File", "path", "", "Foto")),
        f"\ufeffY\n\n,\nfile, Y\u00a0\n{ROWS},\n\nfile, Y\nTotal,6.5\n".replace("\n", "\r\n"),
        "file;y\n" + ROWS.replace(",", ";").replace("0.5", "0,500"),
        "file\ty\n" + ROWS.replace(",", "\t"),
        "file,y\n" + ROWS.upper().replace("\u00c9", "E\u0301"),
        'y,image,note\n1,\u201cframe_2\u201d,\u201ca, b\u201d\n"0,5",caf\u00e9_1\n5,frame_10\n',
        "left,right,y\nframe_2.png,x.png,1\nx.png,caf\u00e9_1.png,0.5\nframe_10.png,z.png,5\n",
        "file,y\nnight/frame_2.png,9\n" + "".join(f"day/{row}\n" for row in ROWS.split()),
        "frame,y\n10,5\n1,0.5\n2,1\n",
        "y\n0,5\n\n1\n5\n",
        ",y\n0,0.5\n1,1\n2,5\n",
    ],
)
def test_each_image_gets_its_label(read_labels, text):
    assert read_labels(text) == EXPECTED


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("file,y\nframe_2.png,1\n", "no row for 2 of 3 images .*caf\u00e9_1.png, frame_10.png"),
        ("photo,y\na.png,1\nb.png,2\nc.png,3\n", "no row for 3 of 3"),
        ("id,y\n10,5\n1,0.5\n7,1\n", "no row for 1 of 3 .*frame_2.png"),
        ("file,y\n,1\n,2\n,3\n", "no row for 3 of 3"),
        ("file,y\n" + ROWS.replace(",5", ",(5)"), r"line 4: '\(5\)' is not a number"),
        ("y\n1\n", "1 rows for 3 images"),
        ("file,angle\n", "no column 'y'"),
        (f"file,y,y\n{ROWS}", "2 columns named 'y'"),
        (f"file,y\n{ROWS}frame_2.png,3\n", "different labels for frame_2.png, on lines 2 and 5"),
        ("file,y\n" + ROWS.replace("0.5", "0,5"), "line 3: 3 values for 2 columns"),
        ("file,y\n" + ROWS.replace("0.5", '"1,500"'), "line 3: '1,500' is ambiguous"),
        ("file,y\n" + ROWS.replace(",5", ',"5,0"'), "line 4: '5,0' has a different decimal"),
        ("file,y\n" + ROWS.replace("0.5", '"0.5'), "line 3: a quote is not closed"),
    ],
)
def test_ambiguous_table_is_rejected_with_the_cause(read_labels, text, cause):
    with pytest.raises(InputError, match=cause):
        read_labels(text)


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_non_utf8_encoding_is_reported(read_labels, encoding):
    with pytest.raises(InputError, match="not UTF-8"):
        read_labels(f"file,y\n{ROWS}", encoding=encoding)


@pytest.mark.parametrize("value", ["", "NA"])
def test_empty_label_logs_a_warning_with_the_count_and_name(read_labels, value, capsys):
    assert read_labels("file,y\n" + ROWS.replace(",5", f",{value}")) == [0.5, None, 1]
    assert "1 of 3 images" in (warning := capsys.readouterr().err) and "frame_10.png" in warning


def test_exact_name_takes_precedence_and_a_row_matches_one_image(read_labels):
    names = ["A.png", "a.jpg", "a.png"]
    assert read_labels("file,y\na.png,3\nA.png,1\na.jpg,2\n", names) == [1, 2, 3]
    with pytest.raises(InputError, match=r"no row for 1 of 3 .*A\.png"):
        read_labels("file,y\na.png,3\na.jpg,2\n", names)


def test_base_names_match_images_in_subdirectories_only_if_unique(read_labels):
    assert read_labels("file,y\nb.png,2\na.png,1\n", ["x/a.png", "y/b.png"]) == [1, 2]
    with pytest.raises(InputError, match=r"matches both x/a\.png and z/a\.png"):
        read_labels("file,y\nb.png,2\na.png,1\n", ["z/a.png"])


@pytest.mark.parametrize("text", ["file,y\na,1\nb,2\n", "y\n1\n2\n"])
def test_raw_file_beside_its_jpeg_needs_no_row(read_labels, text, write_images, tmp_path):
    (write_images(tmp_path / "day", ["a.jpg"]) / "a.cr2").write_bytes(b"II*\0\x10\0\0\0CR\2\0")

    assert read_labels(text, ["b.jpg"]) == [None, 1, 2]


def test_array_rows_match_by_index_or_else_by_position(read_labels, tmp_path):
    np.savez(tmp_path / "data.npz", x_test=np.zeros((3, 4, 4), np.uint8))
    spec = f"{tmp_path}/data.npz:test"

    assert read_labels("file,y\n2,7\n0,5\n1,6\n", spec=spec) == [5, 6, 7]
    assert read_labels("frame,y\n1,5\n2,6\n3,\u22127\n", spec=spec) == [5, 6, -7]
