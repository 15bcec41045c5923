"""Measures a subprocess's wall time and peak memory, and prints Markdown tables."""

import dataclasses
import os
import subprocess
import time

ENVIRONMENT = {"NO_GCE_CHECK": "true", "TF_CPP_MIN_LOG_LEVEL": "3"}


@dataclasses.dataclass(frozen=True)
class CommandResult:
    output: str
    seconds: float
    megabytes: int


def run_command(*command: object) -> CommandResult:
    """Runs `command`, or exits if it fails. Its peak RSS is at least this process's RSS."""
    arguments, start_time = list(map(str, command)), time.perf_counter()
    process = subprocess.Popen(
        arguments,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=ENVIRONMENT | os.environ,
    )
    assert process.stdout
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{' '.join(arguments)} failed:\n{output}")
    return CommandResult(output, time.perf_counter() - start_time, usage.ru_maxrss >> 10)


def print_header(*names: str) -> None:
    print_row(*names)
    print("|---" * len(names) + "|")


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)
