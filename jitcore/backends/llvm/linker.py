"""Loads object code into this process, and wraps a native entry as a builtin function."""

from __future__ import annotations

import ctypes
import functools
import importlib
import itertools
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import llvmlite.binding as llvm
import numpy as np

from jitcore.backends.llvm.pool import pool_bytes
from jitcore.backends.machine import host_processor

# Positions in NumPy's table of C functions, which are fixed for all of NumPy 2 (see __multiarray_api.h).
_NUMPY_FUNCTIONS = {"PyArray_NewFromDescr": 94, "PyArray_EquivTypes": 182}
_DEFAULT_HANDLER = 306
# The name of a memory handler's capsule, and where in the handler its allocator starts.
_HANDLER_NAME, _ALLOCATOR = b"mem_handler", 128
_SUPPORT = ("jitcore_allocate", "jitcore_release", "jitcore_is_array", "jitcore_new_array", "jitcore_poll")
# A JIT keeps some kilobytes for each library that it ever linked, until it goes with the last of them.
_LIBRARIES_PER_JIT = 32
_METH_VARARGS_KEYWORDS, _METH_FASTCALL = 0x3, 0x80
_PROGRAM_NAME = b"jitcore_program"


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def _python_function(name: str, result: Any, *parameters: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


_capsule_pointer = _python_function(
    "PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p
)
_new_capsule = _python_function(
    "PyCapsule_New", ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
)
_new_function = _python_function(
    "PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)
_keep_forever = _python_function("Py_IncRef", None, ctypes.py_object)


def memory_handler(address: int) -> object:
    """The `PyDataMem_Handler` at `address`, as the capsule that an array holds."""
    return _new_capsule(address, _HANDLER_NAME, None)


def _numpy_symbols() -> dict[str, int]:
    capsule = importlib.import_module("numpy._core._multiarray_umath")._ARRAY_API
    table = ctypes.cast(_capsule_pointer(capsule, None), ctypes.POINTER(ctypes.c_void_p))
    default = ctypes.py_object.from_address(table[_DEFAULT_HANDLER]).value
    return {
        **{name: table[position] for name, position in _NUMPY_FUNCTIONS.items()},
        "numpy_allocator": _capsule_pointer(default, _HANDLER_NAME) + _ALLOCATOR,
        "numpy_ndarray": id(np.ndarray),
        "numpy_memmap": id(np.memmap),
    }


class Linker:
    """There is one. Workers run its code, and arrays are freed by it, until the process ends."""

    def __init__(self) -> None:
        host_processor()
        self._jit: Any = None
        self._numbers = itertools.count()
        self._main_thread = ctypes.c_int64(threading.main_thread().ident or 0)
        self._support: Any = None
        self._pools: dict[int, Any] = {}
        _keep_forever((self, _HANDLER_NAME, _PROGRAM_NAME))
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._restart)

    def _restart(self) -> None:
        """A forked child has only the thread that forked, which is now the main one."""
        self._main_thread.value = threading.get_ident()
        for threads, pool in self._pools.items():
            ctypes.memset(pool["jitcore_pool"], 0, pool_bytes(threads))

    def link(self, objects: Iterable[bytes], imports: Mapping[str, int], exports: Iterable[str]) -> Any:
        """The result maps `exports` to addresses, and unloads the code when it is dropped."""
        library = llvm.JITLibraryBuilder().add_current_process()
        for code in objects:
            library.add_object_img(code)
        for name, address in imports.items():
            library.import_symbol(name, address)
        for name in exports:
            library.export_symbol(name)
        if (number := next(self._numbers)) % _LIBRARIES_PER_JIT == 0:
            self._jit = llvm.create_lljit_compiler(use_jit_link=True)
        code = library.link(self._jit, f"jitcore{number}")
        code.jit = self._jit
        return code

    def support(self, code: bytes) -> tuple[dict[str, int], object]:
        """The functions of the support library, whose object code is given, and its memory handler."""
        if self._support is None:
            imports = _numpy_symbols() | {"jitcore_main_thread": ctypes.addressof(self._main_thread)}
            self._support = self.link([code], imports, [*_SUPPORT, "jitcore_handler"])
        handler = memory_handler(self._support["jitcore_handler"])
        return {name: self._support[name] for name in _SUPPORT}, handler

    def launcher(self, threads: int, code: bytes) -> int:
        """The address of `jitcore_launch` in the pool of this many threads, whose object code is given."""
        if threads not in self._pools:
            imports = {"jitcore_poll": self._support["jitcore_poll"]}
            self._pools[threads] = self.link([code], imports, ("jitcore_launch", "jitcore_pool"))
        return int(self._pools[threads]["jitcore_launch"])

    def builtin(
        self,
        objects: Iterable[bytes],
        imports: Mapping[str, int],
        held: Sequence[object],
        takes_keywords: bool = False,
    ) -> Callable[..., Any]:
        """The function `entry` of these objects, with `held` at the start of its `self`."""
        code = self.link(objects, imports, ["entry"])
        convention = _METH_VARARGS_KEYWORDS if takes_keywords else _METH_FASTCALL
        # In an array, because the cycle collector leaves those alone until the function itself is gone.
        method = np.frombuffer(
            bytes(_MethodDefinition(_PROGRAM_NAME, code["entry"], convention, None)), np.uint8
        )
        weakref.finalize(method, code.close).atexit = False
        run: Callable[..., Any] = _new_function(method.ctypes.data, (*held, method), None)
        return run


linker = functools.cache(Linker)
