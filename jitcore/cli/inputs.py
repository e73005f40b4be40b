"""Turns what is given on the command line into the arguments of a model or function."""

from __future__ import annotations

import ast
import io
import re
import tokenize
import zipfile
import zlib
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np
from numpy.typing import NDArray

import jitcore


def model_inputs(model: jitcore.Model, words: Sequence[str]) -> list[NDArray[Any]]:
    """An input that is not given by name or number takes the next file that has neither."""
    if not words:
        random = np.random.default_rng(0)
        return [_random_array(random, info.shape, info.dtype) for info in model.inputs]
    names = [info.name for info in model.inputs]
    named, unnamed = _gathered(words, names)
    if len(names) == len(named) == 1 and not unnamed:
        return [*named.values()]  # whatever it is called, there is no other that it could be
    inputs = []
    for number, name in enumerate(names):
        key = next((key for key in (name, f"in{number}") if key in named), None)
        if key is None and not unnamed:
            hint = f"a .npy file, or a .npz file with the key {name} or in{number}"
            others = f"; the keys given are {', '.join(named)}" if named else ""
            raise click.ClickException(f"input {number} ({name}) is missing: give {hint}{others}")
        inputs.append(unnamed.pop(0) if key is None else named[key])
    return inputs + unnamed  # the model reports any that are left over


def _gathered(
    words: Sequence[str], names: Sequence[str]
) -> tuple[dict[str, NDArray[Any]], list[NDArray[Any]]]:
    named: dict[str, NDArray[Any]] = {}
    unnamed: list[NDArray[Any]] = []
    numbered = [f"in{number}" for number in range(len(names))]
    for word in words:
        label = next((name for name in names if word.startswith(f"{name}=")), None)
        path = Path(word if label is None else word.removeprefix(f"{label}="))
        if label is None and "=" in word and not path.exists():
            raise click.ClickException(f"{word} is not a file, and the inputs are called {', '.join(names)}")
        positional, found = _read_arrays(path, () if label else [*names, *numbered])
        if label is not None:
            positional, found = [], _labelled(label, [*positional, *found.values()], path)
        if repeated := named.keys() & found.keys():
            raise click.ClickException(f"{path}: an earlier file has {', '.join(sorted(repeated))} too")
        unnamed += positional
        named |= found
    return named, unnamed


def _labelled(name: str, values: Sequence[Any], source: object) -> dict[str, Any]:
    if len(values) != 1:
        raise click.ClickException(f"{source}: {name} takes one array, and this has {len(values)}")
    return {name: values[0]}


def _contents(data: bytes, wanted: Collection[str]) -> dict[str, Any]:
    file = io.BytesIO(data)
    if isinstance(first := np.load(file), np.lib.npyio.NpzFile):
        # What is kept beside the inputs may be large, or pickled.
        is_chosen = any(key in wanted for key in first)
        return {key: first[key] for key in first if not is_chosen or key in wanted or key.startswith("arr_")}
    arrays = [first]
    while file.tell() < len(data):  # `np.save` appends to an open file
        arrays.append(np.load(file))
    return {f"arr_{number}": array for number, array in enumerate(arrays)}


def _read_arrays(
    path: Path, wanted: Collection[str] = ()
) -> tuple[list[NDArray[Any]], dict[str, NDArray[Any]]]:
    """The arrays without names, which `np.savez` calls arr_0, arr_1, ..., and those with."""
    try:
        named = _contents(path.read_bytes(), wanted)
    except (ValueError, EOFError, SyntaxError, tokenize.TokenError, zipfile.BadZipFile, zlib.error):
        message = "not a complete .npy or .npz file of numbers (pickled objects are not read)"
        raise click.ClickException(f"{path}: {message}") from None
    # Archivers add members of their own, such as __MACOSX/, which NumPy gives as bytes.
    named = {key: item for key, item in named.items() if isinstance(item, np.ndarray)}
    positional: list[NDArray[Any]] = []
    while (key := f"arr_{len(positional)}") in named:
        positional.append(named.pop(key))
    return positional, named


def function_arguments(words: Sequence[str]) -> tuple[list[Any], dict[str, Any]]:
    """Each word is a file of arrays, a random array such as float32[64,3], or a Python literal."""
    arguments: list[Any] = []
    keywords: dict[str, Any] = {}
    random = np.random.default_rng(0)
    for word in words:
        name, _, text = word.partition("=") if re.match(r"\w+=", word) else ("", "", word)
        named: dict[str, Any] = {}
        if text.lower().endswith((".npy", ".npz")):
            values, named = _read_arrays(Path(text))
            values, named = [*map(_native, values)], {key: _native(item) for key, item in named.items()}
        else:
            values = [_value(text, random)]
        arguments += [] if name else values
        keywords |= _labelled(name, [*values, *named.values()], text) if name else named
    return arguments, keywords


def _native(array: NDArray[Any]) -> NDArray[Any]:
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _value(text: str, random: np.random.Generator) -> Any:
    try:
        if match := re.fullmatch(r"(\w+)\[([\d, ]*)\]", text):
            return _random_array(random, [*map(int, re.findall(r"\d+", match[2]))], np.dtype(match[1]))
        return ast.literal_eval(text)
    except (ValueError, TypeError, SyntaxError):
        kinds = "a .npy or .npz file, an array such as float32[64,3], or a Python literal"
        raise click.ClickException(f"{text} is not {kinds}") from None


def _random_array(random: np.random.Generator, shape: Sequence[int], dtype: np.dtype[Any]) -> NDArray[Any]:
    # Integers are often indices, for which 0 and 1 are the safest choice.
    return np.asarray(
        random.standard_normal(shape) if dtype.kind in "fc" else random.integers(2, size=shape), dtype
    )
