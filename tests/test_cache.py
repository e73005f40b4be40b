"""The disk cache: it serves what is the same, and never what is not."""

import os
import pathlib
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest

import jitcore
from jitcore import Environment

from . import kernels
from .support import assert_same, noise

ROOMY = 1 << 30


@pytest.fixture
def folder(tmp_path):
    with Environment(compiler_cache_dir=tmp_path / "new" / "cache", compiler_cache_max_total_size=ROOMY):
        yield tmp_path / "new" / "cache"


def compiles(function, *arguments, **options):
    jitted = jitcore.jit(function, **options)
    assert_same(jitted(*arguments), function(*arguments))
    return jitted.cache_info().compiles


SCRIPT = """
import sys, numpy as np, jitcore
from callee import step

@jitcore.jit(backend=sys.argv[1], strict=True)
def run(x, where):
    return np.sort(step(x) @ np.tri(300, 40, 3))[where].sum()

print(run(np.ones((500, 300)), np.array([1, 2])), run.cache_info().compiles)
try:
    run(np.ones((500, 300)), np.array([1, 777]))
except IndexError as error:
    print(str(error).splitlines()[0])
"""


def in_new_process(tmp_path, backend, operation="+", package=None):
    (tmp_path / "main.py").write_text(SCRIPT)
    (tmp_path / "callee.py").write_text(f"def step(x):\n    return x {operation} 2\n")
    variables = {
        "JITCORE_COMPILER_CACHE_DIR": str(tmp_path / "cache"),
        "JITCORE_COMPILER_CACHE_MAX_TOTAL_SIZE": "",
        "PYTHONPATH": os.pathsep.join([str(package or pathlib.Path(jitcore.__file__).parents[1]), *sys.path]),
    }
    command = [sys.executable, "-B", str(tmp_path / "main.py"), backend]
    first, second = subprocess.check_output(command, env=os.environ | variables, text=True).splitlines()
    assert second == "main.py:7: index 777 is out of bounds for axis 0 with size 500"
    return first


def test_a_second_process_compiles_nothing(tmp_path, backend):
    assert [in_new_process(tmp_path, backend) for _ in range(2)] == ["68004.0 1", "68004.0 0"]


def test_an_edited_callee_or_compiler_is_compiled_again(tmp_path):
    assert in_new_process(tmp_path, "llvm") == "68004.0 1"
    assert in_new_process(tmp_path, "llvm", "*") == "45336.0 1"
    copy = shutil.copytree(pathlib.Path(jitcore.__file__).parent, tmp_path / "edited" / "jitcore")
    assert in_new_process(tmp_path, "llvm", package=copy.parent) == "68004.0 0"
    with open(copy / "schedule" / "loops.py", "a") as file:
        file.write("# edited\n")
    assert in_new_process(tmp_path, "llvm", package=copy.parent) == "68004.0 1"


def test_whatever_changes_the_code_changes_the_key(folder):
    x = noise(6, 6)
    variants = [
        (lambda x: x * 0.0 + x[::-1], x, {}),
        (lambda x: x * -0.0 + x[::-1], x, {}),
        (lambda x: x * 0.0 + x[:, ::-1], x, {}),
        (lambda x: x * 0.0 + x[::-1], x.T, {}),
        (lambda x: x * 0.0 + x[::-1], x.astype("f4"), {}),
        (lambda x: x * 0.0 + x[::-1], x, {"fastmath": True}),
        (lambda x: x * 0.0 + x[::-1], x, {"env": {"cpu_threads": 7}}),
        (lambda x: x @ np.tri(6), x, {}),
        (lambda x: x @ np.array(np.tri(6).tolist()[::-1]), x, {}),
        (lambda x: x * np.hanning(6), x, {}),
        (lambda x: x * np.hamming(6), x, {}),
    ]
    for expected in (1, 0):
        assert [compiles(f, argument, **options) for f, argument, options in variants] == [expected] * 11


def test_callbacks_are_the_new_functions_own(folder):
    x = noise(5, 5)
    assert compiles(lambda x: np.fft.fft(x), x) == 1
    assert compiles(lambda x: np.fft.ifft(x, axis=0), x) == 0


@pytest.mark.parametrize("damage", ["truncate", "flip", "empty", "rename", "share"])
def test_a_damaged_entry_is_rebuilt(folder, damage):
    compiles(kernels.gelu, noise(9))
    (entry,) = folder.iterdir()
    data = bytearray(entry.read_bytes())
    if damage == "flip":
        data[300] ^= 1
    if damage == "rename":
        compiles(kernels.softmax, noise(9))
        data = next(path for path in folder.iterdir() if path != entry).read_bytes()
    entry.write_bytes({"truncate": data[: len(data) // 2], "empty": b""}.get(damage, data))
    entry.chmod(0o666 if damage == "share" else 0o600)
    assert [compiles(kernels.gelu, noise(9)) for _ in range(2)] == [1, 0]


def test_entries_are_private_and_plain(folder):
    compiles(kernels.gelu, noise(9))
    (entry,) = folder.iterdir()
    assert folder.stat().st_mode & 0o077 == entry.stat().st_mode & 0o077 == 0
    assert zipfile.ZipFile(entry).namelist() == ["blob0", "blob1", f"{entry.stem}.json"]


def test_least_recently_used_entries_make_room(folder):
    compiles(kernels.gelu, noise(64))
    (oldest,) = folder.iterdir()
    (folder / "notes.txt").write_text("not ours")
    limit = int(2.5 * oldest.stat().st_size)
    with Environment(compiler_cache_max_total_size=limit):
        assert [compiles(kernels.gelu, noise(n)) for n in (128, 64, 192, 64, 128)] == [1, 0, 1, 0, 1]
    assert sum(path.stat().st_size for path in folder.glob("*.jitcore")) <= limit
    assert (folder / "notes.txt").exists()


def test_size_zero_or_an_unusable_directory_only_costs_compiling(tmp_path):
    (tmp_path / "file").touch()
    for place, size in ((tmp_path / "off", 0), (tmp_path / "file" / "cache", ROOMY)):
        with Environment(compiler_cache_dir=place, compiler_cache_max_total_size=size):
            assert [compiles(kernels.gelu, noise(9)) for _ in range(2)] == [1, 1]
    assert [path.name for path in tmp_path.iterdir()] == ["file"]
