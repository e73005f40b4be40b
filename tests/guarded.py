"""CPU backends on which any access outside a buffer kills the process.

Every result, temporary, constant and stack buffer gets a mapping of its own between two pages that cannot be
touched. A buffer can only lie flush against one of them, so there is a backend for each side, such as
"llvm-start" and "llvm-end". `fenced` does the same for arguments. Tasks run one after the other.
"""

import ctypes
import functools
import mmap
import pkgutil
from dataclasses import replace

import numpy as np

import jitcore
from jitcore.backends import registry
from jitcore.backends.llvm.linker import memory_handler
from jitcore.backends.python_host import memory_of, strided
from jitcore.ir.buffer import Space
from jitcore.ir.loop import Launch, LoopProgram
from jitcore.ir.statement import Allocate, all_statements, map_statements
from jitcore.lower.buffers import bounded_size

SIDES = ("start", "end")
_POINTER, _SIZE = ctypes.c_void_p, ctypes.c_size_t
_KERNEL = ctypes.CFUNCTYPE(None, _POINTER, ctypes.c_int64, ctypes.c_int64)
_mprotect = ctypes.CFUNCTYPE(ctypes.c_int, _POINTER, _SIZE, ctypes.c_int)(("mprotect", ctypes.CDLL(None)))


def fenced_bytes(size, side):
    """They are all ones at first, which is NaN or -1, so that reading what was never written shows too."""
    page = mmap.PAGESIZE
    inner = -(-size // page) * page
    whole = np.frombuffer(mmap.mmap(-1, inner + 2 * page), np.uint8)
    whole[page:-page] = 255
    for fence in (0, page + inner):
        assert _mprotect(whole.ctypes.data + fence, page, 0) == 0
    return np.ndarray(size, np.uint8, whole, page if side == "start" else page + inner - size)


def fenced(arrays, side):
    """Copies with the same strides. Arrays that span the same memory still do."""
    blocks, copies = {}, []
    for array in arrays:
        memory, strides = memory_of(array), [step // array.itemsize for step in array.strides]
        place = memory.ctypes.data, memory.nbytes
        block = blocks.setdefault(place, fenced_bytes(memory.nbytes, side)).view(array.dtype)
        block[:] = memory
        copies.append(strided(block, array.dtype, array.shape, strides))
    return copies


class _Handler(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char * 127), ("version", ctypes.c_uint8), ("allocator", _POINTER * 5))


@functools.cache
def _services(side, worker):
    blocks = {}

    def allocate(_, size):
        try:
            block = fenced_bytes(size, side)
        except (OSError, OverflowError):
            return None  # an error cannot pass through native code
        blocks[block.ctypes.data] = block
        return block.ctypes.data

    def launch(kernel, context, tasks):
        for task in range(tasks):
            kernel(context, task, worker)

    functions = {
        "jitcore_allocate": ctypes.CFUNCTYPE(_POINTER, _POINTER, _SIZE)(allocate),
        "jitcore_release": ctypes.CFUNCTYPE(None, _POINTER, _POINTER, _SIZE)(
            lambda _, at, size: blocks.pop(at, 0)
        ),
        "jitcore_launch": ctypes.CFUNCTYPE(None, _KERNEL, _POINTER, ctypes.c_int64)(launch),
    }
    addresses = {name: ctypes.cast(function, _POINTER).value for name, function in functions.items()}
    allocator = None, addresses["jitcore_allocate"], None, None, addresses["jitcore_release"]
    return addresses, _Handler(b"fenced", 1, allocator), functions


def _with_buffers_apart(program):
    """The program with an allocation for each buffer of its workspace, and of its kernels' stacks."""

    def hoist(statement):
        if not isinstance(statement, Launch):
            return (statement,)
        own = [item for item in all_statements(statement.kernel.body) if isinstance(item, Allocate)]
        for item in own:
            item.buffer.space = Space.TEMPORARY
        body = map_statements(statement.kernel.body, lambda item: () if item in own else (item,))
        return (*own, replace(statement, kernel=replace(statement.kernel, body=body)))

    shared = [buffer for slot in program.workspace for buffer in slot.buffers]
    for buffer in shared:
        buffer.shape = (bounded_size(buffer, program.signature.variables),)
    return LoopProgram(program.signature, (*map(Allocate, shared), *map_statements(program.body, hoist)), ())


class _Guarded:
    def __init__(self, side, options):
        super().__init__(options)
        self.side = side

    def build(self, program, options):
        apart = _with_buffers_apart(program)
        assert (apart.constants, apart.failures) == (program.constants, program.failures)
        return super().build(apart, options)

    def services(self, support, pool):
        # Each worker has a slice of a scratch buffer, and the outermost one lies against the fence.
        own, handler, _ = _services(self.side, 0 if self.side == "start" else self.target.threads - 1)
        return super().services(support, None)[0] | own, memory_handler(ctypes.addressof(handler))

    def placed(self, constant):
        return fenced([constant], self.side)[0]

    def load(self, artifact, resources):
        executable = super().load(artifact, resources)

        def run(*arguments):
            # Copies, since the handler is Python code and cannot free an array while the interpreter exits.
            results = executable.run(*arguments)
            return results if results is NotImplemented else tuple(array.copy("K") for array in results)

        return replace(executable, run=run)


@functools.cache
def guarded_backend(name, side, **changes):
    """Registers a variant of "llvm" or "numba", and returns its name.

    Without a side it has no guards. `changes` are to the fields of its target.
    """
    plain = pkgutil.resolve_name(registry.find_entry(name, jitcore.EnvironmentOptions()).factory)

    def factory(options):
        backend = type("Guarded", (_Guarded, plain), {})(side, options) if side else plain(options)
        backend.target = replace(backend.target, **changes)
        return backend

    variant = "-".join(map(str, [name, side or "plain", *changes.values()]))
    jitcore.register_backend(variant, factory, priority=-2, tags=[jitcore.Tag.CPU_THREADS])
    return variant
