"""Kills and resumes a run at random times, and compares it with an uninterrupted run.

    python benchmarks/kills.py KILLS TRAIN_FLAGS...

The flags need --steps, and a small --checkpoint_every so that kills also interrupt saves.
"""

import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import commands
import numpy as np
import timing


def find_last_checkpoint(directory: Path) -> Path | None:
    return max(directory.glob("checkpoints/step_*.npz"), default=None)


def main() -> None:
    kill_count, *flags = sys.argv[1:]
    rng, steps = random.Random(0), []
    with tempfile.TemporaryDirectory() as root:
        uninterrupted, interrupted = Path(root, "uninterrupted"), Path(root, "interrupted")
        timing.run_command(commands.BIN / "train", *flags, f"--run_dir={uninterrupted}")
        command = [commands.BIN / "train", *flags, f"--run_dir={interrupted}"]
        for _ in range(int(kill_count)):
            previous_checkpoint = find_last_checkpoint(interrupted)
            with subprocess.Popen(
                command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
            ) as process:
                while find_last_checkpoint(interrupted) == previous_checkpoint:
                    if process.poll() is not None:
                        raise SystemExit(
                            "The run failed, or finished before the last kill: increase --steps."
                        )
                    time.sleep(0.01)
                time.sleep(rng.uniform(0, 2))
                process.kill()
            steps.append(int(find_last_checkpoint(interrupted).stem.removeprefix("step_")))
        timing.run_command(*command)
        actual, expected = (
            np.load(find_last_checkpoint(directory)) for directory in (interrupted, uninterrupted)
        )
        names = [name for name in expected if name != "notes"]
        equal_count = sum(np.array_equal(actual[name], expected[name]) for name in names)
    print(f"Resumed from steps {steps}. {equal_count} of {len(names)} variables are bit-identical.")


if __name__ == "__main__":
    main()
