"""A view is a shape and a map from its positions to those of its storage."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from jitcore.ir import index, scalar
from jitcore.ir.expr import Index, Var
from jitcore.ir.graph import Shape
from jitcore.ir.index import Axis

IndexMap = Callable[..., Sequence[Index]]


def positions_over(shape: Sequence[Index]) -> tuple[Var, ...]:
    return tuple(Axis.over(extent, "ijklmn"[min(axis, 5)]).var for axis, extent in enumerate(shape))


@dataclass(frozen=True)
class View:
    shape: Shape
    positions: tuple[Var, ...]
    indices: tuple[Index, ...]

    @staticmethod
    def of(shape: Sequence[Index], index_map: IndexMap) -> View:
        shape = index.plain_all(shape)
        positions = positions_over(shape)
        return View(shape, positions, index.plain_all(index_map(*positions)))

    def at(self, coordinates: Sequence[Index]) -> tuple[Index, ...]:
        replace = scalar.substitution(dict(zip(self.positions, coordinates, strict=True)))
        return index.plain_all(map(replace, self.indices))

    def covers(self, shape: Shape) -> bool:
        """Whether this is the identity on storage of `shape`."""
        pairs = zip(self.indices, self.positions, shape, strict=False)
        return self.shape == shape and all(
            i is position or (i, extent) == (0, 1) for i, position, extent in pairs
        )

    def is_affine(self) -> bool:
        """Whether strides describe the view, whatever those of the storage are."""
        axes = range(len(self.indices))
        return all(self.layout([int(axis == other) for other in axes]) for axis in axes)

    def layout(self, strides: Sequence[Index]) -> tuple[Index, tuple[Index, ...]] | None:
        """The offset and strides over storage with `strides`, if NumPy could describe the view that way."""
        rest = index.dot(self.indices, strides)
        slopes = []
        for position in self.positions:
            parts = index.linear_in(rest, position)
            if parts is None:
                return None
            slopes.append(parts[0])
            rest = parts[1]
        return rest, tuple(slopes)
