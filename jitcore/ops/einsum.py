"""Products of many tensors, taken two at a time in a cheap order."""

from __future__ import annotations

import collections
import itertools
import math
import operator
import re
import string
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from jitcore.errors import UnsupportedError, error_like
from jitcore.ir import index, scalar
from jitcore.ir.expr import Index
from jitcore.ops.folds import widened
from jitcore.ops.library import implements
from jitcore.ops.products import Tensor, dot, promoted, tensor_product, with_extent
from jitcore.ops.reductions import store_whole, total
from jitcore.tracing import primitives
from jitcore.tracing.array import Array, Kind
from jitcore.tracing.primitives import as_array

# A label is a letter, or for an axis under an ellipsis its negative position among those axes.
Labels = tuple[Hashable, ...]
# The two tensors to take from the list, and the labels of their product, which joins its end.
Step = tuple[int, int, Labels]

_LETTERS = string.ascii_uppercase + string.ascii_lowercase
# Five tensors can be multiplied in 180 orders, six in 2700.
_MOST_SEARCHED = 5


def _as_subscripts(arguments: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """The subscripts and operands for the form in which each operand is followed by a list of numbers."""

    def letter(number: Any) -> str:
        if number is not Ellipsis and not 0 <= operator.index(number) < len(_LETTERS):
            raise error_like(ValueError, f"subscript is not within the valid range [0, {len(_LETTERS)})")
        return "..." if number is Ellipsis else _LETTERS[number]

    text = ",".join("".join(map(letter, numbers)) for numbers in arguments[1::2])
    if len(arguments) % 2:
        return f"{text}->{''.join(map(letter, arguments[-1]))}", arguments[:-1:2]
    return text, arguments[::2]


def _split(term: str) -> tuple[str, str, str]:
    if not re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", term):
        raise error_like(ValueError, f"invalid subscripts '{term}' in einstein sum")
    return term.partition("...")


def _parse(subscripts: str, ranks: Sequence[int]) -> tuple[list[Labels], Labels]:
    """The labels of each operand and of the result."""
    given, arrow, wanted = subscripts.replace(" ", "").partition("->")
    terms = given.split(",")
    if len(terms) != len(ranks):
        raise error_like(
            ValueError, f"einstein sum has subscripts for {len(terms)} operands, not {len(ranks)}"
        )
    inputs: list[Labels] = []
    for number, (term, rank) in enumerate(zip(terms, ranks, strict=True)):
        before, dots, after = _split(term)
        hidden = rank - len(before + after)
        if hidden < 0 or (hidden and not dots):
            raise error_like(
                ValueError, f"subscripts '{term}' do not fit the {rank} axes of operand {number}"
            )
        inputs.append((*before, *range(-hidden, 0), *after))
    counts = collections.Counter(label for labels in inputs for label in labels)
    broadcast = sorted(label for label in counts if isinstance(label, int))
    if not arrow:
        return inputs, (*broadcast, *(letter for letter in _LETTERS if counts[letter] == 1))
    before, dots, after = _split(wanted)
    if broadcast and not dots:
        raise error_like(ValueError, "output has more dimensions than subscripts given in einstein sum")
    output = (*before, *broadcast, *after)
    if len(set(output)) != len(output) or not counts.keys() >= set(output):
        raise error_like(ValueError, f"output subscripts '{wanted}' are repeated or never appear in an input")
    return inputs, output


def _diagonal(array: Array, labels: Labels) -> Tensor:
    """The tensor in which each of `labels` occurs once."""
    for label, extent in zip(labels, array.extents, strict=True):
        first = array.extents[labels.index(label)]
        message = f"dimensions for collapsing index '{label}' don't match ({{}} != {{}})"
        primitives.check(scalar.equal(first, extent), ValueError, message, first, extent)
    distinct = tuple(dict.fromkeys(labels))
    return Tensor(Tensor(array, labels).arranged(distinct), distinct)


def _broadcast(tensors: Sequence[Tensor]) -> list[Tensor]:
    extents: dict[Hashable, Index] = {}
    for array, labels in tensors:
        for label, extent in zip(labels, array.extents, strict=True):
            (extents[label],) = primitives.broadcast_shapes([extents.get(label, 1)], [extent])
    return [
        Tensor(primitives.broadcast(array, [extents[label] for label in labels]), labels)
        for array, labels in tensors
    ]


def _plan(terms: Sequence[Labels], output: Labels, sizes: Mapping[Hashable, int]) -> tuple[int, list[Step]]:
    """The fewest multiplications and their steps. While there are many terms, the choice is greedy."""
    if len(terms) == 1:
        return 0, []

    def size(labels: Labels) -> int:
        return math.prod(sizes[label] for label in set(labels))

    def others(first: int, second: int) -> list[Labels]:
        return [term for number, term in enumerate(terms) if number not in (first, second)]

    def step(first: int, second: int) -> Step:
        left, right = terms[first], terms[second]
        needed = set(output).union(*others(first, second))
        # Shared labels lead, as the batch of a matrix product does.
        labels = dict.fromkeys([*(label for label in left if label in right), *left, *right])
        return (
            first,
            second,
            output if len(terms) == 2 else tuple(label for label in labels if label in needed),
        )

    def drawbacks(candidate: Step) -> tuple[bool, int, int]:
        left, right = terms[candidate[0]], terms[candidate[1]]
        return set(left).isdisjoint(right), size(candidate[2]), size(left + right)

    def completed(first: int, second: int, kept: Labels) -> tuple[int, list[Step]]:
        cost, rest = _plan([*others(first, second), kept], output, sizes)
        return cost + size(terms[first] + terms[second]), [(first, second, kept), *rest]

    steps = [step(*pair) for pair in itertools.combinations(range(len(terms)), 2)]
    if len(terms) > _MOST_SEARCHED:
        steps = [min(steps, key=drawbacks)]
    return min(itertools.starmap(completed, steps), key=lambda plan: plan[0])


def _summed_to(tensor: Tensor, kept: Labels) -> Tensor:
    summed = [label for label in tensor.labels if label not in kept]
    array = tensor.arranged([*kept, *summed])
    return Tensor(total(array, tuple(range(len(kept), array.ndim)), array.dtype) if summed else array, kept)


def _product(tensors: Sequence[Tensor], output: Labels) -> Array:
    """The product of tensors of one type, summed over the labels that are not in `output`."""
    if len(tensors) == 1:
        return _summed_to(tensors[0], output).array
    counts = collections.Counter([*output, *(label for tensor in tensors for label in tensor.labels)])
    pending = [
        _summed_to(Tensor(widened(array), labels), tuple(label for label in labels if counts[label] > 1))
        for array, labels in tensors
    ]
    sizes = {
        label: index.typical(extent)
        for array, labels in pending
        for label, extent in zip(labels, array.extents, strict=True)
    }
    for first, second, kept in _plan([tensor.labels for tensor in pending], output, sizes)[1]:
        right, left = pending.pop(second), pending.pop(first)
        pending.append(Tensor(tensor_product(left, right, kept), kept))
    return primitives.converted(pending[0].array, tensors[0].array.element_type)


@implements(np.einsum)
def einsum(
    *arguments: Any, out: Any = None, dtype: Any = None, casting: Any = "safe", optimize: Any = False
) -> Array:
    """`optimize` only chooses the order of the products, and a good one is always taken."""
    is_text = isinstance(arguments[0], str)
    subscripts, operands = (arguments[0], arguments[1:]) if is_text else _as_subscripts(arguments)
    inputs, output = _parse(subscripts, [as_array(item).ndim for item in operands])
    if out is None and len(inputs) == 1 and set(inputs[0]) == set(output):
        # Without a sum NumPy returns a view, whatever `dtype` says.
        arrays = [as_array(operands[0])]
    else:
        if dtype is None and out is not None:
            dtype = np.result_type(*(as_array(item).dtype for item in (*operands, out)))
        arrays = promoted(operands, dtype, casting)
    result = _product(_broadcast([*map(_diagonal, arrays, inputs)]), output)
    return store_whole(result if result.ndim else result.copied(Kind.NUMPY_SCALAR), out, casting)


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Any, *, out: Any = None) -> Array:
    factors = [as_array(item) for item in arrays]
    if len(factors) < 2:
        raise error_like(ValueError, "Expecting at least two arrays.")
    if len(factors) == 2:
        return dot(factors[0], factors[1], out)
    if out is not None:
        raise UnsupportedError("`out` for a chain of more than two matrices")
    if len({item.dtype for item in factors}) > 1 and sum(item.dtype.kind in "biu" for item in factors) > 1:
        raise UnsupportedError("a chain of matrices whose order decides in which types the products overflow")
    tensors: list[Tensor] = []
    for number, factor in enumerate(promoted(factors)):
        labels: Labels = (number, number + 1)
        if factor.ndim == 1 and number in (0, len(factors) - 1):
            labels = labels[:1] if number else labels[1:]
        elif factor.ndim != 2:
            message = f"{factor.ndim}-dimensional array given. Array must be two-dimensional"
            raise error_like(np.linalg.LinAlgError, message)
        if tensors:
            depths = tensors[-1].array.extents[-1], factor.extents[0]
            primitives.check(scalar.equal(*depths), ValueError, "shapes not aligned ({} != {})", *depths)
            factor = with_extent(factor, 0, depths[0])
        tensors.append(Tensor(factor, labels))
    return _product(tensors, tensors[0].labels[:-1] + tensors[-1].labels[1:])
