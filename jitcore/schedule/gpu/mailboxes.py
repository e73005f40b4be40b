"""Lets the groups of one launch pass values to each other, on targets whose groups start in order."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from jitcore.ir import scalar
from jitcore.ir.combiner import Combiner
from jitcore.ir.device import VolatileBuffer
from jitcore.ir.dtypes import BOOL, INDEX, UINT32, UINT64, DType, same_size
from jitcore.ir.expr import TRUE, Expr, Index, Load, Var
from jitcore.ir.index import Axis
from jitcore.ir.stage import Reduction, Stage
from jitcore.ir.statement import Allocate, Assign, Block, Store, While


def _unsigned(dtype: DType) -> DType:
    return UINT32 if dtype is BOOL else same_size(dtype, "u")


def _as(value: Expr, dtype: DType) -> Expr:
    return scalar.cast(value, dtype) if {value.dtype, dtype} & {BOOL, INDEX} else scalar.bitcast(value, dtype)


class Mailbox:
    """Slots that each take one partial result of `combiner`, once.

    A word holds 32 bits of it beside a mark that it has arrived, so no fence has to order one write after
    another.
    """

    def __init__(self, slots: Index, combiner: Combiner) -> None:
        self.combiner = combiner
        self._halves = [max(item.dtype.size // 4, 1) for item in combiner.identity]
        self._buffer = VolatileBuffer("mailbox", UINT64, (slots * sum(self._halves),), (1,))

    def opened(self, label: str) -> Block:
        """What has to run before the kernel that uses it."""
        word = Axis.over(self._buffer.size)
        clear = Store.at(self._buffer, [word.var], scalar.constant(UINT64, 0))
        return Allocate(self._buffer), Stage((word,), (clear,), label=label)

    def post(self, slot: Index, values: Sequence[Expr], guard: Expr = TRUE) -> Block:
        words = [
            scalar.cast(_as(value, _unsigned(value.dtype)), UINT64) >> 32 * half & 0xFFFFFFFF | 1 << 32
            for value, halves in zip(values, self._halves, strict=True)
            for half in range(halves)
        ]
        return tuple(
            Store.at(self._buffer, [slot * len(words) + n], word, guard) for n, word in enumerate(words)
        )

    def collect(self, count: Index, slot: Callable[[Index], Index], results: tuple[Var, ...]) -> Stage:
        """Waits for `count` slots and merges them, always in the same order."""
        sender, words = (
            Axis.over(count, "sender"),
            tuple(Var("word", UINT64) for _ in range(sum(self._halves))),
        )
        look = Assign(
            words, tuple(Load(self._buffer, [slot(sender.var) * len(words) + n]) for n in range(len(words)))
        )
        wait = While(~scalar.all_of(scalar.not_equal(word, 0) for word in words), (look,))
        parts, values = iter(words), []
        for result, halves in zip(results, self._halves, strict=True):
            bits = next(parts) & 0xFFFFFFFF | next(parts) << 32 if halves == 2 else next(parts)
            values.append(_as(scalar.cast(bits, _unsigned(result.dtype)), result.dtype))
        return Stage((sender,), (look, wait), Reduction(self.combiner, tuple(values), results))
