"""A kernel as OpenCL C. Its main type and its parameters are macros, defined by its build options."""

from __future__ import annotations

import collections
from collections.abc import Sequence

from jitcore.backends.opencl import ptx
from jitcore.backends.text import SourceWriter, bare
from jitcore.build_options import BuildOptions, float_literal
from jitcore.errors import InternalError
from jitcore.ir import index
from jitcore.ir.buffer import Buffer, Space
from jitcore.ir.device import (
    Atomic,
    FinishCopies,
    LoadFragments,
    MultiplyFragments,
    StartCopy,
    SwapLanes,
    VolatileBuffer,
)
from jitcore.ir.dtypes import BOOL, FLOAT64, INDEX, INT64, UINT8, DType
from jitcore.ir.expr import TRUE, Affine, Apply, Const, Expr, Load, Var, as_expr
from jitcore.ir.loop import FAILURE_DETAILS, Attempt, Barrier, Kernel, LoopProgram, Move
from jitcore.ir.printer import Names, affine_text
from jitcore.ir.statement import (
    Allocate,
    Assign,
    Block,
    Check,
    For,
    If,
    Statement,
    Store,
    While,
    all_statements,
    contains,
    reads_of,
    writes_of,
)

_PREAMBLE = """\
#pragma OPENCL FP_CONTRACT OFF
#ifdef HAS_FP64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
#define JOIN_NOW(a, b) a##b
#define JOIN(a, b) JOIN_NOW(a, b)
#define UNSIGNED_INDEX JOIN(u, INDEX_TYPE)
"""
# The status buffer holds the first failure and its details, then the first and the last launch that failed.
FIRST_FAILED, _LAST_FAILED, STATUS_SIZE = range(1 + FAILURE_DETAILS, 4 + FAILURE_DETAILS)

_WIDE_ATOMICS = """\
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
#pragma OPENCL EXTENSION cl_khr_int64_extended_atomics : enable
"""
_INFIX = {
    **{"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "quotient": "/", "remainder": "%"},
    **{"and": "&", "or": "|", "xor": "^", "shift_left": "<<", "shift_right": ">>"},
    **{"less": "<", "less_equal": "<=", "equal": "==", "not_equal": "!="},
}
_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long"}


def c_type(dtype: DType) -> str:
    """The type in memory and in a kernel's signature."""
    if dtype.is_float:
        return "double" if dtype is FLOAT64 else "float"
    return ("" if dtype.kind == "i" else "u") + _INTEGERS[dtype.size]


def reports_failures(program: LoopProgram) -> bool:
    """If so, every kernel also takes the status buffer, and the numbers of the call's first launch and its
    own.

    It does nothing if an earlier launch of the same call failed.
    """
    return any(kernel.may_fail for kernel in program.kernels)


def kernel_source(program: LoopProgram, kernel: Kernel, waits: bool = False) -> tuple[str, BuildOptions]:
    """If the host `waits` for earlier checks before it launches the kernel, that need not look at them."""
    writer = _KernelWriter(program, kernel)
    writer.function(waits)
    options = BuildOptions()
    options.define("DATA_TYPE", c_type(writer.data_type))
    options.define("INDEX_TYPE", "int" if kernel.narrow else "long")
    for var, value in kernel.parameters.items():
        assert isinstance(value, Const)
        options.define(var.name, value.value)
    return "".join([_PREAMBLE, *writer.definitions, writer.source]), options


class _KernelWriter(SourceWriter):
    def __init__(self, program: LoopProgram, kernel: Kernel) -> None:
        # The suffix keeps users' names clear of OpenCL's many keywords, functions and macros.
        super().__init__(Names(suffix="_"))
        self.program, self.kernel = program, kernel
        counts = collections.Counter(buffer.dtype for buffer in kernel.buffers)
        self.data_type = max(counts, key=lambda dtype: (dtype.is_float, counts[dtype]), default=UINT8)
        self._escape: str | None = None
        self.definitions: dict[str, None] = {}  # what has to come before the function

    def type(self, dtype: DType, stored: bool = False) -> str:
        if dtype in (INDEX, BOOL) and not stored:
            return "INDEX_TYPE" if dtype is INDEX else "bool"
        return "DATA_TYPE" if dtype is self.data_type else c_type(dtype)

    def define(self, name: str, node: Expr, text: str) -> None:
        self.line(f"const {self.type(node.dtype)} {name} = {text};")

    # Expressions

    def spell(self, node: Expr, operands: list[str]) -> str:
        kind = self.type(node.dtype)
        match node:
            case Const(value=value):
                if node.dtype is BOOL:
                    return str(value).lower()
                if node.dtype is INDEX and abs(value) < 1 << 31:
                    return str(value) if value >= 0 else f"({value})"
                return f"(({kind}){float_literal(value) if node.dtype.is_float else _integer_literal(value)})"
            case Var():
                if node not in self.kernel.parameters:
                    return self.names(node)
                return node.name if node.dtype is INDEX else f"(({kind}){node.name})"
            case Affine():
                return f"({affine_text(node, operands, '' if self.kernel.narrow else 'L')})"
            case Load():
                text = f"{self.names(node.buffer)}[{bare(operands[0])}]"
                text = f"(({kind}){text})" if node.dtype in (INDEX, BOOL) else text
                return text if node.guard is TRUE else f"({operands[1]} ? {text} : ({kind})0)"
        assert isinstance(node, Apply)
        return self._operation(node, operands, kind)

    def _operation(self, node: Apply, operands: list[str], kind: str) -> str:
        operation, dtype, first, last = node.operation, node.dtype, operands[0], operands[-1]
        match operation:
            case "select":
                return f"({first} ? {operands[1]} : {last})"
            case "cast":
                return f"(({kind}){first})"
            case "bitcast":
                return f"as_{c_type(dtype)}(({self.type(node.operands[0].dtype)}){first})"
            case "not":
                return f"(!{first})" if dtype is BOOL else f"(({kind})~{first})"
            case "minimum" | "maximum" if dtype.is_float:
                # fmin and fmax would drop a NaN.
                first, last = (
                    self._once(item, text) for item, text in zip(node.operands, operands, strict=True)
                )
                beats = "<" if operation == "minimum" else ">"
                return f"({first} {beats} {last} || isnan({first}) ? {first} : {last})"
            case "minimum" | "maximum":
                return self._extreme(operation[:3], node, first, last)
            case "floordiv" | "mod":
                return self._floor_division(node, first, last)
            case "abs":
                return f"fabs({bare(first)})" if dtype.is_float else f"(({kind})abs({bare(first)}))"
            case "negate" if dtype.is_float:
                return f"(-{first})"
        if dtype is INDEX:
            # Parameters are plain ints, whose product must not be taken in 32 bits.
            return f"({first} * {last})" if self.kernel.narrow else f"(({kind}){first} * {last})"
        if dtype.is_integer:
            # Signed overflow is undefined in C, and narrow types are promoted to signed ones.
            wide = "ulong" if dtype.size == 8 else "uint"
            if operation in ("add", "subtract", "multiply", "negate", "shift_left"):
                first, last = f"({wide}){first}", f"({wide}){last}"
            text = f"-{first}" if operation == "negate" else f"{first} {_INFIX[operation]} {last}"
            return f"(({kind})({text}))"
        if operation in _INFIX:
            return f"({first} {_INFIX[operation]} {last})"
        return f"{'fma' if operation == 'multiply_add' else operation}({', '.join(map(bare, operands))})"

    def _extreme(self, function: str, like: Expr, first: str, last: str) -> str:
        if like.variables <= self.kernel.parameters.keys() and not like.buffers:
            # The size of an array has to be a constant expression, which a call is not.
            return f"({first} {'<' if function == 'min' else '>'} {last} ? {first} : {last})"
        return f"{function}(({self.type(like.dtype)}){first}, ({self.type(like.dtype)}){last})"

    def _once(self, node: Expr, text: str) -> str:
        return text if text.isidentifier() or not node.operands else self.temporary(node, bare(text))

    def _floor_division(self, node: Apply, value: str, divisor: str) -> str:
        if (
            isinstance(number := index.plain(node.operands[1]), int)
            and number > 0
            and number.bit_count() == 1
        ):
            is_quotient = node.operation == "floordiv"
            return f"({value} >> {number.bit_length() - 1})" if is_quotient else f"({value} & {number - 1})"
        if index.interval(node.operands[1])[0] < 1:
            divisor = self._extreme("max", node.operands[1], divisor, "1")
        if index.nonnegative(node.operands[0]):
            unsigned, sign = "(UNSIGNED_INDEX)", "/" if node.operation == "floordiv" else "%"
            return f"((INDEX_TYPE)({unsigned}{value} {sign} {unsigned}{divisor}))"
        value = self._once(node.operands[0], value)
        quotient = f"({value} < 0 ? ~(~{value} / {divisor}) : {value} / {divisor})"
        return quotient if node.operation == "floordiv" else f"({value} - {quotient} * {divisor})"

    # Statements

    def braces(self, header: str, block: Block) -> None:
        self.line(f"{header} {{".lstrip())
        with self.indented():
            self.block(block)
        self.line("}")

    def statement(self, statement: Statement) -> None:
        if isinstance(statement, Allocate):
            return  # declared at the top, where local memory has to be
        if isinstance(statement, While):
            self.line("while (true) {")
            with self.indented():
                self.line(f"if (!({self.evaluate([statement.condition])[0]})) break;")
                self.block(statement.body)
            self.line("}")
            return
        values = self.evaluate(statement.expressions)
        match statement:
            case Assign():
                self._assign(statement, values)
            case Atomic():
                self._atomic(statement, *values)
            case LoadFragments() | StartCopy():
                self._macro(statement, (statement.target, statement.source), values)
            case MultiplyFragments():
                self._macro(statement, statement.buffers, values)
            case FinishCopies():
                self._macro(statement, (), values)
            case SwapLanes():
                self.definitions[ptx.definition(statement)] = None
                self.line(f"{ptx.macro_name(statement)}({values[0]}, {statement.mask});")
            case Store():
                guard = "" if statement.guard is TRUE else f"if ({values[2]}) "
                self.line(f"{guard}{self.names(statement.buffer)}[{values[0]}] = {values[1]};")
            case For():
                name = self.names(statement.axis.var)
                if statement.unroll:
                    self.line("#pragma unroll")
                self.braces(f"for (INDEX_TYPE {name} = 0; {name} < ({values[0]}); {name}++)", statement.body)
            case If():
                self.braces(f"if ({values[0]})", statement.then)
                if statement.otherwise:
                    self.braces("else", statement.otherwise)
            case Check():
                self._check(statement, values)
            case Attempt():
                self._attempt(statement)
            case Barrier():
                fences = [
                    "CLK_LOCAL_MEM_FENCE",
                    *["CLK_GLOBAL_MEM_FENCE"] * (statement.spaces != {Space.GROUP}),
                ]
                self.line(f"barrier({' | '.join(fences)});")
            case Move():
                self._move(statement, *values)
            case _:
                raise InternalError(f"{type(statement).__name__} has no meaning in an OpenCL kernel")

    def _assign(self, assign: Assign, values: list[str]) -> None:
        for number, value in enumerate(assign.values):
            if not value.variables.isdisjoint(assign.variables[:number]):
                values[number] = self.temporary(value, values[number])
        for var, text in zip(assign.variables, values, strict=True):
            self.line(f"{self.names(var)} = {text};")

    def _move(self, move: Move, target_offset: str, source_offset: str, count: str) -> None:
        own = move.target if move.target.space is Space.PRIVATE else move.source
        element = self.type(own.dtype, stored=True)

        def place(buffer: Buffer, offset: str) -> tuple[str, str | None]:
            """The address, and the whole vector there if it can be named."""
            address, space = f"{self.names(buffer)} + ({offset})", _space(buffer)
            if move.count == 1:
                return address, f"*({space} {element} *)({address})"
            whole = move.aligned and buffer is not own
            return address, f"*({space} JOIN({element}, {count}) *)({address})" if whole else None

        (source, value), (target, whole) = (
            place(move.source, source_offset),
            place(move.target, target_offset),
        )
        value = value or f"JOIN(vload, {count})(0, {source})"
        self.line(f"{whole} = {value};" if whole else f"JOIN(vstore, {count})({value}, 0, {target});")

    def _atomic(self, atomic: Atomic, offset: str, value: str, guard: str) -> None:
        family, kind = "atomic", self.type(atomic.buffer.dtype, stored=True)
        if atomic.buffer.dtype.size == 8:
            family, self.definitions[_WIDE_ATOMICS] = "atom", None
        call = (
            f"{family}_{atomic.operation[:3]}({self.names(atomic.buffer)} + ({offset}), ({kind})({value}));"
        )
        self.line(call if atomic.guard is TRUE else f"if ({guard}) {call}")

    def _macro(self, statement: ptx.Instruction, buffers: Sequence[Buffer], offsets: list[str]) -> None:
        self.definitions[ptx.definition(statement)] = None
        places = (
            f"{self.names(buffer)} + ({offset})" for buffer, offset in zip(buffers, offsets, strict=True)
        )
        self.line(f"{ptx.macro_name(statement)}({', '.join(places)});")

    def _check(self, check: Check, values: list[str]) -> None:
        number = self.program.failures.index(check.failure) + 1
        details = "".join(f" status[{position}] = {text};" for position, text in enumerate(values[1:], 1))
        details += f" status[{FIRST_FAILED}] = launch;"
        self.line(f"if (!({values[0]})) {{")
        with self.indented():
            self.line(f"if (!atomic_cmpxchg((__global int *)status, 0, {number})) {{{details} }}")
            self.line(f"status[{_LAST_FAILED}] = launch;")
            self.line("return;" if self._escape is None else f"failed = 1; goto {self._escape};")
        self.line("}")

    def _attempt(self, attempt: Attempt) -> None:
        self._escape = label = self.names.fresh("attempted")
        self.braces("", attempt.body)
        self._escape = None
        # The second barrier keeps an item from failing in a later attempt before all have looked.
        stop = self.names.fresh("stop")
        for text in (
            f"{label}: barrier(CLK_LOCAL_MEM_FENCE);",
            f"const int {stop} = failed;",
            "barrier(CLK_LOCAL_MEM_FENCE);",
            f"if ({stop}) return;",
        ):
            self.line(text)

    def function(self, waits: bool) -> None:
        kernel, written = self.kernel, writes_of(self.kernel.body)
        # `restrict` would let the compiler keep in a register what another item changes across a barrier.
        exchanged = written if contains(kernel.body, Barrier, Atomic) else frozenset()
        # A choice between two loads may become one load, which must not pass for a read of constant memory.
        barriers = (item for item in all_statements(kernel.body) if isinstance(item, Barrier))
        if any(barrier.spaces != {Space.GROUP} for barrier in barriers):
            exchanged |= {*kernel.buffers} if written & reads_of(kernel.body) & {*kernel.buffers} else set()
        parameters = [
            f"__global {'const ' * (buffer not in written)}{'volatile ' * isinstance(buffer, VolatileBuffer)}"
            f"{self.type(buffer.dtype, stored=True)} "
            f"*{'restrict ' * (buffer not in exchanged)}{self.names(buffer)}"
            for buffer in kernel.buffers
        ]
        parameters += [
            f"const {self.type(var.dtype, stored=var.dtype is not INDEX)} {self.names(var)}"
            for var in kernel.scalars
        ]
        if reports_failures(self.program):
            parameters += ["__global long *status", "const long first_launch", "const long launch"]
        self.line("")
        self.line("__kernel __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1)))")
        self.line(f"void {kernel.family}({', '.join(parameters)})")
        self.line("{")
        with self.indented():
            self._declarations()
            last = f"status[{_LAST_FAILED}]"
            if reports_failures(self.program) and not waits:
                self.line(f"if (launch > first_launch && {last} >= first_launch && {last} != launch) return;")
            if contains(kernel.body, Attempt):
                self.line(f"if ({self.names(kernel.worker)} == 0) failed = 0;")
                self.line("barrier(CLK_LOCAL_MEM_FENCE);")
            self.block(kernel.body)
        self.line("}")

    def _declarations(self) -> None:
        kernel, statements = self.kernel, list(all_statements(self.kernel.body))
        self.line(f"const INDEX_TYPE {self.names(kernel.task)} = get_group_id(0);")
        self.line(f"const INDEX_TYPE {self.names(kernel.worker)} = get_local_id(0);")
        for buffer in dict.fromkeys(item.buffer for item in statements if isinstance(item, Allocate)):
            space = "__local " if buffer.space is Space.GROUP else ""
            size = self.spell_constant(as_expr(buffer.size))
            array = f"{space}{self.type(buffer.dtype, stored=True)} {self.names(buffer)}[{bare(size)}]"
            self.line(f"{array} __attribute__((aligned(16)));" if space else f"{array};")
        if contains(kernel.body, Attempt):
            self.line("__local int failed;")
        by_type: dict[str, list[str]] = collections.defaultdict(list)
        for var in dict.fromkeys(
            var for item in statements if isinstance(item, Assign) for var in item.variables
        ):
            by_type[self.type(var.dtype)].append(self.names(var))
        for kind, names in by_type.items():
            self.line(f"{kind} {', '.join(names)};")

    def spell_constant(self, node: Expr) -> str:
        return self.spell(node, [self.spell_constant(operand) for operand in node.operands])


def _space(buffer: Buffer) -> str:
    return {Space.PRIVATE: "__private", Space.GROUP: "__local"}.get(buffer.space, "__global")


def _integer_literal(value: int) -> str:
    if value == INT64.limits[0]:
        return f"({value + 1}L - 1)"
    return f"{value}UL" if value > INT64.limits[1] else str(value)
