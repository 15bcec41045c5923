"""Adapts a classifier from printed digits to handwritten ones, without their labels."""

from collections.abc import Mapping
from typing import Any

import tfcdaae
from tfcdaae.cli import train
from tfdomains import console
from tfdomains.cli import common

FLAGS = (common.DemoFlags,)
NEXT = train.NEXT
_SOURCE_ONLY_FRACTION = 0.3  # Of the time limit.


def run_command(values: Mapping[str, Any]) -> str:
    from tfcdaae import demo_data  # Slow to import.

    flags = common.DemoFlags(**common.omit_values(values, "start_time"))
    fonts, handwritten = demo_data.write_demo_data(flags.data_directory)
    console.log_info("CDAAE: labeled digits rendered from fonts, handwritten ones without labels.")

    def train_and_evaluate(time_fraction: float, **options: Any) -> float:
        model = tfcdaae.train_model(
            data_a=f"{fonts}:train",
            data_b=f"{handwritten}:train",
            max_minutes=max(time_fraction * flags.max_minutes, 0.01),
            image_size=demo_data.IMAGE_SIZE,
            **options,
        )
        scores = tfcdaae.evaluate_model(model, data_b=f"{handwritten}:test", judge_steps=0)
        return float(scores["accuracy"]["b"])

    baseline_directory = flags.data_directory / "source_only"
    source_only_accuracy = train_and_evaluate(
        _SOURCE_ONLY_FRACTION, run_dir=baseline_directory, pretrain_share=1
    )
    adapted_accuracy = train_and_evaluate(1 - _SOURCE_ONLY_FRACTION, run_dir=flags.run_dir)
    console.log_info(
        f"Accuracy on unseen handwritten digits: {source_only_accuracy}% before adaptation, "
        f"{adapted_accuracy}% after."
    )
    return common.describe_report(flags.run_dir)
