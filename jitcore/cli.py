"""The `jitcore` command."""

from __future__ import annotations

import json
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np
from numpy.typing import NDArray

import jitcore
from jitcore import survey
from jitcore.demo import report
from jitcore.serialize import summary

_FILE = click.Path(dir_okay=False, path_type=Path)
_VALUES_SHOWN = 6


class _Commands(click.Group):
    """Reports what the user can put right as one line, without a traceback."""

    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except BrokenPipeError:
            raise
        except OSError as error:
            message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
        except (jitcore.JitcoreError, MemoryError) as error:
            message = str(error) or "out of memory"
        raise click.ClickException(" ".join(message.split()))


@click.group(cls=_Commands)
def main() -> None:
    """A JIT compiler for unchanged NumPy code, which saves and loads Circle models."""


@main.command()
def demo() -> None:
    """Compile, check, time and save a small network."""
    for line in report():
        click.echo(line)


@main.command()
def devices() -> None:
    """List the backends and devices, and say which would be chosen and why."""
    click.echo("\n".join(survey.lines()))


@main.command()
@click.argument("model_file", metavar="MODEL", type=_FILE)
@click.option("--json", "as_json", is_flag=True, help="Print everything as one JSON object.")
def inspect(model_file: Path, as_json: bool) -> None:
    """List the operators, options, tensors and sizes of a model, and what keeps it from running."""
    described = jitcore.load(model_file).summary()
    click.echo(json.dumps(described) if as_json else "\n".join(summary.lines(described)))


@main.command()
@click.argument("source", metavar="IN", type=_FILE)
@click.argument("target", metavar="OUT", type=_FILE)
def convert(source: Path, target: Path) -> None:
    """Save a model again: as TFLite if OUT ends in .tflite, and otherwise as Circle."""
    jitcore.save(jitcore.load(source), target)


@main.command()
@click.argument("model_file", metavar="MODEL", type=_FILE)
@click.argument("input_files", metavar="[INPUTS]...", nargs=-1, type=_FILE)
@click.option("--backend", metavar="NAME", help="llvm, numba or opencl. Chosen automatically if left out.")
@click.option("--output", metavar="OUT.npz", type=_FILE, help="Write the outputs here, as out0, out1, ...")
def run(model_file: Path, input_files: Sequence[Path], backend: str | None, output: Path | None) -> None:
    """Run a .circle or .tflite model.

    INPUTS are .npy files in the order of the model's inputs, or .npz files whose keys are the inputs' names
    or in0, in1, ... Without any, the inputs are random, and the same on every run.
    """
    model = jitcore.load(model_file, backend)
    returned = model(*(_given_inputs(model, input_files) if input_files else _random_inputs(model)))
    results = returned if isinstance(returned, tuple) else (returned,)
    for info, result in zip(model.outputs, results, strict=True):
        values = " ".join(map(str, result.flat[:_VALUES_SHOWN])) + " ..." * (result.size > _VALUES_SHOWN)
        click.echo(f"{info.name}: {result.shape} {result.dtype} [{values}]")
    if output is not None:
        arrays: dict[str, Any] = {f"out{number}": result for number, result in enumerate(results)}
        with output.open("wb") as file:
            np.savez(file, **arrays)


def _random_inputs(model: jitcore.Model) -> list[NDArray[Any]]:
    random = np.random.default_rng(0)
    # Integers are often indices, for which 0 and 1 are the safest choice.
    return [
        np.asarray(
            random.standard_normal(info.shape)
            if info.dtype.kind in "fc"
            else random.integers(2, size=info.shape),
            info.dtype,
        )
        for info in model.inputs
    ]


def _given_inputs(model: jitcore.Model, paths: Sequence[Path]) -> list[NDArray[Any]]:
    """An input that no .npz file names takes the next .npy file."""
    named: dict[str, NDArray[Any]] = {}
    unnamed: list[NDArray[Any]] = []
    for path in paths:
        contents = _read_arrays(path)
        if not isinstance(contents, dict):
            unnamed.append(contents)
        elif repeated := named.keys() & contents.keys():
            raise click.ClickException(f"{path}: an earlier file has {', '.join(sorted(repeated))} too")
        else:
            named |= contents
    inputs = []
    for number, info in enumerate(model.inputs):
        key = next((key for key in (info.name, f"in{number}") if key in named), None)
        if key is None and not unnamed:
            hint = f"a .npy file, or a .npz file with the key {info.name} or in{number}"
            raise click.ClickException(f"input {number} ({info.name}) is missing: give {hint}")
        inputs.append(unnamed.pop(0) if key is None else named[key])
    return inputs + unnamed  # the model reports any that are left over


def _read_arrays(path: Path) -> NDArray[Any] | dict[str, NDArray[Any]]:
    with path.open("rb") as file:
        try:
            contents = np.load(file)
            return contents if isinstance(contents, np.ndarray) else dict(contents)
        except (ValueError, EOFError, zipfile.BadZipFile, zlib.error):
            raise click.ClickException(f"{path}: not a complete .npy or .npz file of numbers") from None
