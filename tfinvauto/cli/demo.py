"""Trains day to night on scikit-learn's two photographs and a simulated night."""

from collections.abc import Mapping
from typing import Any

from tfdomains import console
from tfdomains.cli import common
from tfinvauto.cli import train

FLAGS = (common.DemoFlags,)
NEXT = train.NEXT


def run_command(values: Mapping[str, Any]) -> str:
    from tfinvauto import demo_data  # Slow to import.

    flags = common.DemoFlags(**common.omit_values(values, "start_time"))
    demo_data.write_demo_data(flags.data_directory)
    console.log_info("InvAuto: crops of two photographs by day, other crops in a simulated night.")
    return train.run_command(
        {
            "run_dir": flags.run_dir,
            "dataroot": flags.data_directory,
            "max_minutes": flags.max_minutes,
            "image_size": demo_data.IMAGE_SIZE,
            "start_time": values["start_time"],
        }
    )
