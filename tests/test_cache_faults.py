"""Whatever happens to the cache directory, or to a process that writes there, only costs speed."""

import pytest

from .test_process import run_script

PRELUDE = """
import errno, os, random, resource, shutil, signal, sys, tempfile, numpy as np, jitcore
from jitcore.cache.disk import DiskCache

folder, x = sys.argv[1], np.arange(3000.0)

def compiles(number, size=1 << 30):
    function = eval(f"lambda x: x * np.hanning(3000) + {number}")
    env = {"compiler_cache_dir": folder, "compiler_cache_max_total_size": size}
    jitted = jitcore.jit(function, backend="llvm", env=env, strict=True)
    assert np.allclose(jitted(x), function(x))
    return jitted.cache_info().compiles

def in_child(work):
    if not (child := os.fork()):
        status = 1
        try:
            work()
            status = 0
        except BaseException:
            sys.excepthook(*sys.exc_info())
        finally:
            os._exit(status)
    return child

def status_of(child):
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
"""

KILLS = """
put, steps, fatal = DiskCache.put, 0, None

def count(*event):
    global steps
    if (steps := steps + 1) == fatal:
        os.kill(os.getpid(), signal.SIGKILL)

def counted_put(*arguments):
    global steps
    steps = 0
    sys.setprofile(count)
    put(*arguments)
    sys.setprofile(None)

DiskCache.put = counted_put
compiles(-1), compiles(-2)
outcomes, kills = set(), int(sys.argv[2])
for number, point in enumerate([1, steps, *random.Random(0).sample(range(2, steps), kills - 2)]):
    fatal = point
    assert status_of(in_child(lambda: compiles(number))) == -signal.SIGKILL
    fatal = None
    outcomes.add(compiles(number))
    assert compiles(number) == 0
print(*sorted(outcomes))
"""


@pytest.mark.parametrize("kills", [12, pytest.param(200, marks=pytest.mark.exhaustive)])
def test_a_writer_that_is_killed_leaves_a_whole_entry_or_none(tmp_path, kills):
    assert run_script(tmp_path, PRELUDE + KILLS, tmp_path / "cache", str(kills)) == ["0", "1"]


SHARING = """
def work(seed):
    choices = random.Random(seed)
    for _ in range(int(sys.argv[2])):
        compiles(choices.randrange(6), size)
        if choices.random() < 0.03:
            shutil.rmtree(folder, ignore_errors=True)

compiles(0)
size = 4 * sum(entry.stat().st_size for entry in os.scandir(folder))
print(*map(status_of, [in_child(lambda: work(seed)) for seed in range(8)]))
"""


@pytest.mark.parametrize("rounds", [8, pytest.param(100, marks=pytest.mark.exhaustive)])
def test_eight_processes_share_evict_and_delete_one_cache(tmp_path, rounds):
    assert run_script(tmp_path, PRELUDE + SHARING, tmp_path / "cache", str(rounds)) == ["0"] * 8


TROUBLES = """
def refuse(*arguments, **keywords):
    raise OSError(errno.EROFS, "Read-only file system")

print(compiles(0), shutil.rmtree(folder) or compiles(0), compiles(0))
limits = resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, [2000, limits[1]])
print(compiles(1), compiles(1), len(os.listdir(folder)))
resource.setrlimit(resource.RLIMIT_FSIZE, limits)
# Permissions would not stop the superuser.
os.utime = os.mkdir = tempfile.mkstemp = refuse
print(compiles(0), compiles(2), compiles(2))
"""


def test_a_deleted_full_or_read_only_directory(tmp_path):
    deleted, full, read_only = "110", "111", "011"
    assert "".join(run_script(tmp_path, PRELUDE + TROUBLES, tmp_path / "cache")) == deleted + full + read_only
