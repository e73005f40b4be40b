"""Python modules from a directory that the user named."""

from __future__ import annotations

import hashlib
import importlib
import logging
import os
import pkgutil
import sys
from pathlib import Path
from types import ModuleType

from jitcore.environment import EnvironmentOptions, Tag
from jitcore.errors import error_like

_loaded: dict[Path, tuple[list[ModuleType], list[str]]] = {}


def load_directory(options: EnvironmentOptions, tag: Tag) -> tuple[list[ModuleType], list[str]]:
    """The modules and packages in the directory that `tag` names, imported once, and why any could not be."""
    directory = options.get(tag)
    if directory is None:
        return [], []
    if not directory.is_dir():
        raise error_like(NotADirectoryError, f"{tag.name.lower()} is {directory}, which is not a directory")
    if directory not in _loaded:
        modules, problems = _loaded[directory] = [], []
        # A package of their own keeps them from shadowing other modules, and lets them import each other.
        package = ModuleType(f"jitcore_plugins_{hashlib.sha256(os.fsencode(directory)).hexdigest()[:12]}")
        package.__path__, sys.modules[package.__name__] = [str(directory)], package
        for found in pkgutil.iter_modules(package.__path__):
            try:
                modules.append(importlib.import_module(f"{package.__name__}.{found.name}"))
            except Exception as error:
                problems.append(
                    f"the plugin {directory / found.name} is skipped: {type(error).__name__}: {error}"
                )
                options.log(logging.WARNING, problems[-1])
    return _loaded[directory]
