"""Do translations of a labeled day set improve a segmenter at night?

    python examples/night_segmentation.py DATA OUTPUT [--classes 1 2 3] [--minutes 15]

DATA has day images in trainA and testA, night images in trainB and testB, and a PNG file of class
IDs for each image in masks/SPLIT. masks/trainB is optional: it only gives the upper bound in the
last row, and never reaches the translator.

Every row has the same initial weights and number of steps, so a larger set gets no more compute.
"""

import argparse
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

import keras
import keras_hub
import numpy as np
from keras import layers
from PIL import Image

import tfinvauto
from tfdomains.errors import InputError

HEIGHT, WIDTH = 128, 160  # The segmenter's input.
BATCH_SIZE = 6
IGNORE_ID = 255
ENCODER_PRESET = "hf://timm/resnet18.a1_in1k"
IMAGE_SUFFIXES = ".jpg", ".jpeg", ".png"
COLUMN_TITLES = {"b": "Night", "b_to_a": "Night, translated to day", "a": "Day"}

type Example = tuple[Path, Path]  # An image and its mask.
type Batch = tuple[np.ndarray, np.ndarray, np.ndarray]  # Images, class IDs and pixel weights.


def list_examples(image_directory: Path, mask_directory: Path) -> list[Example]:
    paths = sorted(p for p in image_directory.iterdir() if p.suffix.lower() in IMAGE_SUFFIXES)
    examples = [(path, mask_directory / f"{path.stem}.png") for path in paths]
    for image_path, mask_path in examples:
        if not mask_path.is_file():
            raise SystemExit(f"{image_path} has no mask {mask_path}.")
    return examples


def read_examples(examples: Sequence[Example]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the images and the masks at the segmenter's size."""
    images = [Image.open(path).convert("RGB").resize((WIDTH, HEIGHT)) for path, _ in examples]
    masks = [Image.open(p).resize((WIDTH, HEIGHT), Image.Resampling.NEAREST) for _, p in examples]
    return np.stack(images), np.stack(masks)


def count_classes(examples: Sequence[Example]) -> int:
    masks = (np.asarray(Image.open(path)) for _, path in examples)
    return 1 + max(int(mask[mask != IGNORE_ID].max(initial=1)) for mask in masks)


def apply_photometric_jitter(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Gives an image in 0..1 a random gamma, exposure, white balance and sensor noise."""
    exposure, white_balance = rng.uniform(0.15, 1.1), rng.uniform(0.8, 1.2, 3)
    signal = np.power(image, rng.uniform(0.8, 2.2)) * exposure * white_balance
    return rng.normal(signal, rng.uniform(0, 0.02)).clip(0, 1)


def generate_batches(
    examples: Sequence[Example], jitter_probability: float, seed: int
) -> Iterator[Batch]:
    """Yields random batches, with horizontal flips and higher weights for rare classes."""
    all_images, all_masks = read_examples(examples)
    pixel_counts = sum(np.bincount(m.ravel(), minlength=all_masks.max() + 1) for m in all_masks)
    class_weights = np.maximum(pixel_counts, 1) ** -0.3
    rng = np.random.default_rng(seed)
    while True:
        indices = rng.choice(len(examples), BATCH_SIZE)
        images, masks = all_images[indices] / np.float32(255), all_masks[indices]
        for index in range(BATCH_SIZE):
            if rng.random() < 0.5:
                images[index], masks[index] = np.fliplr(images[index]), np.fliplr(masks[index])
            if rng.random() < jitter_probability:
                images[index] = apply_photometric_jitter(images[index], rng)
        weights = class_weights[masks]
        yield images, masks.astype(np.int32), weights / weights.mean()


def build_segmenter(class_count: int) -> keras.Model:
    """Returns a top-down decoder on ResNet-18's strides 4 to 16, for pixels in 0..1."""
    resnet = keras_hub.models.Backbone.from_preset(ENCODER_PRESET)
    encoder = keras.Model(resnet.input, [resnet.pyramid_outputs[f"P{n}"] for n in (4, 3, 2)])
    for layer in encoder.layers:
        if isinstance(layer, layers.BatchNormalization):
            layer.momentum = 0.9  # The moving statistics must converge in a few hundred steps.
    images = keras.Input((HEIGHT, WIDTH, 3))
    mean, variance = [0.485, 0.456, 0.406], np.square([0.229, 0.224, 0.225]).tolist()
    coarsest, *skips = encoder(layers.Normalization(mean=mean, variance=variance)(images))
    x = layers.Conv2D(48, 1)(coarsest)
    for skip in skips:
        x = layers.UpSampling2D(interpolation="bilinear")(x) + layers.Conv2D(48, 1)(skip)
    x = layers.Conv2D(48, 3, padding="same", activation="relu")(layers.ReLU()(x))
    logits = layers.UpSampling2D(4, interpolation="bilinear")(layers.Conv2D(class_count, 1)(x))
    return keras.Model(images, logits)


def train_segmenter(batches: Iterator[Batch], class_count: int, steps: int, path: Path) -> None:
    model, warmup_steps = build_segmenter(class_count), steps // 10
    schedule = keras.optimizers.schedules.CosineDecay(
        1e-4, steps - warmup_steps, warmup_target=2e-3, warmup_steps=warmup_steps
    )
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=IGNORE_ID)
    model.compile(keras.optimizers.AdamW(schedule), loss)
    model.fit(batches, steps_per_epoch=steps, shuffle=False, verbose=2)
    model.save(path)


def evaluate_segmenter(
    translator: tfinvauto.InvAuto, path: Path, data: Path, class_ids: Sequence[int]
) -> list[float]:
    """Returns each column's mean IoU, over those of `class_ids` that its test masks have."""
    ious = tfinvauto.evaluate_model(
        translator,
        dataroot=data,
        task_model=path,
        task_pixels="0..1",
        task_labels_a=data / "masks/testA",
        task_labels_b=data / "masks/testB",
        judge_steps=0,
    )["task_model_iou"]
    rows = [ious.get(f"class_{class_id}", {}) for class_id in class_ids]
    return [np.mean([row[name] for row in rows if name in row]) for name in COLUMN_TITLES]


def augment_examples(
    translator: tfinvauto.InvAuto, examples: Sequence[Example], output: Path
) -> list[Example]:
    """Returns copies of the day `examples`, and three translations of each."""
    for name, paths in zip(("images", "masks"), zip(*examples, strict=True), strict=True):
        (directory := output / "day" / name).mkdir(parents=True, exist_ok=True)
        for path in paths:
            shutil.copyfile(path, directory / path.name)
    tfinvauto.augment_dataset(translator, output / "day", output / "augmented", count=3)
    return list_examples(output / "augmented/images", output / "augmented/masks")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument(
        "--classes", type=int, nargs="+", help="Class IDs of the mean IoU; all but 0 if unset."
    )
    parser.add_argument("--minutes", type=float, default=15, help="Time limit of the translator.")
    parser.add_argument("--run_dir", type=Path, help="Use this trained translator instead.")
    parser.add_argument("--steps", type=int, default=400, help="Steps of each segmenter.")
    parser.add_argument("--seed", type=int, default=0, help="Random seed of the segmenters.")
    args = parser.parse_args()
    for name in "trainA", "trainB", "testA", "testB", "masks/trainA", "masks/testA", "masks/testB":
        if not (args.data / name).is_dir():
            parser.error(f"{args.data / name} must be a directory.")
    return args


def main() -> None:
    args = parse_arguments()
    splits = {
        name: list_examples(args.data / name, args.data / "masks" / name)
        for name in ("trainA", "trainB", "testA", "testB")
        if (args.data / "masks" / name).is_dir()
    }
    class_count = max(map(count_classes, splits.values()))
    class_ids = args.classes or range(1, class_count)
    if args.run_dir:
        translator = tfinvauto.load_model(args.run_dir)
    else:
        translator = tfinvauto.train_model(
            dataroot=args.data, run_dir=args.output / "run", max_minutes=args.minutes
        )

    day = splits["trainA"]
    augmented = augment_examples(translator, day, args.output)
    experiments = [  # The file's stem, the row's title, the examples and the jitter probability.
        ("day", "Day images", day, 0.0),
        ("jitter", "Day images with photometric jitter", day, 0.5),
        ("translated", "Day images and their translations", augmented, 0.0),
    ]
    if "trainB" in splits:
        experiments.append(("night", "Day and labeled night images", day + splits["trainB"], 0.0))
    lines = [f"| Trained on | {' | '.join(COLUMN_TITLES.values())} |", "|---" * 4 + "|"]
    for stem, title, examples, jitter_probability in experiments:
        keras.utils.set_random_seed(args.seed)
        path = args.output / f"segmenter_{stem}.keras"
        batches = generate_batches(examples, jitter_probability, args.seed)
        train_segmenter(batches, class_count, args.steps, path)
        scores = evaluate_segmenter(translator, path, args.data, class_ids)
        lines.append(f"| {title} | {' | '.join(f'{score:.1f}' for score in scores)} |")
    print(f"\nMean IoU in percent of the classes {', '.join(map(str, class_ids))}:\n")
    print(*lines, sep="\n")


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        raise SystemExit(str(error)) from None
