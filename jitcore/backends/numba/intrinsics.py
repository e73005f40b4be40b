"""What the names in a kernel's text mean to Numba."""

from __future__ import annotations

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from jitcore.backends.python_source import SPECIAL_FUNCTIONS, interpreter_namespace, truncated

_ANY_ORDER = "reassoc", "nsz"


def _convert(context: Any, value: Any, kind: Any) -> Any:
    def generate(target: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return target.cast(builder, arguments[0], value, kind.instance_type)

    return kind.instance_type(value, kind), generate


def _reinterpret(context: Any, value: Any, source: Any, kind: Any) -> Any:
    def generate(target: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], target.get_value_type(kind.instance_type))

    return kind.instance_type(source.instance_type, source, kind), generate


def _first_to_fail(context: Any, status: Any, number: Any) -> Any:
    def generate(target: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer, failure = arguments
        return builder.extract_value(builder.cmpxchg(pointer, failure.type(0), failure, "monotonic"), 1)

    return numba.boolean(status, numba.int64), generate


def _should_stop(context: Any, status: Any) -> Any:
    def generate(target: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(ir.IntType(1), [arguments[0].type])
        poll = cgutils.get_or_insert_function(builder.module, kind, "jitcore_poll")
        poll.attributes.add("cold")
        return builder.call(poll, arguments)

    return numba.boolean(status), generate


def _store_if(context: Any, guard: Any, buffer: Any, position: Any, value: Any) -> Any:
    """Without a branch: what is not wanted goes to the stack."""

    def generate(target: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        is_wanted, start, offset, item = arguments
        place = builder.gep(start, [offset])
        sink = cgutils.alloca_once(builder, place.type.pointee)
        # Empty assembly hides the sink, or LLVM would see that nothing reads it and bring the branch back.
        hidden = builder.asm(ir.FunctionType(place.type, [place.type]), "", "=r,0", [sink], side_effect=False)
        hidden.attributes.add("readnone")
        chosen = builder.select(is_wanted, place, hidden)
        chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
        builder.store(item, chosen)

    return numba.void(numba.boolean, buffer, numba.int64, buffer.dtype), generate


def _floats(operation: str, flags: tuple[str, ...], *types: Any) -> Any:
    """An operation on floats of one type, of which the last is the one that is added to."""

    def generate(target: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        *factors, last = arguments
        if operation != "+":
            # NumPy gives the first if it is NaN, and otherwise the second unless the first beats it.
            kept = builder.or_(
                builder.fcmp_unordered("uno", factors[0], factors[0]),
                builder.fcmp_ordered(operation, factors[0], last),
            )
            return builder.select(kept, factors[0], last)
        term = builder.fmul(*factors, flags=["contract"]) if factors[1:] else factors[0]
        return builder.fadd(term, last, flags=flags)

    return types[0](*types), generate


def _extreme(name: str, left: Any, right: Any) -> Any:
    """LLVM's own, which keeps NaN too, but ranks the two zeros."""

    def generate(target: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = arguments[0].type
        function = builder.module.declare_intrinsic(
            f"llvm.{name}", [kind], ir.FunctionType(kind, [kind, kind])
        )
        return builder.call(function, arguments)

    return left(left, right), generate


COMPILED_NAMES = {
    **interpreter_namespace(),
    "minimum": intrinsic(lambda context, a, b: _floats("<", (), a, b)),
    "maximum": intrinsic(lambda context, a, b: _floats(">", (), a, b)),
    "minimum_in_any_order": intrinsic(lambda context, a, b: _extreme("minimum", a, b)),
    "maximum_in_any_order": intrinsic(lambda context, a, b: _extreme("maximum", a, b)),
    "multiply_add": intrinsic(lambda context, a, b, c: _floats("+", ("contract",), a, b, c)),
    "add_in_any_order": intrinsic(lambda context, a, b: _floats("+", _ANY_ORDER, a, b)),
    "multiply_add_in_any_order": intrinsic(
        lambda context, a, b, c: _floats("+", ("contract", *_ANY_ORDER), a, b, c)
    ),
    "first_to_fail": intrinsic(_first_to_fail),
    "should_stop": intrinsic(_should_stop),
    "store_if": intrinsic(_store_if),
    "convert": intrinsic(_convert),
    "power": np.power,
    "truncated": numba.njit(truncated, error_model="numpy"),
    "reinterpret": intrinsic(_reinterpret),
    **SPECIAL_FUNCTIONS,
}
