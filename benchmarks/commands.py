"""Times commands, from start to exit, on generated JPEG files. speed.py runs it."""

import tempfile
from pathlib import Path

import timing
from PIL import Image

from tfdomains.saving.run_directory import RunDirectory

BIN = Path(__file__).parents[1] / "bin"
SMALL_SIZES = [(160 + 8 * i, 120 + 5 * i) for i in range(10)]
DATASETS = {
    "200 files": (200, SMALL_SIZES),
    "2000 files": (2000, SMALL_SIZES),
    "4 of 24 MP": (4, [(6000, 4000)]),
}
BASE_DATASET, LARGE_DATASET, HIGH_RESOLUTION_DATASET = DATASETS
STEADY_STATE_SECONDS = 25
INVAUTO, CDAAE = "--model=invauto", "--model=cdaae --task=adapt --backbone="
# Flags, dataset, and whether a second, longer run measures the steady-state step time.
TRAIN_CASES = [
    (INVAUTO, BASE_DATASET, False),
    (INVAUTO, LARGE_DATASET, True),
    (INVAUTO, HIGH_RESOLUTION_DATASET, False),
    (CDAAE, BASE_DATASET, False),
    (CDAAE, LARGE_DATASET, False),
]
FILE_FLAGS = "--input={data} --output={output}"
FIRST_FILE_FLAGS = "--input={data}/class_0/00000.jpg --output={output}"
EVALUATE_FLAGS = "--data_a={data} --data_b={data} --judge_steps=0"
COMMAND_CASES = [
    (INVAUTO, f"translate {FILE_FLAGS}", [HIGH_RESOLUTION_DATASET]),
    (INVAUTO, f"translate {FIRST_FILE_FLAGS} --scale=native", [HIGH_RESOLUTION_DATASET]),
    (INVAUTO, f"evaluate {EVALUATE_FLAGS}", [BASE_DATASET, LARGE_DATASET]),
    (INVAUTO, "export --output={output}", [BASE_DATASET]),
    (CDAAE, f"classify {FILE_FLAGS}", DATASETS),
    (CDAAE, f"translate {FILE_FLAGS}", [BASE_DATASET, LARGE_DATASET]),
    (CDAAE, "generate --output={output} --count={count}", [BASE_DATASET, LARGE_DATASET]),
    (CDAAE, f"evaluate {EVALUATE_FLAGS}", [BASE_DATASET, LARGE_DATASET]),
    (CDAAE, "export --output={output}", [BASE_DATASET]),
]


def write_dataset(directory: Path, count: int, sizes: list[tuple[int, int]]) -> None:
    """Writes two classes of photographs. Added noise gives upscaled ones a realistic file size."""
    from sklearn import datasets

    photo = Image.fromarray(datasets.load_sample_image("china.jpg"))
    for index in range(count):
        path = directory / f"class_{index % 2}" / f"{index:05}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        if index < len(sizes):
            noise = Image.effect_noise(sizes[index], 30).convert("RGB")
            Image.blend(photo.resize(sizes[index]), noise, 0.1).save(path, quality=90)
        else:
            original = index % len(sizes)
            path.hardlink_to(directory / f"class_{original % 2}" / f"{original:05}.jpg")


def run_training(
    root: Path, flags: str, data: str, limit: str
) -> tuple[Path, list, timing.CommandResult]:
    """Returns the run directory, the records of metrics.jsonl, and the command's result."""
    directory = Path(tempfile.mkdtemp(dir=root))
    path_flags = f"--data_a={root / data}", f"--data_b={root / data}", f"--run_dir={directory}"
    result = timing.run_command(BIN / "train", *flags.split(), *path_flags, limit)
    return directory, RunDirectory(directory).read_metrics(), result


def time_commands(root: Path) -> None:
    timing.print_header("Command", "Data", "Seconds", "MB", "")
    result = timing.run_command(BIN / "train", "--help")
    timing.print_row("train --help", "", f"{result.seconds:.2f}", result.megabytes, "")

    directories = {}
    for flags, data, measures_steps in TRAIN_CASES:
        directories[flags], records, result = run_training(root, flags, data, "--steps=1")
        note = f"first step done at {records[-1]['seconds']:.1f} s"
        if measures_steps:
            minutes = (result.seconds + STEADY_STATE_SECONDS) / 60
            _, (first, *_, last), _ = run_training(root, flags, data, f"--max_minutes={minutes}")
            seconds = (last["seconds"] - first["seconds"]) / (last["step"] - first["step"])
            note += f", then {1000 * seconds:.0f} ms a step"
        timing.print_row(
            f"train {flags} --steps=1", data, f"{result.seconds:.1f}", result.megabytes, note
        )

    for flags, command, dataset_names in COMMAND_CASES:
        for data in dataset_names:
            paths = {"data": root / data, "output": Path(tempfile.mkdtemp(dir=root), "new")}
            count_per_class = DATASETS[data][0] // 4  # Two classes in two domains.
            verb, *arguments = (
                argument.format(**paths, count=count_per_class) for argument in command.split()
            )
            result = timing.run_command(BIN / verb, f"--run_dir={directories[flags]}", *arguments)
            timing.print_row(
                verb, data, f"{result.seconds:.1f}", result.megabytes, f"{flags} {command}"
            )
