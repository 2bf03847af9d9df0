"""Lets a package name its public parts without importing them, and so without importing Paddle."""

import importlib
import sys
from collections.abc import Callable
from typing import Any


def lazy_exports(
    package: str, modules: dict[str, str]
) -> tuple[Callable[[str], Any], Callable[[], list[str]], list[str]]:
    """A package's `__getattr__`, `__dir__` and `__all__`, given the module that each of its names lives in."""

    def find(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        module = importlib.import_module(modules[name])
        return module if modules[name] == f"{package}.{name}" and not hasattr(module, name) else getattr(module, name)

    return find, lambda: sorted({*vars(sys.modules[package]), *modules}), list(modules)
