"""The commands, their options and their help."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np
from numpy.typing import NDArray

import jitcore
from jitcore.cli import bench as benchmarks
from jitcore.cli import survey
from jitcore.cli.inputs import model_inputs
from jitcore.cli.sources import custom_operators
from jitcore.compiler import Compiler
from jitcore.demo import report
from jitcore.serialize import summary
from jitcore.tracing.operator import Operator

_FILE = click.Path(dir_okay=False, path_type=Path)
_VALUES_SHOWN = 6
_custom = click.option(
    "--custom",
    metavar="FILE.py",
    multiple=True,
    callback=lambda context, parameter, sources: custom_operators(sources),
    help="A file or module whose @jitcore.op(custom=...) functions serve the model's CUSTOM operators.",
)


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


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="jitcore", prog_name="jitcore")
def main() -> None:
    """A JIT compiler for unchanged NumPy code, which saves and loads Circle models.

    The exit code is 0 for success, 1 for an error, and 2 for a command line that is not understood.
    """


@main.command()
def demo() -> None:
    """Compile, check, time and save a small network."""
    for line in report():
        click.echo(line)


@main.command()
def devices() -> None:
    """List the backends and devices, and which would be chosen."""
    click.echo("\n".join(survey.lines()))


@main.command()
@click.argument("model_file", metavar="MODEL", type=_FILE)
@click.option("--json", "as_json", is_flag=True, help="Print everything as one JSON object.")
@_custom
def inspect(model_file: Path, as_json: bool, custom: dict[str, Operator]) -> None:
    """List a model's operators, options and tensors.

    It also says what, if anything, keeps the model from running.
    """
    described = jitcore.load(model_file, custom=custom).summary()
    click.echo(json.dumps(described) if as_json else "\n".join(summary.lines(described)))


@main.command()
@click.argument("source", metavar="IN", type=_FILE)
@click.argument("target", metavar="OUT", type=_FILE)
def convert(source: Path, target: Path) -> None:
    """Save a model again, as Circle or TFLite.

    It is TFLite if OUT ends in .tflite.
    """
    jitcore.save(jitcore.load(source), target)


@main.command()
@click.argument("model_file", metavar="MODEL", type=_FILE)
@click.argument("inputs", nargs=-1)
@click.option("--backend", metavar="NAME", help="llvm, numba or opencl. Chosen automatically if left out.")
@click.option(
    "--output",
    "-o",
    metavar="OUT",
    type=_FILE,
    help="A .npz file for out0, out1, ..., or a .npy file for one.",
)
@_custom
def run(
    model_file: Path,
    inputs: Sequence[str],
    backend: str | None,
    output: Path | None,
    custom: dict[str, Operator],
) -> None:
    """Run a .circle or .tflite model.

    INPUTS are .npy files in the order of the model's inputs, NAME=FILE.npy in any order, or .npz files. The
    arrays in those go by the inputs' names, by in0, in1, ..., or by position if they were saved without
    names. Without any INPUTS, the inputs are random, and the same on every run.
    """
    model = jitcore.load(model_file, backend, custom=custom)
    is_single = output is not None and output.suffix.lower() == ".npy"
    if is_single and len(model.outputs) != 1:
        raise click.ClickException(
            f"{output}: the model has {len(model.outputs)} outputs, so they need a .npz file"
        )
    returned = model(*model_inputs(model, inputs))
    results = returned if isinstance(returned, tuple) else (returned,)
    for info, result in zip(model.outputs, results, strict=True):
        click.echo(f"{info.name}: {_glimpse(result)}")
    if output is not None:
        arrays: dict[str, Any] = {f"out{number}": result for number, result in enumerate(results)}
        with output.open("wb") as file:
            if is_single:
                np.save(file, results[0])
            else:
                np.savez(file, **arrays)


def _glimpse(array: NDArray[Any]) -> str:
    """The first values, and of a longer array the largest, which is the answer of a classifier."""
    text = f"{array.shape} {array.dtype} [{' '.join(map(str, array.flat[:_VALUES_SHOWN]))}"
    if array.size <= _VALUES_SHOWN:
        return f"{text}]"
    place = tuple(map(int, np.unravel_index(array.argmax(), array.shape)))
    return f"{text} ...], largest {array[place]!s} at {list(place)}"


@main.command()
@click.argument("target")
@click.argument("inputs", nargs=-1)
@click.option("--backend", "backends", metavar="NAME", multiple=True, help="Repeat it to compare backends.")
@click.option("--seconds", default=1.0, show_default=True, help="How long to time each for.")
@click.option("--profile", is_flag=True, help="Also print the time of each kernel.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object per line, in seconds.")
@_custom
def bench(
    target: str,
    inputs: Sequence[str],
    backends: Sequence[str],
    seconds: float,
    profile: bool,
    as_json: bool,
    custom: dict[str, Operator],
) -> None:
    """Time a model, or a function beside plain NumPy.

    TARGET is a model file, whose INPUTS are as for `run`, or FILE.py:FUNCTION or MODULE:FUNCTION. A
    function's INPUTS are .npy or .npz files, random arrays such as "float32[512,512]", or Python literals,
    each with NAME= in front for a keyword.

    \b
      jitcore bench model.tflite --profile
      jitcore bench heat.py:simulate "float64[512,512]" steps=100
    """
    if profile and as_json:
        raise click.UsageError("--profile prints a table, so it does not go with --json")
    is_function = benchmarks.is_function(target)
    make = (
        benchmarks.function_calls(target, inputs)
        if is_function
        else benchmarks.model_calls(target, inputs, custom)
    )
    baseline = None
    contenders: list[str | None] = [*backends] or [None]
    for backend in [benchmarks.NUMPY, *contenders] if is_function else contenders:
        name, timing = backend or "jitcore", benchmarks.timed(make, backend, seconds)
        figures = {"name": name, "median": timing.median, "best": timing.best, "first": timing.first}
        ratio = f", {baseline / timing.median:.2f}x NumPy's speed" if baseline else ""
        click.echo(json.dumps(figures) if as_json else f"{name:8} {timing}{ratio}")
        if backend == benchmarks.NUMPY:
            baseline = timing.median
        elif profile:
            click.echo(benchmarks.profiled(make, backend, len(timing.samples)))


@main.command()
@click.argument("action", type=click.Choice(["info", "clear"]), default="info")
def cache(action: str) -> None:
    """Show or clear the disk cache of compiled programs."""
    disk = Compiler().cache
    if disk is None:
        raise click.ClickException("the disk cache is off, since JITCORE_COMPILER_CACHE_MAX_TOTAL_SIZE is 0")
    entries = disk.entries()
    total = sum(size for _, size, _ in entries)
    held = f"{len(entries)} program{'s' * (len(entries) != 1)}, {total / 2**20:.1f} MiB"
    if action == "clear":
        for *_, path in entries:
            path.unlink(missing_ok=True)
        click.echo(f"{disk.directory}: removed {held}")
    else:
        click.echo(f"{disk.directory}: {held} of {disk.size / 2**20:g} MiB")
