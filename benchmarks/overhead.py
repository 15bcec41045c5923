"""Times a step of `bin/train` whose model only counts, as one JSON line: what a GPU would wait for.

python benchmarks/overhead.py --model=invauto --data_a=DIR --data_b=DIR
"""

import json
import sys
import tempfile
import time
from unittest import mock

from tfdomains.cli import main
from tfdomains.training.callbacks.training_limit import TrainingLimit
from tfdomains.training.trainable_model import TrainableModel

FIRST_STEP, LAST_STEP = 1500, 3500  # By the first, the images are decoded and cached.
times = {}
end_step = TrainingLimit.on_train_batch_end


def count_step(model, data):
    model.step.assign_add(1)
    model.loss_trackers[0].update_state(1.0)
    return {tracker.name: tracker.result() for tracker in model.loss_trackers}


def record_time(limit, batch, logs=None):
    end_step(limit, batch, logs)
    times[limit.step] = time.perf_counter()
    if limit.step == LAST_STEP:
        raise KeyboardInterrupt


with (
    tempfile.TemporaryDirectory() as run_dir,
    mock.patch.object(TrainableModel, "train_step", count_step),
    mock.patch.object(TrainingLimit, "on_train_batch_end", record_time),
):
    main.main(["train", f"--run_dir={run_dir}", "--steps=1000000", *sys.argv[1:]])
print(
    "\n"
    + json.dumps({"seconds": (times[LAST_STEP] - times[FIRST_STEP]) / (LAST_STEP - FIRST_STEP)})
)
