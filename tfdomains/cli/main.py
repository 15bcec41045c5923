"""Finds a command, parses its flags, runs it, and prints a user's error as one line.

A model package registers its `cli` package under the "tfdomains.models" entry point. Each module
there is a command, with `FLAGS` (option dataclasses) and `run_command(values)`, which returns a
line that says where the results are. `NEXT` is the command to suggest after it.
"""

import importlib
import importlib.metadata
import os
import pkgutil
import shlex
import sys
import time
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from tfdomains import console
from tfdomains.cli import flags
from tfdomains.errors import InputError
from tfdomains.saving import run_directory

_TRAINING_COMMANDS = ("train", "demo")
_HELP_FLAGS = {"-h", "-help", "--help"}


def run_console_script() -> int:
    """Runs `tfNAME COMMAND`."""
    return main(sys.argv[1:], Path(sys.argv[0]).stem.removeprefix("tf"))


def main(arguments: Sequence[str], model: str | None = None) -> int:
    """Runs COMMAND FLAGS..., for `model` or the one that flags name. Returns the exit status."""
    start_time = time.monotonic()
    warnings.filterwarnings("ignore", module="PIL")  # Our pixel limit is lower than Pillow's.
    with console.format_messages(flags.format_parameters):
        try:
            _dispatch(arguments, model, start_time)
        except InputError as error:
            console.log_warning(f"Error: {error}")
            return 1
        except OSError as error:
            path = f": {error.filename}" if error.filename else ""
            console.log_warning(f"Error: {error.strerror or error}{path}")
            return 1
        except KeyboardInterrupt as interrupt:
            console.log_warning(str(interrupt) or "Interrupted.")
            return 130
    return 0


def _dispatch(arguments: Sequence[str], script_model: str | None, start_time: float) -> None:
    packages = {e.name: e.value for e in importlib.metadata.entry_points(group="tfdomains.models")}
    name, *rest = arguments or ["--help"]
    rest = flags.expand_flagfiles([argument for argument in rest if argument not in _HELP_FLAGS])
    is_help = bool(_HELP_FLAGS.intersection(arguments)) or not arguments
    model = _resolve_model(name, rest, script_model, packages, is_help)
    if is_help:
        for listed in [model] if model else sorted(packages):
            print(format_help(listed, packages[listed], name), end="")
        return
    if name not in (names := _list_commands(packages[model])):
        raise InputError(f"{model} has no command {name}; it has {', '.join(names)}.")
    command = _import_command(packages[model], name)
    values = flags.parse_flags(command.FLAGS, rest)
    if name in _TRAINING_COMMANDS:
        values["start_time"] = start_time
    summary = _run_in_tensorflow(command, values)
    if suggestion := getattr(command, "NEXT", None):
        program, run_dir = f"tf{model} " if script_model else "bin/", shlex.quote(values["run_dir"])
        summary += f"; next: {program}{suggestion.format(run=f'--run_dir={run_dir}')}"
    console.log_info(summary)


def _resolve_model(
    command: str,
    arguments: Sequence[str],
    script_model: str | None,
    packages: Mapping[str, str],
    is_help: bool,
) -> str:
    """Returns the model that the script, `--model`, the run or the command implies, if any."""
    run_dir = flags.get_flag_value("run_dir", arguments)
    if command in _TRAINING_COMMANDS:
        named = flags.get_flag_value("model", arguments)
        if not named and run_dir and run_directory.RunDirectory(run_dir).config.is_file():
            named = script_model or run_directory.read_model_name(run_dir)
    else:
        named = run_directory.read_model_name(run_dir) if run_dir else None
        if named and named not in packages:
            raise InputError(
                f"{run_dir} holds a {named} model, not {' or '.join(sorted(packages))}."
            )
    if script_model and named and named != script_model:
        raise InputError(
            f"This command is for {script_model}, but the flags or run are for {named}."
        )
    owners = [name for name, package in packages.items() if command in _list_commands(package)]
    model = script_model or named or (owners[0] if len(owners) == 1 else "")
    if not (model or is_help or command in _TRAINING_COMMANDS):
        raise InputError("--run_dir is required: a run directory or a .keras file.")
    if model not in packages and (model or not is_help):
        raise InputError(f"--model must be one of {', '.join(sorted(packages))}, got {model!r}.")
    return model


def _run_in_tensorflow(command: ModuleType, values: Mapping[str, Any]) -> str:
    os.environ["KERAS_BACKEND"] = "tensorflow"
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("NO_GCE_CHECK", "true")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # Leaves memory to other processes.
    with console.suppress_native_stderr():
        tf = importlib.import_module("tensorflow")
        tf.get_logger().setLevel("ERROR")
        tf.config.list_physical_devices()
        importlib.import_module("keras")
    importlib.import_module("tfdomains.training.distribute").warn_if_gpu_is_unused()
    try:
        with importlib.import_module("tfdomains.ops.precision").disable_tf32():
            return str(command.run_command(values))
    except (tf.errors.ResourceExhaustedError, MemoryError) as error:
        cause = str(error).splitlines()[-1:] or ["no memory is left"]
        raise InputError(f"Out of memory or disk space: {cause[0][-200:]}") from error
    except (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError) as error:
        raise InputError("Lost another worker. The same command on all of them resumes.") from error


def format_help(model: str, package: str, name: str) -> str:
    """Returns one command's flags, or the list of commands if `name` is a help flag."""
    names = _list_commands(package)
    if name in names:
        command = _import_command(package, name)
        return f"tf{model} {name}: {command.__doc__}\n\n{flags.format_help(command.FLAGS)}\n\n"
    lines = [f"tf{model} {other:10} {_import_command(package, other).__doc__}\n" for other in names]
    return "".join(lines) if name in _HELP_FLAGS else ""


def _list_commands(package: str) -> list[str]:
    return [info.name for info in pkgutil.iter_modules(importlib.import_module(package).__path__)]


def _import_command(package: str, name: str) -> ModuleType:
    return importlib.import_module(f"{package}.{name}")
