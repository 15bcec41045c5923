"""What `translate`, `classify` and `generate` write, skip and leave untouched."""

import os
import shutil
import stat

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

import tfcdaae
import tfinvauto
from tfdomains.saving.run_directory import RunDirectory

NAMES = ["0.png", "1.png", "sub/2.jpg"]


@pytest.fixture(scope="module")
def save_run(tmp_path_factory):
    def save(model_name, model):
        directory = RunDirectory(tmp_path_factory.mktemp("run"))
        directory.write_config({"model": model_name})
        model.save(directory.model)
        return directory.path

    return save


@pytest.fixture(scope="module")
def invauto_run(save_run):
    return save_run(
        "invauto", tfinvauto.InvAuto(recipe="compact", filters=2, blocks=1, image_size=16)
    )


@pytest.fixture(scope="module")
def cdaae_run(save_run):
    sizes = {"encoder_filters": "2,2,2", "style_filters": "2", "generator_filters": "2,2"}
    return save_run("cdaae", tfcdaae.CDAAE(image_size=8, encoder_depth=1, num_classes=2, **sizes))


def read_files(directory):
    paths = filter(os.path.isfile, directory.rglob("[!.]*"))
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


@pytest.mark.parametrize("fixture_name", ["invauto_run", "cdaae_run"])
def test_translate_resumes_after_a_move_and_keeps_another_inputs_result(
    fixture_name, request, run_command, run_failing_command, write_images, tmp_path, capsys
):
    flags = {"run_dir": request.getfixturevalue(fixture_name)}
    run_command(
        "translate", input=write_images(tmp_path / "in", NAMES), output=tmp_path / "out", **flags
    )
    expected = read_files(tmp_path / "out")
    flags["output"] = output = shutil.copytree(tmp_path / "out", tmp_path / "copy")
    (output / "1.png").unlink()
    run_command("translate", input=(tmp_path / "in").rename(tmp_path / "card1"), **flags)
    assert "Did 1 of 3 images, and skipped 2" in capsys.readouterr().out

    card2 = write_images(tmp_path / "card2", NAMES[:1], low=1)
    assert "0.png exists and is the output of a different input" in run_failing_command(
        "translate", input=card2, **flags
    )
    assert read_files(output) == expected


def test_format_without_metadata_is_skipped_or_replaced(
    invauto_run, save_run, run_command, write_images, tmp_path, capsys
):
    flags = {"input": write_images(tmp_path, ["in.png"]) / "in.png", "output": tmp_path / "out.bmp"}
    other_run = save_run(
        "invauto", tfinvauto.InvAuto(recipe="compact", filters=2, blocks=1, image_size=16, seed=1)
    )
    for run_dir, summary in (invauto_run, "Did 1"), (invauto_run, "Did 0"), (other_run, "Did 1"):
        run_command("translate", run_dir=run_dir, **flags)
        assert summary in capsys.readouterr().out


def test_classify_keeps_corrections_modes_and_another_inputs_labels(
    cdaae_run, run_command, run_failing_command, write_images, tmp_path, capsys
):
    output = tmp_path / "labels.csv"
    flags = {"run_dir": cdaae_run, "input": write_images(tmp_path / "in", NAMES), "output": output}
    run_command("classify", **flags)
    run_command("classify", **flags)
    assert "skipped 3" in capsys.readouterr().out
    output.chmod(0o600)
    run_command("classify", domain="a", **flags)
    assert "Did 3" in capsys.readouterr().out and stat.S_IMODE(output.stat().st_mode) == 0o600

    other = write_images(tmp_path / "other", NAMES, low=1)
    assert "different input" in run_failing_command("classify", **flags | {"input": other})
    corrected = output.read_text().replace("0.png,", "0.png,my_")
    output.write_text(corrected)
    assert "was modified" in run_failing_command("classify", **flags)
    output.chmod(0o444)
    assert (
        run_failing_command("classify", **flags)
        == f"Error: Cannot write {output}: it is read-only."
    )
    assert output.read_text() == corrected


def test_classify_with_an_unreadable_image_fails_again_on_a_rerun(
    cdaae_run, run_command, write_images, tmp_path
):
    (write_images(tmp_path / "in", NAMES) / "broken.png").write_text("not an image")
    for _ in range(2):
        with pytest.raises(AssertionError):
            run_command(
                "classify", run_dir=cdaae_run, input=tmp_path / "in", output=tmp_path / "out.csv"
            )


def test_stdout_gets_only_the_csv(cdaae_run, run_command, write_images, tmp_path, capfd):
    # A link of the test's own, so that a regression cannot replace the system's /dev/stdout.
    (tmp_path / "stdout").symlink_to("/dev/stdout")
    images = write_images(tmp_path / "in", NAMES)
    (images / "notes.txt").write_text("The message that counts this file goes to stderr too.")
    run_command("classify", run_dir=cdaae_run, input=images, output=tmp_path / "stdout")

    stdout, stderr = capfd.readouterr()
    assert [line.split(",")[0] for line in stdout.splitlines()] == ["file", *NAMES]
    assert "Did 3 of 3" in stderr


def test_generate_completes_a_directory_and_keeps_an_edited_image(
    cdaae_run, run_command, run_failing_command, tmp_path, capsys
):
    flags = {"run_dir": cdaae_run, "output": tmp_path, "count": 2, "domain": "b"}
    run_command("generate", **flags)
    expected = read_files(tmp_path)
    (tmp_path / "b/1/1.png").unlink()
    run_command("generate", **flags)
    assert "Did 1 of 4 images, and skipped 3" in capsys.readouterr().out
    assert read_files(tmp_path) == expected

    with (tmp_path / "b/0/0.png").open("ab") as file:
        file.write(b"edit")
    assert "was modified" in run_failing_command("generate", seed=1, **flags)


def test_translate_keeps_georeferencing_and_alpha_and_writes_every_image(
    invauto_run, run_command, write_images, rng, tmp_path
):
    inputs = write_images(tmp_path / "in", ["a.avif", "b.jfif", "c.jp2", "d.webp"], (16, 20, 3))
    pixels = rng.integers(0, 256, (3, 16, 20, 3), np.uint8)
    geo_tags = {33550: (0.5, 0.5, 0.0), 33922: (0.0, 0.0, 0.0, 4e5, 5e6, 0.0)}
    extratags = [(code, "d", len(value), value, True) for code, value in geo_tags.items()]
    tifffile.imwrite(inputs / "map.tif", pixels[0], extratags=extratags)
    transparent = rng.integers(0, 2**16, (16, 20, 2), np.uint16)
    (inputs / "deep.png").write_bytes(imagecodecs.png_encode(transparent))
    first, *others = map(Image.fromarray, pixels)
    for name in "stack.tif", "animation.gif":
        first.save(inputs / name, save_all=True, append_images=others)
    run_command("translate", run_dir=invauto_run, input=inputs, output=tmp_path / "out")

    assert len(read_files(tmp_path / "out")) == 4 + 2 + 2 * 3
    with tifffile.TiffFile(tmp_path / "out/map.tif") as tiff:
        assert {code: tiff.pages[0].tags[code].value for code in geo_tags} == geo_tags
    alpha = Image.open(tmp_path / "out/deep.png").getchannel("A")
    np.testing.assert_allclose(alpha, transparent[..., 1] / 257, atol=1)


def test_raw_file_is_reported_and_does_not_rename_its_jpegs_output(
    invauto_run, run_command, write_images, tmp_path, capsys
):
    (write_images(tmp_path / "in", ["a.jpg"]) / "a.cr2").write_bytes(b"II*\0\x10\0\0\0CR\2\0")
    with pytest.raises(AssertionError):
        run_command(
            "translate", run_dir=invauto_run, input=tmp_path / "in", output=tmp_path / "out"
        )

    assert "a.cr2" in capsys.readouterr().err and list(read_files(tmp_path / "out")) == ["a.png"]
