"""The transpose of reading through an index map: sending each element back to where it was read from.

Where the map can be solved for its positions, that is another read and a sum, which fuse. A broadcast
product stays a product under a sum, so the transpose of a contraction is a contraction.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from jitcore.ir import index, scalar
from jitcore.ir.buffer import dense_strides
from jitcore.ir.expr import TRUE, Const, Expr, Index, Var, as_expr, is_apply, variables_of, walk
from jitcore.ir.graph import Shape, Value
from jitcore.ir.index import Axis
from jitcore.tracing.view import View, positions_over
from jitcore.transforms import emission

# A view of at most this share of an array is cheaper to add in place than to spread over all of it.
_SMALL_SHARE = 4


@dataclass(frozen=True)
class Piece:
    """The cotangent of a view, which counts where `valid` holds."""

    cotangent: Value
    view: View
    valid: Expr = TRUE

    def is_valid(self, *at: Index) -> Expr:
        return scalar.substitution(dict(zip(self.view.positions, at, strict=True)))(self.valid)

    def over(self, view: View, cotangent: Value) -> Piece:
        """The same piece with other positions, which `view` maps to the present ones."""
        indices = self.view.at(view.indices)
        return Piece(cotangent, View(view.shape, view.positions, indices), self.is_valid(*view.indices))

    def rearranged(self, view: View) -> Piece:
        return self.over(view, emission.reindexed(self.cotangent, view.shape, lambda *at: view.at(at)))


def is_small(view: View, shape: Shape) -> bool:
    """Whether `view` covers little of an array of `shape`, or moves about in it."""
    moves = not variables_of(view.indices) <= {*view.positions, *variables_of(shape)}
    return moves or emission.typical_size(view.shape) * _SMALL_SHARE <= emission.typical_size(shape)


def collapsed(piece: Piece) -> Piece:
    """`piece`, summed along the axes that the view only repeats."""
    while split := _split(piece.view):
        piece = piece.rearranged(split)
    view = piece.view
    homes = [
        next((k for k, item in enumerate([*view.indices, piece.valid]) if var in variables_of([item])), None)
        for var in view.positions
    ]
    kept = [axis for axis, home in enumerate(homes) if home is not None and view.shape[axis] != 1]
    repeated = [axis for axis in range(len(homes)) if axis not in kept]
    if any(view.shape[axis] != 1 for axis in repeated):
        # Summing straight into the order of the base saves transposing afterwards.
        order = sorted(kept, key=lambda axis: homes[axis] or 0)
        if order != kept:
            return collapsed(piece.rearranged(_choosing(view.shape, order + repeated)))
        return piece.over(_choosing(view.shape, kept), emission.summed(piece.cotangent, repeated))
    return piece.rearranged(_choosing(view.shape, kept))


def _choosing(shape: Shape, axes: list[int]) -> View:
    """The view that has `axes`, in that order, and is at zero along the others."""
    return View.of(
        [shape[axis] for axis in axes],
        lambda *at: [at[axes.index(k)] if k in axes else 0 for k in range(len(shape))],
    )


def _split(view: View) -> View | None:
    """Makes two axes of one whose position is divided, as by `np.repeat` or the groups of a convolution."""
    for node in walk(map(as_expr, view.indices)):
        if is_apply(node, "floordiv", "mod") and node.operands[0] in view.positions:
            axis, divisor = view.positions.index(node.operands[0]), node.operands[1]
            extent = view.shape[axis]
            if (
                isinstance(divisor, Const)
                and isinstance(extent, int)
                and extent
                and extent % divisor.value == 0
            ):
                shape = (*view.shape[:axis], extent // divisor.value, divisor, *view.shape[axis + 1 :])
                at = positions_over(shape)
                indices = (*at[:axis], at[axis] * divisor + at[axis + 1], *at[axis + 2 :])
                return View(index.plain_all(shape), at, indices)
    return None


@dataclass
class Inverse:
    """For the element of a base at `at`, the positions that read it at each value of the `free` axes."""

    at: tuple[Var, ...]
    positions: dict[Var, Index] = field(default_factory=dict)
    free: list[Axis] = field(default_factory=list)
    exists: Expr = TRUE

    def placed(self, at: Sequence[Index]) -> scalar.Rewriter:
        """Substitutes `at` for the element's coordinates and then for the free axes."""
        return scalar.substitution(dict(zip([*self.at, *(axis.var for axis in self.free)], at, strict=True)))

    def leave_free(self, axis: Axis) -> Var:
        self.free.append(free := Axis.over(axis.extent, "k"))
        self.positions[axis.var] = free.var
        return free.var

    def solve(self, terms: dict[Axis, Index], rest: Index, target: Index) -> bool:
        """Makes `rest + sum(slope * position) == target`, taking the positions as the digits of a number."""
        digits = []
        for axis, slope in terms.items():
            if axis.var in self.positions:
                rest = rest + slope * self.positions[axis.var]
            elif (is_falling := index.proves(slope < 0)) or index.proves(slope > 0):
                rest = rest + slope * (axis.extent - 1) if is_falling else rest
                digits.append((axis, -slope if is_falling else slope, is_falling))
            else:
                return False
        digits.sort(key=lambda digit: -index.typical(digit[1]))
        remaining = target - rest
        while digits:
            span = sum(step * (axis.extent - 1) for axis, step, _ in digits[1:])
            if index.proves(span < digits[0][1]):
                axis, step, is_falling = digits.pop(0)
                digit, remaining = remaining // step, remaining % step
                self.exists &= scalar.all_of([digit >= 0, digit < axis.extent])
            else:
                # The digits overlap, as the place and tap of a window do. Try each value of the shortest.
                shortest = min(range(len(digits)), key=lambda k: index.typical(digits[k][0].extent))
                axis, step, is_falling = digits.pop(shortest)
                digit = self.leave_free(axis)
                remaining = remaining - step * digit
            self.positions[axis.var] = axis.extent - 1 - digit if is_falling else digit
        self.exists &= scalar.equal(remaining, 0)
        return True


def _linear(value: Index, axes: Sequence[Axis]) -> tuple[dict[Axis, Index], Index] | None:
    terms = {}
    for axis in axes:
        line = index.linear_in(value, axis.var)
        if line is None or not variables_of([line[0]]).isdisjoint(other.var for other in axes):
            return None
        slope, value = line
        terms.update({} if slope == 0 or axis.extent == 1 else {axis: slope})
    return terms, value


def invert(view: View, shape: Shape) -> Inverse | None:
    """Neighbouring axes of the base are taken together where only that is linear, as in a reshape."""
    axes = [*map(Axis, view.positions, view.shape)]
    for order in (slice(None), slice(None, None, -1)):
        inverse, start = Inverse(positions_over(shape)), 0
        indices, at, extents = view.indices[order], inverse.at[order], shape[order]
        for stop in range(1, len(shape) + 1):
            strides = dense_strides(extents[start:stop])
            if line := _linear(index.dot(indices[start:stop], strides), axes):
                if not inverse.solve(*line, index.dot(at[start:stop], strides)):
                    return None
                start = stop
        if start == len(shape):
            for axis in axes:
                if axis.var not in inverse.positions:
                    inverse.positions[axis.var] = 0 if axis.extent == 1 else inverse.leave_free(axis)
            return inverse
    return None


def spread_over(piece: Piece, shape: Shape) -> Value | None:
    """`piece` as the cotangent of its whole base, if that takes no scatter."""
    if (inverse := invert(piece.view, shape)) is None:
        return None
    positions = [inverse.positions[var] for var in piece.view.positions]
    exists = inverse.exists & piece.is_valid(*positions)
    terms = emission.reindexed(
        piece.cotangent,
        [*shape, *(axis.extent for axis in inverse.free)],
        lambda *at: [*map(inverse.placed(at), positions)],
        lambda *at: inverse.placed(at)(exists),
    )
    return emission.summed(terms, range(len(shape), len(terms.shape)))


def is_one_to_one(piece: Piece, shape: Shape) -> bool:
    inverse = invert(piece.view, shape)
    return inverse is not None and not inverse.free and piece.valid is TRUE


def added_to(total: Value, piece: Piece) -> Value:
    """`total` with `piece` added in place."""
    view = piece.view
    if is_one_to_one(piece, total.shape):
        before = emission.reindexed(total, view.shape, lambda *at: view.at(at))
        return emission.updated(total, emission.added([before, piece.cotangent]), lambda *at: view.at(at))
    indices = [
        emission.tabulated(view.shape, lambda *at, axis=axis: view.at(at)[axis])
        for axis in range(len(total.shape))
    ]
    mask = emission.tabulated(view.shape, piece.is_valid)
    return emission.scattered(total, piece.cotangent, mask, indices, adds=True)


def without(cotangent: Value, view: View) -> Value | None:
    """`cotangent` with zeros in `view`, or None if that is all of it."""
    inverse = None if is_small(view, cotangent.shape) else invert(view, cotangent.shape)
    if inverse is None or inverse.free:
        return emission.updated(
            cotangent, emission.filled(cotangent.dtype, view.shape), lambda *at: view.at(at)
        )
    if inverse.exists is TRUE:
        return None
    inside = emission.tabulated(cotangent.shape, lambda *at: inverse.placed(at)(inverse.exists))
    return emission.mapped(lambda flag, element: scalar.select(flag, 0, element), inside, cotangent)
