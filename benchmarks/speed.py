"""Times each feature through each interface, beside its PyTorch peer, and prints Markdown tables.

    python benchmarks/speed.py --python PYTHON_WITH_TORCH [SECTION...]

The sections are models, backbones, files, overhead, commands and serving; all run by default. Each
peer runs in all of its modes, and the fastest is reported. The machine must be idle.
"""

import argparse
import functools
import json
import sys
import tempfile
from concurrent import futures
from pathlib import Path
from typing import Any

import commands
import timing

HERE = Path(__file__).parent
LAYOUTS = [(), ("--channels_last",)]
COMPILED = [("--channels_last",), ("--channels_last", "--compile")]
FILE_MODES = [("--batch", 1), ("--batch", 4), ("--batch", 4, "--channels_last")]
TIME_TRANSLATOR = "torch_translators.py", "time", "--model"
PEERS = {
    "The same layers": ((*TIME_TRANSLATOR, "invauto", "--runs", 3), [(), *COMPILED]),
    "The same at 256 px": ((*TIME_TRANSLATOR, "invauto", "--size", 256, "--runs", 0), COMPILED),
    "CycleGAN": ((*TIME_TRANSLATOR, "cyclegan", "--runs", 0), COMPILED),
    "Our prototype": (("torch_feature_translator.py", "--time", "--data", "{root}/pair"), [()]),
    "The same layers and optimizers": (("torch_cdaae.py", "--adam_per_loss"), LAYOUTS),
    "The same layers, one loss": (("torch_cdaae.py",), LAYOUTS),
}
PAPER, SUPERVISED = {"recipe": "paper"}, {"recipe": "paper", "task": "supervised"}
# Model, options, image size, batch size, operation, peer.
MODEL_CASES = [
    ("invauto", {}, 128, 1, "step", "Our prototype"),
    ("invauto", {}, 128, 1, "translate", "CycleGAN"),
    ("invauto", {"recipe": "compact"}, 128, 1, "translate", "CycleGAN"),
    ("invauto", PAPER, 128, 1, "step", "The same layers"),
    ("invauto", PAPER, 128, 1, "translate", "The same layers"),
    ("invauto", PAPER, 256, 1, "translate", "The same at 256 px"),
    ("cdaae", SUPERVISED, 32, 100, "step", "The same layers and optimizers"),
    ("cdaae", SUPERVISED | {"adam_per_loss": False}, 32, 100, "step", "The same layers, one loss"),
    ("cdaae", SUPERVISED, 32, 100, "classify", "The same layers, one loss"),
]
BACKBONES = "facebook/dinov2-small", "google/siglip-base-patch16-224"
HEADER = "Work", "ms", "MB", "Peer", "Its ms", "Its MB", "Ratio"


def run_script(python: str, script: str, *arguments: object) -> dict[str, Any]:
    run = timing.run_command(python, HERE / script, *arguments)
    (line,) = (line for line in run.output.splitlines() if line.startswith("{"))
    return json.loads(line) | {"megabytes": run.megabytes}


def print_ratio(work: str, ours: dict[str, Any], peer: str, seconds: float, megabytes: int) -> None:
    cells = f"{1000 * ours['seconds']:.1f}", ours["megabytes"], peer, f"{1000 * seconds:.1f}"
    timing.print_row(work, *cells, megabytes, f"{seconds / ours['seconds']:.2f}")


def time_models(python: str, root: Path) -> None:
    @functools.cache
    def measure_peer(peer: str) -> list[tuple[str, dict[str, Any]]]:
        (script, *arguments), modes = PEERS[peer]
        command = python, f"peers/{script}", *(str(a).format(root=root) for a in arguments)
        return [(" ".join([peer, *mode]), run_script(*command, *mode)) for mode in modes]

    timing.print_header(*HEADER)
    for model, options, size, batch_size, operation, peer in MODEL_CASES:
        key = f"{operation}_seconds"
        mode, best = min(measure_peer(peer), key=lambda item: item[1][key])
        arguments = "--size", size, "--batch", batch_size, "--steps", 10 * (operation == "step")
        ours = run_script(sys.executable, "models.py", model, json.dumps(options), *arguments)
        work = f"{model} {options}, {size} px: {operation}"
        print_ratio(work, ours, mode, best[key], best["megabytes"])


def time_backbones(python: str, root: Path) -> None:
    timing.print_header(*HEADER)
    for name in BACKBONES:
        peer = run_script(python, "peers/torch_backbone.py", name, root / "pair/trainA")
        for interface in "files", "arrays":
            arguments = f"hf://{name}", root / "pair/trainA", interface
            ours = run_script(sys.executable, "backbones.py", *arguments)
            work = f"{name}, {interface}"
            print_ratio(work, ours, "Transformers", peer["image_seconds"], peer["megabytes"])


def time_files(python: str, root: Path) -> None:
    """Our time includes start-up. The peer's excludes it, and is from 64 of the same files."""
    run_dir, _, _ = commands.run_training(
        root, "--model=invauto", commands.BASE_DATASET, "--steps=1"
    )
    paths = "--data", root / "pair/trainA", "--output", root / "peer"
    results = (
        run_script(python, "peers/torch_translators.py", "files", *paths, *mode)
        for mode in FILE_MODES
    )
    peer = min(results, key=lambda result: result["image_seconds"])
    timing.print_header(*HEADER)
    for verb in "translate", "augment":
        for data in commands.BASE_DATASET, commands.LARGE_DATASET:
            flags = f"--input={root / data}", f"--output={root / verb / data}"
            run = timing.run_command(commands.BIN / verb, f"--run_dir={run_dir}", *flags)
            ours = {"seconds": run.seconds / commands.DATASETS[data][0], "megabytes": run.megabytes}
            work = f"bin/{verb}, each of {data}"
            print_ratio(work, ours, "CycleGAN", peer["image_seconds"], peer["megabytes"])


def time_overhead(python: str, root: Path) -> None:
    timing.print_header("bin/train with an empty step", "ms")
    data = [f"--data_{domain}={root / commands.BASE_DATASET}" for domain in "ab"]
    for flags in commands.INVAUTO, commands.CDAAE:
        result = run_script(sys.executable, "overhead.py", *flags.split(), *data)
        timing.print_row(flags, f"{1000 * result['seconds']:.2f}")


def time_serving(python: str, root: Path) -> None:
    for flags in commands.INVAUTO, commands.CDAAE:
        run_dir, _, _ = commands.run_training(root, flags, commands.BASE_DATASET, "--steps=1")
        output = timing.run_command(sys.executable, HERE / "serving.py", run_dir).output
        print(*(line for line in output.splitlines() if line.startswith("|")), sep="\n")


SECTIONS = {
    "models": time_models,
    "backbones": time_backbones,
    "files": time_files,
    "overhead": time_overhead,
    "commands": lambda python, root: commands.time_commands(root),
    "serving": time_serving,
}


def main(root: Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default=sys.executable)
    parser.add_argument("sections", nargs="*", choices=SECTIONS)
    args = parser.parse_args()
    datasets = commands.DATASETS | {f"pair/train{d}": (64, commands.SMALL_SIZES) for d in "AB"}
    with futures.ProcessPoolExecutor(1) as executor:  # Keeps this process's RSS low.
        for name, (count, sizes) in datasets.items():
            executor.submit(commands.write_dataset, root / name, count, sizes).result()
    for name in args.sections or SECTIONS:
        SECTIONS[name](args.python, root)
        print()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(Path(temporary_directory))
