"""Selects the distribution strategy and the dtype policy of a run."""

import contextlib
import functools
import os
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfdomains import console, onednn
from tfdomains.errors import InputError
from tfdomains.training import workers

_NVIDIA_DEVICES = Path("/proc/driver/nvidia/gpus")
_WSL_NVIDIA_DRIVER = Path("/usr/lib/wsl/lib/libcuda.so")


def configure_devices(strategy_name: str, has_small_operations: bool) -> tf.distribute.Strategy:
    """Returns the strategy. Must precede TensorFlow's first operation, which fixes the devices."""
    # On two cores, small operations run faster two at a time than each split over both cores.
    is_unset = "TF_NUM_INTRAOP_THREADS" not in os.environ
    is_unset &= not tf.config.threading.get_intra_op_parallelism_threads()
    if has_small_operations and is_unset and os.process_cpu_count() == 2:
        with contextlib.suppress(RuntimeError):  # The caller has already run an operation.
            tf.config.threading.set_intra_op_parallelism_threads(1)
    return get_strategy(strategy_name)


def warn_if_gpu_is_unused() -> None:
    """Names the `gpu` extra if the machine has an NVIDIA device that TensorFlow cannot use."""
    has_device = any(_NVIDIA_DEVICES.glob("*")) or _WSL_NVIDIA_DRIVER.exists()
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if has_device and not is_hidden and not tf.config.list_physical_devices("GPU"):
        console.log_warning(
            "This machine has an NVIDIA GPU, but TensorFlow cannot load the CUDA libraries and "
            "uses the CPU. Install the gpu extra: pip install 'tfdomains[gpu]'."
        )


@functools.cache
def get_strategy(name: str) -> tf.distribute.Strategy:
    cluster = _resolve_cluster() if name in ("auto", "multi_worker") else None
    if name == "multi_worker" and not cluster:
        raise InputError("`strategy=multi_worker` needs a cluster in the variable TF_CONFIG.")
    if cluster:
        return tf.distribute.MultiWorkerMirroredStrategy(cluster)
    if name == "mirrored" and not tf.config.get_visible_devices("GPU"):
        _split_cpu()
        return tf.distribute.MirroredStrategy(tf.config.list_logical_devices("CPU"))
    if name == "mirrored" or (name == "auto" and len(tf.config.list_logical_devices("GPU")) > 1):
        return tf.distribute.MirroredStrategy()
    return tf.distribute.get_strategy()


def resolve_precision(name: str) -> str:
    """Returns a Keras policy name. `auto` prefers bfloat16, which cannot overflow."""
    if name != "auto":
        return name
    gpus = map(tf.config.experimental.get_device_details, tf.config.list_physical_devices("GPU"))
    capabilities = [details.get("compute_capability", (0, 0))[0] for details in gpus]
    if not capabilities:
        return "mixed_bfloat16" if _cpu_has_bfloat16() else "float32"
    if min(capabilities) >= 8:
        return "mixed_bfloat16"
    return "mixed_float16" if min(capabilities) >= 7 else "float32"


def describe_devices(strategy: tf.distribute.Strategy) -> str:
    device_type = "GPU" if tf.config.list_logical_devices("GPU") else "CPU"
    count = strategy.num_replicas_in_sync
    text = f"{count} mirrored {device_type}s" if count > 1 else f"one {device_type}"
    return text + " of several workers" * workers.is_multi_worker(strategy)


def _split_cpu() -> None:
    (cpu,) = tf.config.list_physical_devices("CPU")
    if tf.config.get_logical_device_configuration(cpu):
        return
    try:
        tf.config.set_logical_device_configuration(
            cpu, [tf.config.LogicalDeviceConfiguration()] * 2
        )
    except RuntimeError as error:
        raise InputError(
            "Without a GPU, `strategy=mirrored` must precede TensorFlow's first operation."
        ) from error


def _resolve_cluster() -> Any:
    """Returns the resolver of TF_CONFIG, or None if it names no workers."""
    resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
    try:
        if not (cluster := resolver.cluster_spec()):
            return None
        cluster.task_address(resolver.task_type, resolver.task_id)
    except (ValueError, TypeError, AttributeError) as error:
        raise InputError(f"TF_CONFIG must be JSON with a cluster and a task: {error}") from error
    return resolver


def _cpu_has_bfloat16() -> bool:
    """TensorFlow uses the instructions through oneDNN, which is on by default on Linux only."""
    info = Path("/proc/cpuinfo")
    return onednn.is_enabled() and info.exists() and "avx512_bf16" in info.read_text()
