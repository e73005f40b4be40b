"""NVIDIA's own instructions as macros for OpenCL C. Only kernels that use one get its
definition."""

from __future__ import annotations

from jitcore.ir.device import FinishCopies, LoadFragments, MultiplyFragments, StartCopy, SwapLanes

Instruction = LoadFragments | MultiplyFragments | SwapLanes | StartCopy | FinishCopies
_FIXED = {
    SwapLanes: (
        "SWAP_LANES",
        "value, mask",
        '"shfl.sync.bfly.b32 %0, %0, %1, 31, -1;" : "+f"(value) : "r"(mask)',
    ),
    StartCopy: (
        "START_COPY",
        "target, source",
        '"cp.async.cg.shared.global [%0], [%1], 16;" : : "l"(target), "l"(source) : "memory"',
    ),
    FinishCopies: ("FINISH_COPIES", "", '"cp.async.wait_all;" : : : "memory"'),
}


def macro_name(statement: Instruction) -> str:
    if not isinstance(statement, LoadFragments | MultiplyFragments):
        return _FIXED[type(statement)][0]
    if isinstance(statement, LoadFragments):
        return "LOAD_COLUMNS" if statement.transposed else "LOAD_ROWS"
    return f"MULTIPLY_{statement.format.upper()}"


def _registers(constraint: str, pointer: str, count: int) -> str:
    return ", ".join(f'"{constraint}"(({pointer})[{number}])' for number in range(count))


def definition(statement: Instruction) -> str:
    # `volatile` keeps the compiler from moving these into branches that only part of a warp takes.
    if not isinstance(statement, LoadFragments | MultiplyFragments):
        return "#define {}({}) asm volatile( \\\n    {})\n".format(*_FIXED[type(statement)])
    if isinstance(statement, LoadFragments):
        order = ".trans" if statement.transposed else ""
        return (
            f"#define {macro_name(statement)}(target, source) asm volatile( \\\n"
            f'    "ldmatrix.sync.aligned.m8n8.x4{order}.shared.b16 {{%0, %1, %2, %3}}, [%4];" \\\n'
            f'    : {_registers("=r", "target", 4)} : "l"(source) : "memory")\n'
        )
    kind = statement.format
    depth, total, sums, terms = (8, "f64", "+d", "d") if kind == "f64" else (16, "f32", "+f", "r")
    return (
        f"#define {macro_name(statement)}(sums, left, right) asm volatile( \\\n"
        f'    "mma.sync.aligned.m16n8k{depth}.row.col.{total}.{kind}.{kind}.{total} " \\\n'
        '    "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \\\n'
        f"    : {_registers(sums, 'sums', 4)} \\\n"
        f"    : {_registers(terms, 'left', 4)}, {_registers(terms, 'right', 2)})\n"
    )
