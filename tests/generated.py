"""Random NumPy programs of views, writes, reductions, stencils, masks, branches and loops, as source text.

Values are small whole numbers in every dtype, so that any order of summation gives the same answer and
results can be compared exactly.
"""

import linecache
import math
import random

import numpy as np

EXTENTS = [3, 5, 8, 13, 17, 33, 70]
DTYPES = ["f4", "f4", "f8", "f8", "i8", "i4", "i2", "u1"]
# These keep NumPy quick: the elements that a statement touches over all its runs, and the runs themselves.
MOST_ELEMENTS, MOST_RUNS = 3_000_000, 20_000


class Generator:
    """Writes one function of `a` and `b` (n x m), a square `c`, `v` (m), `w` (rank 3), and an int `k`.

    From a `scale` of about 7, arrays are large enough for threads.
    """

    def __init__(self, seed, scale=1):
        self.random = random.Random(seed)
        n, m = (self.random.choice(EXTENTS) * scale + self.random.randrange(scale) for _ in range(2))
        short = self.random.choice([3, 4, 10])
        self.n, self.m = self.random.choice(
            [(n, m)] * 4 + [(n * m // short + 3, short), (short, n * m // short + 3)]
        )
        self.depth = self.random.choice([2, 3, 4, 9])
        self.arrays = {
            **dict.fromkeys("ab", (self.n, self.m)),
            "c": (min(self.n, 500),) * 2,
            "v": (self.m,),
            "w": (self.n, self.m, self.depth),
        }
        self.dtypes = {name: self.random.choice(DTYPES) for name in self.arrays}
        if self.random.random() < 0.5:
            self.dtypes = dict.fromkeys(self.arrays, self.dtypes["a"])
        self.indices = {}  # each loop index, with the bound that it stays below
        self.count = 0

    def arguments(self, call=0):
        generator = np.random.default_rng(call)
        layouts = random.Random(self.n + self.m)
        arrays = []
        for name, dtype in self.dtypes.items():
            values = generator.integers(0, 7, self.arrays[name], "u1").astype(dtype)
            arrays.append(laid_out(values, layouts.choice("CCCCCFSR")))
        return *arrays, layouts.randrange(4)

    def pick(self, *choices):
        return self.random.choice(choices)

    def fresh(self, stem):
        self.count += 1
        return f"{stem}{self.count}"

    def size(self, shape):
        """The most elements that a statement on `shape` touches, in all the loops around it."""
        return math.prod(self.indices.values()) * math.prod(self.indices.get(n, n) for n in shape)

    def loop(self, wanted, body, shape=(), limits=("{0}",)):
        """`body(index)` in a loop of up to `wanted` iterations, whose statements work on `shape`."""
        bound = max(min(wanted, MOST_RUNS // self.size(()), MOST_ELEMENTS // self.size(shape)), 1)
        self.indices[name := self.fresh("i")] = bound
        lines = body(name)
        del self.indices[name]
        return [f"for {name} in range({self.pick(*limits).format(bound)}):", *indented(lines)]

    def position(self, extent):
        usable = [name for name, bound in self.indices.items() if bound <= extent]
        if usable and self.random.random() < 0.8:
            return self.random.choice(["{0}", "{0}", "{0} - 1", "-1 - {0}"]).format(
                self.random.choice(usable)
            )
        return str(self.random.randrange(-extent, extent))

    def span(self, length, extent):
        """A slice of `length` elements. A length that is a name is a loop index."""
        if isinstance(length, str):
            return self.random.choice([f":{length}", f"{extent} - {length}:"])
        step = self.random.choice([step for step in (1, 1, 1, 2, -1) if abs(step) * (length - 1) < extent])
        start = self.random.randrange(extent - abs(step) * (length - 1))
        if step < 0:
            return f"{start + length - 1}:{start - 1 if start else ''}:-1"
        return f"{start}:{start + step * (length - 1) + 1}:{step}"

    def view(self, shape):
        """A view of an array with `shape`, or None."""
        for _ in range(20):
            name, extents = self.random.choice(list(self.arrays.items()))
            if len(extents) > 1 and self.random.random() < 0.3:
                name, extents = f"{name}.T", extents[::-1]
            if len(extents) < len(shape):
                continue
            kept = dict(zip(sorted(self.random.sample(range(len(extents)), len(shape))), shape, strict=True))
            if all(self.indices.get(length, length) <= extents[axis] for axis, length in kept.items()):
                items = [
                    self.span(kept[axis], extent) if axis in kept else self.position(extent)
                    for axis, extent in enumerate(extents)
                ]
                return f"{name}[{', '.join(items)}]"
        return None

    def length(self, beside=(), fixed=False):
        lengths = [
            self.n,
            self.m,
            self.n - 1,
            self.m - 2,
            self.depth,
            *([] if fixed else [*self.indices] * 2),
        ]
        return self.pick(*[n for n in lengths if self.size((*beside, n)) <= MOST_ELEMENTS] or [2])

    def shape(self, *ranks, fixed=False):
        shape = ()
        for _ in range(rank := self.pick(*ranks)):
            shape += (self.length(shape, fixed),)
        whole = self.arrays["w"][:rank]
        return whole if self.random.random() < 0.4 and self.size(whole) <= MOST_ELEMENTS else shape

    def term(self, shape, depth=1):
        return f"small({self.expression(shape, depth)})"

    def places(self, shape, extent):
        """Valid indices into an axis of `extent`."""
        coarse, fine = (f"{self.term(shape, depth)}.astype('i8')" for depth in (1, 0))
        return f"({coarse} * {self.pick(1, 5, 37)} + {fine}) % {extent}"

    def reduction(self, shape, depth):
        axis, length = self.random.randrange(len(shape) + 1), self.length(shape)
        terms = self.term((*shape[:axis], length, *shape[axis:]), depth)
        if isinstance(length, str):  # which may be zero
            return f"{terms}.sum(axis={axis})"
        # A mean times the length is a whole number, and so is a variance times its square.
        return self.pick(
            *(
                f"{terms}.{method}(axis={axis})"
                for method in ("sum", "sum", "max", "min", "argmax", "argmin")
            ),
            f"({terms} > 3).sum(axis={axis})",
            f"np.rint({terms}.mean(axis={axis}) * {length})",
            f"np.rint({terms}{'.astype(float)' * (length > 20)}.var(axis={axis}) * {length**2})"
            if length < 10_000
            else f"{terms}.max(axis={axis})",
        )

    def along_axis(self, shape, depth):
        terms, axis = self.term(shape, depth), self.random.randrange(len(shape))
        choices = [f"np.{name}({terms}, axis={axis})" for name in ("cumsum", "cumsum", "maximum.accumulate")]
        choices += [f"np.roll({terms}, {self.random.randrange(-3, 4)}, axis={axis})"]
        choices += [f"({terms} - {terms}.sum(axis={axis}, keepdims=True) % 4)"]
        if not any(isinstance(extent, str) for extent in shape):
            choices += [f"np.sort({terms}, axis={axis})", f"np.argsort({terms}, axis={axis}, kind='stable')"]
            choices += [f"({terms} - {terms}.max(axis={axis}, keepdims=True))"]
            choices += [f"np.take({terms}, {self.places([shape[axis]], shape[axis])}, axis={axis})"]
            if len(shape) == 1:
                source = self.shape(1)
                weights = self.pick("None", self.term(source))
                choices += [f"np.bincount({self.places(source, shape[0])}, {weights}, {shape[0]})"] * 2
        return self.pick(*choices)

    def expression(self, shape, depth):
        choice = self.random.random() if depth else 0

        def operand(of=shape):
            return self.expression(of, depth - 1)

        if choice < 0.15:
            if view := self.view(shape):
                return view
            if len(shape) > 1:
                column, rest = self.expression(shape[:1], 0), self.expression(shape[1:], 0)
                return f"({column}{'[:, None]' * (len(shape) - 1)} + {rest})"
            return f"small(np.arange({shape[0]}))"
        if choice < 0.45:
            other = self.random.choice([operand(), operand(), operand(shape[1:]), "k", "2", "total"])
            return f"({operand()} {self.random.choice('++-*')} {other})"
        if choice < 0.53:
            return f"np.{self.random.choice(['maximum', 'minimum'])}({operand()}, {operand()})"
        if choice < 0.6:
            return f"np.where({operand()} > {operand()}, {operand()}, {operand(shape[1:])})"
        if choice < 0.75 and len(shape) < 3:
            return self.reduction(shape, depth - 1)
        if choice < 0.83 and len(shape) < 3:
            length = self.length(shape)
            left, right = (
                self.term(part, depth - 1) for part in [(*shape[:1], length), (length, *shape[1:])]
            )
            return f"({left} @ {right})"
        return self.along_axis(shape, depth - 1) if shape else operand()

    def statements(self, depth):
        arrays, lines = dict(self.arrays), []
        for _ in range(self.random.randint(1, 3)):
            lines += self.statement(depth)
        self.arrays = arrays
        return lines

    def statement(self, depth):
        plain = [self.write] * 4 + [self.define] * 2 + [self.tally, self.mask, self.add_at]
        nested = [self.any_loop] * 3 + [self.branch, self.accumulate, self.scalar_nest] * 2
        nested += [self.stencil, self.carry] * 2
        write = self.pick(*plain, *nested * bool(depth))
        return write(depth - 1) if write in nested else write()

    def write(self):
        shape = self.shape(0, 1, 1, 2, 2, 3)
        target = self.view(shape)
        return [f"{target} = {self.term(shape, 2)}" if target else "pass"]

    def define(self):
        shape, name = self.shape(1, 2, 2, fixed=True), self.fresh("t")
        value = (self.view(shape) if self.random.random() < 0.3 else None) or self.term(shape, 2)
        self.arrays[name] = shape
        return [f"{name} = {value}"]

    def tally(self):
        return [f"total = (total + int({self.term((), 2)})) % 5", digested("total")]

    def mask(self):
        shape = self.shape(1, 2, fixed=True)
        target, chosen = self.view(shape), f"{self.term(shape)} > {self.pick(0, 3, 5, 7)}"
        picked = f"{self.term(shape)}[{chosen}]"
        reads = [digested(f"{picked}.sum()"), digested(f"{picked}[::3].sum()"), digested(f"len({picked})")]
        writes = [f"{target}[{chosen}] = {value}" for value in ("1", self.term(()), picked)]
        return [self.pick(*reads, *writes * bool(target))]

    def add_at(self):
        shape, source = self.shape(1, 1, 2, fixed=True), self.shape(1)
        if not (target := self.view(shape)) or self.size(source + shape[1:]) > MOST_ELEMENTS:
            return ["pass"]
        values = self.pick("1", f"{self.term(source + shape[1:])}.astype({target}.dtype)")
        call = (
            f"np.{self.pick('add', 'add', 'maximum')}.at({target}, {self.places(source, shape[0])}, {values})"
        )
        return [call, f"{target} = small({target})"]

    def any_loop(self, depth):
        limits = "{0}", "{0}", "min(k, {0})", "1, {0}, 2", "{0} - 1, -1, -1"
        wanted = min(self.pick(self.n, self.m, 3, 4), 80)
        return self.loop(wanted, lambda _: self.statements(depth), (), limits)

    def branch(self, depth):
        test = f"if {self.expression((), 1)} > 3:"
        return [test, *indented(self.statements(depth)), "else:", *indented(self.statements(0))]

    def accumulate(self, depth):
        """A sum and a running maximum, in Python's or NumPy's scalars."""
        total, best, place, term = (self.fresh(stem) for stem in ("sum", "best", "place", "term"))

        def step(index):
            value = f"{self.expression((), 0)} {self.pick(*'+-*')} {self.expression((), self.pick(0, 0, 1))}"
            choices = [
                [f"{total} += {term}"],
                [f"if {term} > 2:", f"    {total} += {term}"],
                [f"{best} = max({best}, float({term}))"],
                [
                    f"if {term} {self.pick('>', '>=')} {best}:",
                    f"    {best}, {place} = float({term}), {index}",
                ],
                [f"{self.view(())} = {total} % 7"],
            ]
            chosen = self.random.sample(choices, self.pick(1, 1, 2, 3))
            return [f"{term} = small({value})", *(line for lines in chosen for line in lines)]

        def inner(_):
            return self.loop(self.m, step)

        loop = self.loop(self.pick(self.n, self.m), self.pick(step, inner))
        start = f"{total}, {best}, {place} = {self.pick('0', '0.0', 'np.float32(0)')}, -1.0, 0"
        return [start, *loop, *map(digested, (total, best, place))]

    def grids(self, rank):
        """Arrays of at least three elements along each of `rank` axes, and a shape that all of them cover."""
        found = {name: shape for name, shape in self.arrays.items() if len(shape) == rank and min(shape) > 2}
        found |= {f"{name}.T": shape[::-1] for name, shape in found.items() if self.random.random() < 0.2}
        names = [self.pick(*found) for _ in range(2)] if found else []
        return names, [min(extents) for extents in zip(*map(found.get, names), strict=True)]

    def scalar_nest(self, depth):
        """Loops over elements. Whether iterations depend on each other is left to chance."""
        (target, source), (rows, columns) = self.grids(2)

        def element(i, j):
            def near():
                shifts = [self.pick("", " + 1", " + 1", " + 2") for _ in range(2)]
                return f"{self.pick(target, source, source)}[{i}{shifts[0]}, {j}{shifts[1]}]"

            here, dot = f"{target}[{i} + 1, {j} + 1]", self.fresh("dot")
            if self.random.random() < 0.7:
                place = self.pick(here, here, here, f"{target}[{i}, 0]", f"{target}[0, {j}]")
                return [f"{place} = small({near()} + {near()} {self.pick(*'+-*')} {self.expression((), 0)})"]
            into = self.pick(here, dot)
            products = self.loop(
                min(rows, columns),
                lambda p: [f"{into} += int({source}[{i}, {p}]) * int({source}[{p}, {j}]) % 5"],
            )
            return [f"{dot} = 0", *products, f"{here} = small({here}) + {dot} % 2"]

        def row(i):
            limits = "{0}", "{0}", "{0}", f"min({i}, {{0}})", f"{i}, {{0}}", "{0} - 1, -1, -1"
            return self.loop(columns - 2, lambda j: element(i, j), (), limits)

        return self.loop(min(rows - 2, 150), row)

    def stencil(self, depth):
        names, shape = self.grids(self.pick(1, 2, 2, 2, 3))
        if not names or self.size(shape) > MOST_ELEMENTS:
            return ["pass"]

        def window(name, shifts):
            return f"{name}[{', '.join(f'{s}:{n - 2 + s}' for s, n in zip(shifts, shape, strict=True))}]"

        def sweep(target, source):
            taps = [window(source, [self.pick(0, 1, 1, 2) for _ in shape]) for _ in range(self.pick(2, 3, 5))]
            edge = [f"{target}[0] = {self.pick('1', f'{target}[1]', f'{target}[-2]')}"]
            inner = f"{window(target, [1] * len(shape))} = small({' + '.join(taps)})"
            return [inner, *edge * (self.random.random() < 0.3)]

        lines = sweep(*names) + (sweep(*names[::-1]) if self.random.random() < 0.6 else [])
        return self.loop(self.pick(2, 5, 11, 20), lambda _: lines, shape, ("{0}", "{0}", "min(k + 5, {0})"))

    def carry(self, depth):
        """Arrays that each iteration replaces."""
        shape, dtype = self.shape(1, 2, fixed=True), self.pick(*DTYPES)
        old, new = self.fresh("old"), self.fresh("new")
        start = [f"{name} = {self.term(shape)}.astype('{dtype}')" for name in (old, new)]
        self.arrays |= {old: shape, new: shape}

        def step(_):
            value = f"small({self.pick(old, new)} + {self.expression(shape, 2)}).astype('{dtype}')"
            return self.pick(
                [f"{new} = {value}"],
                [f"{old}, {new} = {new}, {value}"],
                [f"{old}[:] = {value}", f"{old}, {new} = {new}, {old}"],
            )

        loop = self.loop(self.pick(2, 3, 7), step, shape, ("{0}", "min(k, {0})"))
        return [*start, *loop, digested(f"({new} * 2 + {old}).astype('i8').sum()")]

    def source(self):
        lines = ["total, digest = 1, 0"]
        for _ in range(self.random.randint(1, 4)):
            lines += self.statement(2)
        results = [self.term((self.n, self.m)[-rank:], self.pick(1, 2, 3)) for rank in (1, 2)]
        results += [name for name in self.arrays if name not in self.dtypes and self.random.random() < 0.6]
        lines.append(f"return digest, {', '.join(results)}")
        return "\n".join(["def program(a, b, c, v, w, k):", *indented(lines), ""])


def laid_out(array, layout):
    """A copy in C's or Fortran's order, or one that is strided (S) or reversed (R)."""
    if layout in "CF":
        return array.copy(layout)
    if layout == "R":
        return array[::-1].copy()[::-1]
    view = np.full([2 * extent for extent in array.shape], 99, array.dtype)[(slice(0, None, 2),) * array.ndim]
    view[...] = array
    return view


def digested(value):
    return f"digest = (digest * 31 + int({value})) % 1000003"


def indented(lines):
    return ["    " + line for line in lines]


def small(x):
    return x - 8 * np.floor(x * 0.125) if x.dtype.kind == "f" else x & 7


def function_from(source):
    name = f"<generated {hash(source)}>"
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    namespace = {"np": np, "small": small, "__name__": __name__}
    exec(compile(source, name, "exec"), namespace)
    return namespace["program"]
