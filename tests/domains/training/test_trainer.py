"""Training subprocesses: SIGKILL, SIGTERM, a full disk, and multi-worker recovery."""

import json
import os
import signal
import socket
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

import tfinvauto
from tfdomains.saving.run_directory import RunDirectory

pytestmark = pytest.mark.slow
TRAIN = Path(__file__).parents[3] / "bin" / "train"


@pytest.fixture
def flags(write_images, tmp_path_factory, recipe):
    root, names = tmp_path_factory.mktemp("data"), [f"{n}.png" for n in range(5)]
    write_images(root / "trainA", names, low=128)
    write_images(root / "trainB", names, high=128)
    tiny_config = {
        "model": "invauto",
        "recipe": recipe,
        "filters": 2,
        "blocks": 1,
        "image_size": 16,
        "precision": "float32",
    }
    return tiny_config | {"dataroot": root, "steps": 40, "batch_size": 2, "checkpoint_every": 4}


@pytest.fixture
def uninterrupted_weights(flags, run_command, tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    run_command("train", run_dir=directory, **flags)
    return load_flat_weights(directory)


@pytest.fixture
def start_training(flags, tmp_path):
    """Starts bin/train in `tmp_path`, and kills the remaining processes at teardown."""
    processes = []

    def start_training(*prefix, **environment):
        command = [
            *prefix,
            TRAIN,
            f"--run_dir={tmp_path}",
            *(f"--{k}={v}" for k, v in flags.items()),
        ]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        processes.append(subprocess.Popen(command, env=os.environ | environment, **pipes))
        return processes[-1]

    yield start_training
    for process in processes:
        process.kill()
        process.wait()


def load_flat_weights(directory):
    model = tfinvauto.load_model(directory)
    return np.concatenate([weight.numpy().ravel() for weight in model.inference_network.weights])


def wait_for_new_checkpoint(directory, process):
    existing = set(directory.glob("checkpoints/step_*"))
    while set(directory.glob("checkpoints/step_*")) <= existing:
        assert process.poll() is None, process.communicate()[0]
        time.sleep(0.01)


@pytest.mark.parametrize("recipe", ["default"])
def test_run_survives_a_kill_a_full_disk_and_sigterm(
    start_training, flags, uninterrupted_weights, run_command, run_failing_command, tmp_path
):
    killed = start_training()
    wait_for_new_checkpoint(tmp_path, killed)
    killed.send_signal(signal.SIGSTOP)
    assert "Another process" in run_failing_command("train", run_dir=tmp_path, **flags)
    killed.kill()
    killed.wait()

    saved = {path: path.read_bytes() for path in tmp_path.glob("checkpoints/step_*")}
    disk_limited = start_training("sh", "-c", 'ulimit -f 40; exec "$@"', "sh")  # 20 kB per file.
    output = disk_limited.communicate()[0]
    assert (
        disk_limited.returncode == 1
        and "Error: File too large" in output
        and "Traceback" not in output
    )
    assert {path: path.read_bytes() for path in tmp_path.glob("checkpoints/*")} == saved

    terminated = start_training()
    wait_for_new_checkpoint(tmp_path, terminated)
    terminated.terminate()
    assert "Saved at step" in terminated.communicate()[0]

    run_command("train", run_dir=tmp_path, **flags)
    np.testing.assert_array_equal(load_flat_weights(tmp_path), uninterrupted_weights)
    assert not list(tmp_path.rglob(".partial*"))


@pytest.mark.parametrize("recipe", ["compact"])
def test_two_workers_recover_from_a_kill_and_match_one_device(
    start_training, uninterrupted_weights, tmp_path
):
    def start_workers():
        with (
            socket.create_server(("127.0.0.1", 0)) as first_server,
            socket.create_server(("127.0.0.1", 0)) as second_server,
        ):
            cluster = {
                "worker": [
                    f"127.0.0.1:{server.getsockname()[1]}"
                    for server in (first_server, second_server)
                ]
            }
        tasks = ({"type": "worker", "index": index} for index in (0, 1))
        return [
            start_training(TF_CONFIG=json.dumps({"cluster": cluster, "task": task}))
            for task in tasks
        ]

    chief, second_worker = start_workers()
    wait_for_new_checkpoint(tmp_path, chief)
    second_worker.kill()
    assert "Lost another worker" in chief.communicate(timeout=120)[0]

    for worker in start_workers():
        output = worker.communicate(timeout=120)[0]
        assert worker.returncode == 0 and "Resuming" in output and "2 mirrored CPUs" in output
    steps = [line["step"] for line in RunDirectory(tmp_path).read_metrics()]
    assert steps == sorted(set(steps)) and steps[-1] == 40
    np.testing.assert_allclose(load_flat_weights(tmp_path), uninterrupted_weights, atol=2e-4)
