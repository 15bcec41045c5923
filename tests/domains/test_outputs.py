"""The overwrite rule, on regular files."""

import os
import shutil
import stat
import threading

import pytest

from tfdomains import atomic, outputs
from tfdomains.errors import InputError


def write_output(path, content="result", input_id="input", settings="settings"):
    """Returns whether the output was written, as opposed to skipped."""
    output_set = outputs.OutputSet({path: input_id}, settings)
    if output_set.is_current(path):
        return False
    with output_set.write_file(path) as temporary_path:
        temporary_path.write_text(content)
    return True


def test_same_settings_skip_and_other_settings_replace(tmp_path):
    path = tmp_path / "new" / "out.txt"
    assert write_output(path, "first")
    assert not write_output(path, "second")
    path.chmod(0o600)
    assert write_output(path, "third", settings="other")
    assert (path.read_text(), stat.S_IMODE(path.stat().st_mode)) == ("third", 0o600)
    assert write_output(path, "first")


def test_unknown_modified_and_other_inputs_files_are_rejected(tmp_path):
    path = tmp_path / "out.txt"
    path.write_text("notes")
    with pytest.raises(InputError, match="is not a known output"):
        write_output(path)
    path.write_text("")
    write_output(path)
    with pytest.raises(InputError, match="output of a different input"):
        write_output(path, input_id="other")
    path.write_text("Result")
    with pytest.raises(InputError, match="was modified"):
        write_output(path)
    assert path.read_text() == "Result"


def test_manifest_is_valid_after_inputs_and_outputs_move(tmp_path):
    (tmp_path / "old").mkdir()
    (tmp_path / "old/in.txt").write_text("input")
    write_output(tmp_path / "old/sub/out.txt", input_id=tmp_path / "old/in.txt")
    (tmp_path / "old").rename(tmp_path / "new")
    shutil.copytree(tmp_path / "new/sub", tmp_path / "copy", copy_function=shutil.copyfile)
    assert not write_output(tmp_path / "copy/out.txt", input_id=tmp_path / "new/in.txt")


def test_kill_before_rename_or_within_a_record_is_recoverable(tmp_path):
    path, manifest = tmp_path / "out.txt", tmp_path / outputs.MANIFEST_NAME
    write_output(path, "first")
    write_output(path, "second", settings="other")
    path.write_text("first")  # The second write is recorded, and its rename did not happen.
    manifest.write_bytes(manifest.read_bytes() + b'\n{"name": "out.t')
    assert write_output(path, "third", settings="other")
    assert not write_output(path, settings="other")


def test_edit_during_the_work_is_kept(tmp_path):
    path = tmp_path / "out.txt"
    output_set = outputs.OutputSet({path: "input"}, "settings")
    path.write_text("notes")
    with pytest.raises(InputError, match="exists"), output_set.write_file(path) as temporary_path:
        temporary_path.write_text("result")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["notes"]


def test_unwritable_paths_are_rejected_by_name(tmp_path):
    write_output(tmp_path / "out.txt")
    (tmp_path / "out.txt").chmod(0o444)
    (tmp_path / "locked").mkdir(0o555)
    for name, cause in {
        "out.txt": "it is read-only",
        "locked": "it is a directory",
        "locked/new/out.txt": "locked is not writable",
        "out.txt/out.txt": "out.txt is not a directory",
    }.items():
        with pytest.raises(InputError, match=f"Cannot write {tmp_path / name}: .*{cause}"):
            outputs.OutputSet({tmp_path / name: "input"}, "settings")


def test_symbolic_link_is_written_through_under_the_same_rule(tmp_path):
    link, target = tmp_path / "link.txt", tmp_path / "store" / "target"
    link.symlink_to(target)
    write_output(link)
    assert link.is_symlink() and target.read_text() == "result"
    assert not write_output(target)
    with pytest.raises(InputError, match=r"link\.txt exists"):
        write_output(link, input_id="other")


def test_fifo_is_written_through(tmp_path):
    os.mkfifo(fifo := tmp_path / "fifo")
    received = []
    reader = threading.Thread(target=lambda: received.append(fifo.read_text()), daemon=True)
    reader.start()
    write_output(fifo)
    reader.join(10)
    assert received == ["result"] and fifo.is_fifo() and list(tmp_path.iterdir()) == [fifo]


def test_open_descriptor_is_appended_to(tmp_path):
    (path := tmp_path / "log").write_text("old ")
    with path.open("a") as file:
        write_output(tmp_path / f"/dev/fd/{file.fileno()}")
    assert path.read_text() == "old result"


def test_errors_name_the_output_and_not_the_temporary_file(tmp_path):
    path = tmp_path / "out.png"
    with pytest.raises(InputError) as error, atomic.write_file(path) as temporary_path:
        raise InputError(f"{temporary_path} cannot hold 16 bits.")
    assert str(error.value) == f"{path} cannot hold 16 bits."
    with pytest.raises(FileNotFoundError) as error, atomic.write_file(path) as temporary_path:
        temporary_path.read_bytes()
    assert error.value.filename == str(path)
