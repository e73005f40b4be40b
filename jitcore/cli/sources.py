"""Finds the user's functions and operators in the files and modules that the command line names."""

from __future__ import annotations

import importlib
import runpy
import sys
import types
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from jitcore.serialize.custom import declared_operators
from jitcore.tracing.operator import Operator


def function_at(target: str) -> Any:
    """`target` is FILE.py:FUNCTION or MODULE:FUNCTION."""
    source, _, name = target.rpartition(":")
    if not callable(function := getattr(_imported(source), name, None)):
        raise click.ClickException(f"{source} has no function called {name}")
    return function


def custom_operators(sources: Sequence[str]) -> dict[str, Operator]:
    found: dict[str, Operator] = {}
    for source in sources:
        if not (declared := declared_operators([_imported(source)])):
            raise click.ClickException(f'{source} has no function with @jitcore.op(custom="Name")')
        found |= declared
    return found


def _imported(source: str) -> Any:
    is_file = source.lower().endswith(".py")
    sys.path.insert(0, str(Path(source).parent.absolute() if is_file else Path.cwd()))  # as Python would
    try:
        return types.SimpleNamespace(**runpy.run_path(source)) if is_file else importlib.import_module(source)
    except ModuleNotFoundError as error:
        raise click.ClickException(f"{source}: {error}") from None
