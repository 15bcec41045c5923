"""An export that cannot be written fails with one line, and leaves no files."""

import contextlib
import resource

import keras
import pytest

import tfinvauto
from tfdomains.saving.run_directory import RunDirectory

FORMATS = ["tf_saved_model", "onnx", "litert"]


@pytest.fixture(scope="module")
def run_dir(create_run_directory):
    return create_run_directory(
        tfinvauto.InvAuto(recipe="compact", filters=4, blocks=1, image_size=16)
    )


@contextlib.contextmanager
def limit_file_size(byte_count):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.slow
@pytest.mark.parametrize("format", FORMATS)
def test_file_size_limit_is_reported_in_one_line(run_dir, run_failing_command, tmp_path, format):
    with limit_file_size(8192):
        line = run_failing_command("export", run_dir=run_dir, output=tmp_path, format=format)

    assert line.startswith("Error: File too large: ") and ".partial" not in line
    assert format == "litert" or line.endswith(str(tmp_path / "1"))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("format", FORMATS)
def test_unwritable_output_is_reported_in_one_line(run_dir, run_failing_command, tmp_path, format):
    (tmp_path / "file").touch()
    line = run_failing_command(
        "export", run_dir=run_dir, output=tmp_path / "file/models", format=format
    )

    assert line == f"Error: Not a directory: {tmp_path}/file/models/1"


@pytest.mark.slow
def test_full_disk_names_the_destination(run_dir, tmp_path):
    (path := tmp_path / "m.onnx").symlink_to("/dev/full")
    with pytest.raises(OSError, match=r"No space left on device.*m\.onnx"):
        keras.saving.load_model(RunDirectory(run_dir).model).export(path, "onnx")
