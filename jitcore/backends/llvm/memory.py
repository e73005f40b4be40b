"""Loads and stores as LLVM instructions: whole vectors where lanes are adjacent, and gathers where not."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from jitcore.backends.llvm.values import ValueWriter, fixed_part, lane_numbers, mangled, type_of
from jitcore.backends.machine import host_processor
from jitcore.ir import index, scalar
from jitcore.ir.buffer import Buffer, Space
from jitcore.ir.dtypes import BOOL, INDEX, UINT8, DType
from jitcore.ir.expr import TRUE, Const, Expr, Index, Lane, Load, as_expr, is_apply
from jitcore.ir.statement import Statement, Store

# Up to this stride, one wide load and a shuffle beat a load for each lane.
_SHUFFLED_STRIDE = 4
# What a load reads when its guard is false. No vector is longer.
ZEROS = "@zeros = internal constant [8192 x i8] zeroinitializer, align 64"


def _stored_type(buffer: Buffer) -> DType:
    return UINT8 if buffer.dtype is BOOL else buffer.dtype


def _leading_lanes(guard: Expr, lanes: int) -> int | None:
    """How many lanes are on, if the guard is known to be just the first so many."""
    if guard is TRUE:
        return lanes
    if (
        is_apply(guard, "less")
        and isinstance(guard.operands[0], Lane)
        and isinstance(guard.operands[1], Const)
    ):
        return int(guard.operands[1].value)
    return None


def _uniform_and_varying(guard: Expr) -> tuple[Expr, Expr]:
    """`guard` as a conjunction of what is the same in every lane, and the rest."""
    if guard.lanes == 1:
        return guard, TRUE
    if not is_apply(guard, "and"):
        return TRUE, guard
    first, second = map(_uniform_and_varying, guard.operands)
    return first[0] & second[0], first[1] & second[1]


def _tail_length(guard: Expr, lanes: int) -> Expr | None:
    """The same, if that is only known at run time, and is not all of them."""
    is_tail = is_apply(guard, "less") and guard.operands[0] is Lane(lanes) and guard.operands[1].lanes == 1
    low, high = index.interval(guard.operands[1]) if is_tail else (-1, lanes)
    return guard.operands[1] if low >= 0 and high < lanes and lanes.bit_count() == 1 else None


def _masks_well(dtype: DType, stores: bool) -> bool:
    """AVX2 has no masks for small types, and its masked stores take 12 cycles on AMD, which `sse4a` tells."""
    features = host_processor()[2]
    has_masks = features.get("avx2") and dtype.size >= 4 and not (stores and features.get("sse4a"))
    return bool(has_masks or features.get("avx512bw"))


class MemoryWriter(ValueWriter):
    def __init__(self) -> None:
        super().__init__({})
        self.stack: list[str] = []
        self.sink = self.on_stack("i64")  # which nothing reads

    def on_stack(self, kind: str, count: int = 1, align: int = 8) -> str:
        self.stack.append(f"  {(name := self.fresh())} = alloca {kind}, i64 {count}, align {align}")
        return name

    def _copy_tail(
        self, memory: str, slot: str, dtype: DType, lanes: int, length: Expr, stores: bool
    ) -> None:
        """Moves `length` elements to or from a vector on the stack, a piece for each of its binary digits.

        The piece of a zero digit is moved from the stack to the same place.
        """
        element, count = type_of(dtype), self.value(length)
        for width in (lanes >> shift for shift in range(1, lanes.bit_length())):
            start, kind = self.emit(f"and i64 {count}, {-2 * width}"), type_of(dtype, width)
            far, near = (
                self.emit(f"getelementptr {element}, ptr {base}, i64 {start}") for base in (memory, slot)
            )
            is_due = self.emit(f"icmp ne i64 {self.emit(f'and i64 {count}, {width}')}, 0")
            far = self.emit(f"select i1 {is_due}, ptr {far}, ptr {near}, !unpredictable !{{}}")
            source, target = (near, far) if stores else (far, near)
            self.do(f"store {kind} {self.emit(f'load {kind}, ptr {source}, align 1')}, ptr {target}, align 1")

    def address(self, buffer: Buffer, offset: Index) -> str:
        element, offsets = type_of(_stored_type(buffer)), type_of(INDEX, as_expr(offset).lanes)
        pointer = self.values[buffer]
        if (fixed := fixed_part(offset)) != 0:
            pointer, offset = self.address(buffer, fixed), offset - fixed
        return self.emit(f"getelementptr {element}, ptr {pointer}, {offsets} {self.value(offset)}")

    def load(self, node: Load) -> str:
        value = self._load(node.buffer, node.indices[0], node.guard, node.lanes)
        return (
            self.emit(f"icmp ne {type_of(UINT8, node.lanes)} {value}, zeroinitializer")
            if node.dtype is BOOL
            else value
        )

    def _load(self, buffer: Buffer, offset: Expr, guard: Expr, lanes: int) -> str:
        dtype = _stored_type(buffer)
        element, kind, align = type_of(dtype), type_of(dtype, lanes), ("i32", str(dtype.size))
        stride, start = (index.linear_in(offset, Lane(lanes)) or (None, 0)) if lanes > 1 else (1, offset)
        count = _leading_lanes(guard, lanes)
        uniform, varying = _uniform_and_varying(guard)
        if uniform is not TRUE and varying is not TRUE and _leading_lanes(varying, lanes) is not None:
            # Under a mask with one half known to be off, LLVM 22 may read that half, past the buffer's end.
            masked_by_lane = functools.partial(self._load, buffer, offset, varying, lanes)
            return self.either(self.value(uniform), kind, masked_by_lane, lambda: "zeroinitializer")

        def block(first: Index, length: int) -> str:
            pointer = self.address(buffer, first)
            if count is None:
                pointer = self.emit(f"select i1 {self.value(guard)}, ptr {pointer}, ptr @zeros")
            loaded = element if lanes == 1 else f"<{length} x {element}>"
            return self.emit(f"load {loaded}, ptr {pointer}, align {dtype.size}")

        def masked(intrinsic: str, pointer: tuple[str, str]) -> str:
            mask = type_of(BOOL, lanes), self.value(guard, lanes)
            return self.call(kind, intrinsic, pointer, align, mask, (kind, "zeroinitializer"))

        def gather() -> str:
            intrinsic = f"llvm.masked.gather.{mangled(dtype, lanes)}.v{lanes}p0"
            if guard is TRUE or host_processor()[2].get("avx512f"):
                return masked(intrinsic, self._addresses(buffer, offset, lanes))
            # LLVM would branch on each lane. Instead an idle one reads the first element, if there is any.
            any_active, mask = self.value(scalar.any_lane(guard)), type_of(BOOL, lanes)
            base = self.emit(f"select i1 {any_active}, ptr {self.values[buffer]}, ptr @zeros")
            offsets = f"{type_of(INDEX, lanes)} {self.value(scalar.select(guard, offset, 0), lanes)}"
            pointers = f"<{lanes} x ptr>", self.emit(f"getelementptr {element}, ptr {base}, {offsets}")
            found = self.call(kind, intrinsic, pointers, align, (mask, "splat (i1 true)"), (kind, "poison"))
            return self.emit(
                f"select {mask} {self.value(guard, lanes)}, {kind} {found}, {kind} zeroinitializer"
            )

        def lane_by_lane(step: Index) -> str:
            result = "zeroinitializer"
            for lane in range(lanes if count is None else count):
                value = self._load(buffer, as_expr(start + lane * step), guard if count is None else TRUE, 1)
                result = self.emit(f"insertelement {kind} {result}, {element} {value}, i32 {lane}")
            return result

        if isinstance(stride, Expr):
            adjacent = functools.partial(self._load, buffer, start + Lane(lanes), guard, lanes)
            apart = gather if count is None else functools.partial(lane_by_lane, stride)
            return self.either(self.value(index.equal(stride, 1)), kind, adjacent, apart)
        if (
            stride == 1
            and count is None
            and (tail := _tail_length(guard, lanes)) is not None
            and not _masks_well(dtype, False)
        ):
            self.do(f"store {kind} zeroinitializer, ptr {(slot := self.on_stack(kind))}, align 8")
            self._copy_tail(self.address(buffer, start), slot, dtype, lanes, tail, stores=False)
            return self.emit(f"load {kind}, ptr {slot}, align 8")
        if stride is None or stride == 0 or (count is None and guard.lanes > 1):
            return (
                masked(f"llvm.masked.load.{mangled(dtype, lanes)}.p0", ("ptr", self.address(buffer, start)))
                if stride == 1
                else gather()
            )
        active = lanes if count is None else count
        if stride == 1 and active == lanes:
            return block(start, lanes)
        if 1 < stride <= _SHUFFLED_STRIDE and guard is TRUE:
            # The other parts of a complex number or a pixel exist too, and all can come from the same load.
            part = index.split(start)[1] % stride
            if all(index.known_multiple(size) % stride == 0 for size in (start - part, buffer.size)):
                records = (
                    self.value(Load(buffer, [start - part + Lane(lanes * stride)]))
                    if buffer.dtype is not BOOL
                    else block(start - part, lanes * stride)
                )
                return self.shuffle(records, element, lanes * stride, range(part, lanes * stride, stride))
        if abs(stride) <= _SHUFFLED_STRIDE:
            lowest, length = min(stride, 0) * (active - 1), abs(stride) * (active - 1) + 1
            chosen = [lane * stride - lowest if lane < active else length for lane in range(lanes)]
            return self.shuffle(block(start + lowest, length), element, length, chosen)
        return lane_by_lane(stride)

    def _addresses(self, buffer: Buffer, offset: Expr, lanes: int) -> tuple[str, str]:
        pointers = self.address(buffer, offset)
        return f"<{lanes} x ptr>", pointers if offset.lanes > 1 else self.splat(pointers, "ptr", lanes)

    def store_interleaved(self, statements: Sequence[Statement]) -> int:
        """Writes as one vector the leading stores that fill the gaps in each other, like the parts of a
        complex number. Returns how many there were, or zero."""
        first = statements[0]
        if (
            not isinstance(first, Store)
            or first.buffer.dtype is BOOL
            or (lanes := first.indices[0].lanes) == 1
        ):
            return 0
        stride, start = index.linear_in(first.indices[0], Lane(lanes)) or (0, 0)
        if not isinstance(stride, int) or not 2 <= stride <= min(_SHUFFLED_STRIDE, len(statements)):
            return 0
        stores = [
            store
            for part, store in enumerate(statements[:stride])
            if isinstance(store, Store) and (store.buffer, store.guard) == (first.buffer, TRUE)
            if store.indices[0] is first.indices[0] + part and first.buffer not in store.value.buffers
        ]
        if len(stores) < stride:
            return 0
        # One shuffle of the joined vectors is the form that LLVM knows the best instructions for.
        element, width = type_of(first.buffer.dtype), lanes
        parts = [self.value(store.value, lanes) for store in stores] + ["poison"] * (stride == 3)
        while len(parts) > 1:
            kind, order = f"<{width} x {element}>", list(range(2 * width))
            if len(parts) == 2:
                order = [part * lanes + lane for lane in range(lanes) for part in range(stride)]
            chosen = f"<{len(order)} x i32> {lane_numbers(order)}"
            pairs = zip(parts[::2], parts[1::2], strict=True)
            parts = [self.emit(f"shufflevector {kind} {a}, {kind} {b}, {chosen}") for a, b in pairs]
            width *= 2
        kind, (woven,) = f"<{stride * lanes} x {element}>", parts
        self.do(
            f"store {kind} {woven}, ptr {self.address(first.buffer, start)}, align {first.buffer.dtype.size}"
        )
        return stride

    def store(self, store: Store) -> None:
        lanes = max(expr.lanes for expr in store.expressions)
        value = self.value(store.value, lanes)
        if store.buffer.dtype is BOOL:
            value = self.emit(f"zext {type_of(BOOL, lanes)} {value} to {type_of(UINT8, lanes)}")
        if store.guard is TRUE or store.guard.lanes > 1:
            self._store(store.buffer, store.indices[0], value, store.guard, lanes)
        elif lanes == 1:
            # A guard that follows the data would be mispredicted, so the store always happens, somewhere.
            places = f"ptr {self.address(store.buffer, store.indices[0])}, ptr {self.sink}"
            dtype, pointer = (
                _stored_type(store.buffer),
                self.emit(f"select i1 {self.value(store.guard)}, {places}"),
            )
            self.do(f"store {type_of(dtype)} {value}, ptr {pointer}, align {dtype.size}")
        else:
            self.either(
                self.value(store.guard),
                "void",
                lambda: self._store(store.buffer, store.indices[0], value, TRUE, lanes),
                str,
            )

    def _store(self, buffer: Buffer, offset: Expr, value: str, guard: Expr, lanes: int) -> str:
        dtype = _stored_type(buffer)
        element, kind, align = type_of(dtype), type_of(dtype, lanes), ("i32", str(dtype.size))
        stride, start = (index.linear_in(offset, Lane(lanes)) or (None, 0)) if lanes > 1 else (1, offset)
        count = _leading_lanes(guard, lanes)

        def masked(intrinsic: str, pointer: tuple[str, str]) -> str:
            return self.call(
                "void",
                intrinsic,
                (kind, value),
                pointer,
                align,
                (type_of(BOOL, lanes), self.value(guard, lanes)),
            )

        def scatter() -> str:
            return masked(
                f"llvm.masked.scatter.{mangled(dtype, lanes)}.v{lanes}p0",
                self._addresses(buffer, offset, lanes),
            )

        if isinstance(stride, Expr):
            adjacent = functools.partial(self._store, buffer, start + Lane(lanes), value, guard, lanes)
            return self.either(self.value(index.equal(stride, 1)), "void", adjacent, scatter)
        if (
            stride == 1
            and count is None
            and (tail := _tail_length(guard, lanes)) is not None
            and not _masks_well(dtype, True)
        ):
            self.do(f"store {kind} {value}, ptr {(slot := self.on_stack(kind))}, align 8")
            self._copy_tail(self.address(buffer, start), slot, dtype, lanes, tail, stores=True)
            return ""
        if stride is None or count is None:
            return (
                masked(f"llvm.masked.store.{mangled(dtype, lanes)}.p0", ("ptr", self.address(buffer, start)))
                if stride == 1
                else scatter()
            )
        if abs(stride) == 1:
            if stride == -1 or count < lanes:
                value, kind = (
                    self.shuffle(value, element, lanes, range(count)[::stride]),
                    f"<{count} x {element}>",
                )
            pointer = self.address(buffer, start + min(stride, 0) * (count - 1))
            # Otherwise LLVM makes a masked store of `x = where(c, y, x)`, at a fifth of the speed on AMD.
            manner = "volatile " if lanes > 1 and buffer.space is not Space.PRIVATE else ""
            self.do(f"store {manner}{kind} {value}, ptr {pointer}, align {dtype.size}")
            return ""
        for lane in range(count):
            part = self.emit(f"extractelement {kind} {value}, i32 {lane}")
            self._store(buffer, as_expr(start + lane * stride), part, TRUE, 1)
        return ""
