"""Does translation help a steering model that has never seen night? (InvAuto Sec. 5.2, Table 4)

    python examples/steering.py RECORDING OUTPUT [--minutes 5]

RECORDING has log.csv, with the columns file, time_s and steering, and the frames that it names.

The night frames are synthetic: `simulate_night` derives them from day frames. No driving is
simulated, so the metrics are open-loop proxies for the paper's autonomy, precision and comfort.
"""

import argparse
import csv
from pathlib import Path

import keras
import numpy as np
from keras import layers
from PIL import Image
from scipy import ndimage

import tfinvauto

FRAME_SIZE = 160, 80
TRAINING_FRACTION = 0.7  # The first part of the drive.
GAP_SECONDS = 3  # Between the splits, so that no test frame nearly duplicates a training frame.
SMOOTHING_SECONDS = 0.5  # Gaussian sigma that smooths keyboard pulses ("taps") into "course".
ROW_TITLES = {"a": "Day", "b": "Night", "a_to_b": "Day to night", "b_to_a": "Night to day"}


def simulate_night(frame: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Darkens `frame`, tints it blue, and adds a headlight beam and sensor noise."""
    y, x = np.meshgrid(*(np.linspace(0, 1, n) for n in frame.shape[:2]), indexing="ij")
    beam = np.exp(-np.square((x - 0.5) / 0.3) - np.square((y - 0.85) / 0.25))[..., None]
    illumination = y[..., None] * [0.1, 0.1, 0.1] + [0.08, 0.11, 0.2] + beam * [0.6, 0.52, 0.3]
    desaturated = (frame + frame.mean(axis=-1, keepdims=True)) / 2 / 255
    noisy = 255 * desaturated**1.3 * illumination + rng.normal(0, 1.5, frame.shape)
    return noisy.round().clip(0, 255).astype(np.uint8)


def train_steering_model(frames: np.ndarray, angles: np.ndarray, epochs: int) -> keras.Model:
    """Trains a narrow PilotNet (Bojarski et al., arXiv 1604.07316) on day frames."""
    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [
            keras.Input(frames.shape[1:]),
            layers.Rescaling(1 / 127.5, -1),
            *(layers.Conv2D(filters, 5, 2, activation="elu") for filters in (12, 18, 24)),
            *(layers.Conv2D(32, 3, activation="elu") for _ in range(2)),
            layers.Flatten(),
            layers.Dropout(0.5),
            *(layers.Dense(units, "elu") for units in (100, 50, 10)),
            layers.Dense(1),
        ]
    )
    frames, angles = np.concatenate([frames, frames[:, :, ::-1]]), np.concatenate([angles, -angles])
    schedule = keras.optimizers.schedules.CosineDecay(1e-3, epochs * -(-len(frames) // 32))
    model.compile(keras.optimizers.Adam(schedule), "mse")
    model.fit(frames, angles, batch_size=32, epochs=epochs, verbose=2)
    return model


def prepare_experiment(recording: Path, output: Path, epochs: int) -> None:
    """Writes the steering model, unpaired training sets, and the test drive by day and night."""
    with (recording / "log.csv").open(newline="") as file:
        log = list(csv.DictReader(file))
    frames = np.stack(
        [Image.open(recording / r["file"]).convert("RGB").resize(FRAME_SIZE) for r in log]
    )
    times, angles = (np.array([row[key] for row in log], float) for key in ("time_s", "steering"))
    train_indices = np.arange(int(TRAINING_FRACTION * len(log)))
    test_indices = np.flatnonzero(times > times[train_indices[-1]] + GAP_SECONDS)
    sigma = SMOOTHING_SECONDS / np.median(np.diff(times))
    train_angles, test_angles = (
        ndimage.gaussian_filter1d(angles[i], sigma) for i in (train_indices, test_indices)
    )

    day_indices, night_indices = np.array_split(
        train_indices, 2
    )  # Disjoint, so the domains are unpaired.
    rng = np.random.default_rng(0)
    splits = {
        "trainA": day_indices,
        "trainB": night_indices,
        "testA": test_indices,
        "testB": test_indices,
    }
    for name, indices in splits.items():
        (output / name).mkdir(parents=True, exist_ok=True)
        for index in indices:
            frame = simulate_night(frames[index], rng) if name.endswith("B") else frames[index]
            Image.fromarray(frame).save(output / name / f"{index}.png")
    with (output / "labels.csv").open("w", newline="") as file:
        rows = zip(
            (f"{index}.png" for index in test_indices),
            test_angles,
            angles[test_indices],
            strict=True,
        )
        csv.writer(file).writerows([("file", "course", "taps"), *rows])
    train_steering_model(frames[train_indices], train_angles, epochs).save(output / "pilot.keras")


def evaluate_steering(model: tfinvauto.InvAuto, output: Path, column: str) -> str:
    """Returns a Markdown table of the steering model's scores against `column` of labels.csv."""
    labels = f"{output}/labels.csv:{column}"
    scores = tfinvauto.evaluate_model(
        model,
        dataroot=output,
        task_model=output / "pilot.keras",
        task_labels_a=labels,
        task_labels_b=labels,
        sequence=True,
        paired=True,
        judge_steps=0,
    )["task_model"]
    with (output / "labels.csv").open(newline="") as file:
        expected = np.array([row[column] for row in csv.DictReader(file)], float)
    rows = {title: scores[name] for name, title in ROW_TITLES.items()}
    rows["Always zero"] = {
        "close": 100 * np.mean(np.abs(expected) <= expected.std()),
        "rms_error": np.sqrt(np.square(expected).mean()),
        "jitter": 0,
        "correlation": 0,
    }
    lines = [
        f"| Against the {column} | Close, % (for autonomy) | RMS error (for precision) "
        "| Jitter (for comfort) | Correlation |",
        "|---" * 5 + "|",
    ]
    row_format = "| {} | {close:.1f} | {rms_error:.4f} | {jitter:.4f} | {correlation:.2f} |"
    return "\n".join(lines + [row_format.format(title, **row) for title, row in rows.items()])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recording", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument(
        "--minutes", type=float, default=5, help="Time limit of InvAuto's training."
    )
    parser.add_argument("--epochs", type=int, default=12, help="Epochs of the steering model.")
    args = parser.parse_args()
    if not (args.output / "pilot.keras").exists():
        prepare_experiment(args.recording, args.output, args.epochs)
    model = tfinvauto.train_model(
        dataroot=args.output,
        run_dir=args.output / "run",
        recipe="compact",
        image_size=80,
        max_minutes=args.minutes,
    )
    tables = [evaluate_steering(model, args.output, column) for column in ("taps", "course")]
    print("", *tables, sep="\n\n")
    print(
        "\nThe night frames are synthetic, and the metrics are open-loop proxies for the paper's."
    )


if __name__ == "__main__":
    main()
