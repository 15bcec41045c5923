"""Defers a package's public imports, so that `--help` does not wait for TensorFlow."""

import importlib
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any, NamedTuple

import wrapt


class _DeferredClass(NamedTuple):
    """An entry in Keras's registry that imports its class, which then replaces the entry."""

    module: str
    name: str

    def from_config(self, config: dict[str, Any]) -> Any:
        return getattr(importlib.import_module(self.module), self.name).from_config(config)


def make_getattr(package: str, exports: Mapping[str, str]) -> Callable[[str], Any]:
    """Returns a module `__getattr__`. `exports` maps each name to the submodule that defines it."""

    def get_export(name: str) -> Any:
        if name not in exports:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        module = importlib.import_module(f"{package}.{exports[name]}")
        return module if exports[name] == name else getattr(module, name)

    return get_export


def register_classes(package: str, classes: Mapping[str, Sequence[str]]) -> None:
    """Lets `keras.saving.load_model` find `classes`, listed by submodule, before their import."""

    def register_in_keras(keras: ModuleType) -> None:
        for module, names in classes.items():
            for name in names:
                entry = _DeferredClass(f"{package}.{module}", name)
                keras.saving.get_custom_objects().setdefault(f"{package}>{name}", entry)

    wrapt.register_post_import_hook(register_in_keras, "keras")
