"""Times training steps on one GPU in bfloat16: both models on JAX, and the PyTorch baselines.

    python benchmarks/gpu/speed.py

Every job warms up in a separate process. Once all are ready, they are timed one at a time.
Each baseline uses fused Adam and channels-last layout, and is replayed as one CUDA graph.
"""

import argparse
import functools
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

PAPER, SUPERVISED = {"recipe": "paper"}, {"recipe": "paper", "task": "supervised"}
TORCH_CASES = [("invauto", 1), ("invauto", 16), ("cyclegan", 1), ("cdaae", 100)]
JOBS = [
    ("jax", "invauto", 1, PAPER),
    ("jax", "invauto", 16, PAPER),
    ("jax", "invauto", 1, {}),
    ("jax", "cdaae", 100, SUPERVISED),
    ("jax", "cdaae", 100, SUPERVISED | {"adam_per_loss": False}),
    *(("torch", *case, {"compile": mode}) for case in TORCH_CASES for mode in (False, True)),
]
STEPS, ROUNDS = 30, 5
# A function that launches a step, and one that blocks until its result is ready.
type Workload = tuple[Callable[[], object], Callable[[object], object]]


def build_jax_workload(name: str, batch_size: int, options: dict) -> Workload:
    os.environ |= {"KERAS_BACKEND": "jax", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    import jax
    from jax_trainer import Trainer

    import tfcdaae
    import tfinvauto

    model_class = tfinvauto.InvAuto if name == "invauto" else tfcdaae.CDAAE
    model, rng = model_class(**options, dtype="mixed_bfloat16"), np.random.default_rng(0)
    size, labels = model.config.image_size, rng.integers(10, size=batch_size)
    a, b = rng.uniform(-1, 1, (2, batch_size, size, size, 3)).astype("float32")
    data = jax.device_put((a, b) if name == "invauto" else ((a, labels), (b, labels)))
    return functools.partial(Trainer(model).train_step, data, 0.5), jax.block_until_ready


def build_torch_workload(name: str, batch_size: int, options: dict) -> Workload:
    sys.path.append(str(Path(__file__).parents[1] / "peers"))
    import torch
    import torch_cdaae
    import torch_translators

    torch.set_default_device("cuda")
    torch.backends.cudnn.benchmark = True
    if name == "cdaae":
        trainer, images = torch_cdaae.Trainer(batch_size, channels_last=True), ()
        trainer.model = torch.compile(trainer.model, disable=not options["compile"])
    else:
        args = argparse.Namespace(model=name, width=64, channels_last=True, **options)
        trainer, images = (
            torch_translators.Trainer(args),
            torch.rand(2, batch_size, 3, 128, 128) * 2 - 1,
        )
    for optimizer in trainer.optimizers:
        optimizer.param_groups[0] |= {"fused": True, "capturable": True}

    step = torch.autocast("cuda", torch.bfloat16, cache_enabled=False)(trainer.train_step)
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for _ in range(3):
            step(*images)
    with torch.cuda.graph(graph, stream=stream):
        step(*images)
    graph.references = trainer, images  # Keeps alive the memory that a replay accesses.
    return graph.replay, lambda _: torch.cuda.synchronize()


def measure_milliseconds(step: Callable[[], object], wait: Callable[[object], object]) -> float:
    start_time = time.perf_counter()
    wait([step() for _ in range(STEPS)])
    return 1000 * (time.perf_counter() - start_time) / STEPS


def run_job(job: str) -> None:
    framework, *arguments = json.loads(job)
    workload = {"jax": build_jax_workload, "torch": build_torch_workload}[framework](*arguments)
    measure_milliseconds(*workload)
    input("ready\n")
    print(f"{statistics.median(measure_milliseconds(*workload) for _ in range(ROUNDS)):.2f} ms")


def main() -> None:
    processes = [
        subprocess.Popen(
            [sys.executable, __file__, json.dumps(job)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        for job in JOBS
    ]
    for process in processes:
        assert process.stdout
        process.stdout.readline()
    for job, process in zip(JOBS, processes, strict=True):
        print(*job, process.communicate("\n")[0].strip() or "failed", flush=True)


if __name__ == "__main__":
    run_job(sys.argv[1]) if sys.argv[1:] else main()
