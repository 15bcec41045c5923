import subprocess
import sys
from pathlib import Path

import pytest

from tfdomains.cli import common, flags
from tfdomains.errors import InputError
from tfdomains.training.run_options import RunOptions


def parse_arguments(*arguments):
    return flags.parse_flags([common.ModelFlags, RunOptions], flags.expand_flagfiles(arguments))


def test_flagfile_from_windows_works_and_the_command_line_wins(tmp_path):
    text = '\ufeff# A comment\r\n\r\n--run_dir="my runs/é"\r\n--steps = 5\r\n--batch_size=2\r\n'
    (tmp_path / "f").write_bytes(text.encode())

    values = parse_arguments("--steps=9", f"--flagfile={tmp_path}/f")
    assert values == {"run_dir": "my runs/é", "steps": 9, "batch_size": 2}


def test_flagfile_with_typographic_characters_gives_the_same_flags(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    directories = {"data_a": "cafe\u0301/Bob's", "data_b": "\u00e9t\u00e9 \u2013 1\u202fPM"}
    for directory in directories.values():
        Path(directory).mkdir(parents=True)
    lines = [
        "\u2014run_dir=\u201cmy\u00a0runs/e\u0301\u201d",
        "\u2013Steps\u00a0=\u00a05\u200b",
        "\ufeff\u2013\u2013max_minutes=1e\u22121",
        "--PRECISION=\u2018Float32\u2019",
        "--data_a=caf\u00e9/Bob\u2019s",
        "--data_b=e\u0301te\u0301 \u2013 1 PM",
    ]
    Path("f").write_text("\r\n".join(lines))

    expected = {"run_dir": "my runs/\u00e9", "steps": 5, "max_minutes": 0.1, "precision": "float32"}
    assert parse_arguments("--flagfile=f") == expected | directories


def test_shipped_flagfiles_are_found_from_any_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    assert (
        parse_arguments("--flagfile=flagfiles/invauto/day_night.flags", "--run_dir=r")[
            "max_minutes"
        ]
        == 15
    )


def test_later_of_dataroot_and_a_data_flag_wins():
    values = parse_arguments("--run_dir=r", "--data_a=early", "--dataroot=root", "--data_b=late")

    assert values == {"run_dir": "r", "dataroot": "root", "data_b": "late"}


@pytest.mark.parametrize(
    "line",
    [
        "steps=5",
        "--steps=5 # five",
        "--steps=5 --seed=1",
        "--steps=5\u00a0\u2013seed=1",
        "--data_a=\u201cphotos",
        "--data_a='a' --data_b='b'",
        "--max_minutes=1,5",
        "--steps=1,000",
        "--stepz=5",
        "--steps",
        "--precision=half",
    ],
)
def test_ambiguous_flagfile_line_is_named(tmp_path, line):
    (tmp_path / "f").write_text(f"--run_dir=r\n{line}\n")
    with pytest.raises(InputError, match="line 2"):
        parse_arguments(f"--flagfile={tmp_path}/f")


def test_invalid_flags_print_one_error_line(run_failing_command, tmp_path):
    assert "--model must be one of cdaae, invauto" in run_failing_command("train", run_dir=tmp_path)
    assert "--run_dir is required" in run_failing_command("train", model="invauto")
    assert "stepz" in run_failing_command("train", model="invauto", run_dir=tmp_path, stepz=1)
    assert "not a run directory" in run_failing_command("translate", run_dir=tmp_path)


def test_script_lists_only_its_models_flags():
    script = Path(__file__).parents[3] / "bin" / "train"
    text = subprocess.check_output([script, "--model=invauto", "--help"], text=True)

    assert "--cycle_weight" in text and "--threshold" not in text


def test_help_does_not_wait_for_keras():
    program = (
        "import sys; from tfdomains.cli import main; main.main(['train', '--help']);"
        "sys.exit('keras' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True).returncode == 0
