"""Random NumPy programs of views, writes, reductions, branches and loops, as source text.

Values are small whole numbers in every dtype, so that any order of summation gives the same answer and
results can be compared exactly.
"""

import linecache
import random

import numpy as np

EXTENTS = [1, 2, 3, 5, 8, 13, 17, 33, 70]
DTYPES = ["f4", "f8", "f8", "i8", "i4", "i2", "u1"]


class Generator:
    """Writes one function of `a` and `b` (n x m), `c` (n x n), `v` (m), and an int `k`."""

    def __init__(self, seed, scale=1):
        self.random = random.Random(seed)
        self.n, self.m = (self.random.choice(EXTENTS[2:]) * scale for _ in range(2))
        self.arrays = {"a": (self.n, self.m), "b": (self.n, self.m), "c": (self.n, self.n), "v": (self.m,)}
        self.dtypes = {name: self.random.choice(DTYPES) for name in self.arrays}
        if self.random.random() < 0.5:
            self.dtypes = dict.fromkeys(self.arrays, self.dtypes["a"])
        self.indices = {}  # each loop index, with the bound that it stays below
        self.count = 0

    def arguments(self):
        generator = np.random.default_rng(0)
        layouts = random.Random(self.n + self.m)
        arrays = []
        for name, dtype in self.dtypes.items():
            shape, layout = self.arrays[name], layouts.choice("CCCFSR")
            array = generator.integers(0, 7, [2 * extent for extent in shape]).astype(dtype)
            whole, gapped = (tuple(slice(0, e * step, step) for e in shape) for step in (1, 2))
            views = {"S": array[gapped], "R": array[whole][::-1]}
            arrays.append(views[layout] if layout in views else array[whole].copy(layout))
        return *arrays, layouts.randrange(4)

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
            if len(extents) == 2 and self.random.random() < 0.3:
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

    def length(self):
        return self.random.choice([self.n, self.m, self.n - 1, self.m - 2, 2, *self.indices, *self.indices])

    def expression(self, shape, depth):
        choice = self.random.random() if depth else 0

        def operand(of=shape):
            return self.expression(of, depth - 1)

        if choice < 0.15:
            if view := self.view(shape):
                return view
            return f"np.ones(({''.join(f'{extent}, ' for extent in shape)}), 'i2')"
        if choice < 0.5:
            other = self.random.choice([operand(), operand(), operand(shape[1:]), "k", "2", "total"])
            return f"({operand()} {self.random.choice('++-*')} {other})"
        if choice < 0.6:
            return f"np.{self.random.choice(['maximum', 'minimum'])}({operand()}, {operand()})"
        if choice < 0.68:
            return f"np.where({operand()} > {operand()}, {operand()}, {operand(shape[1:])})"
        if choice < 0.8 and len(shape) < 2:
            axis, length = self.random.randrange(len(shape) + 1), self.length()
            method = self.random.choice(["sum", "sum" if isinstance(length, str) else "max"])
            return f"small({operand((*shape[:axis], length, *shape[axis:]))}).{method}(axis={axis})"
        if choice < 0.88:
            length = self.length()
            return f"(small({operand((*shape[:1], length))}) @ small({operand((length, *shape[1:]))}))"
        if not shape:
            return operand()
        if choice < 0.92:
            return f"np.cumsum(small({operand()}), axis={self.random.randrange(len(shape))})"
        if choice < 0.96:
            return f"np.roll({operand()}, {self.random.randrange(-3, 4)}, axis=-1)"
        return f"({operand()} - {operand()}.sum(axis=-1, keepdims=True) % 4)"

    def statements(self, depth):
        arrays, lines = dict(self.arrays), []
        for _ in range(self.random.randint(1, 3)):
            lines += self.statement(depth)
        self.arrays = arrays
        return lines

    def statement(self, depth):
        choice = self.random.random()
        shape = tuple(self.length() for _ in range(self.random.choice([0, 1, 1, 2, 2])))
        self.count += 1
        if choice < 0.25 and depth:
            name, bound = f"i{self.count}", min(self.random.choice([self.n, self.m, 3, 4]), 80)
            limit = self.random.choice([bound, bound, f"min(k, {bound})", f"1, {bound}, 2"])
            self.indices[name] = bound
            body = self.statements(depth - 1)
            del self.indices[name]
            return [f"for {name} in range({limit}):", *indented(body)]
        if choice < 0.35 and depth:
            test = f"if {self.expression((), 1)} > 3:"
            return [test, *indented(self.statements(depth - 1)), "else:", *indented(self.statements(0))]
        if choice < 0.45:
            return [f"total = (total + int(small({self.expression((), 2)}))) % 5"]
        if choice < 0.6 and shape and not any(isinstance(extent, str) for extent in shape):
            value = self.view(shape) if self.random.random() < 0.3 else None
            line = f"t{self.count} = {value or f'small({self.expression(shape, 2)})'}"
            self.arrays[f"t{self.count}"] = shape
            return [line]
        target = self.view(shape)
        return [f"{target} = small({self.expression(shape, 2)})" if target else "pass"]

    def source(self):
        lines = ["total = 1"]
        for _ in range(self.random.randint(1, 4)):
            lines += self.statement(2)
        results = [self.expression((self.n, self.m)[-rank:], 3) for rank in (1, 2)]
        lines.append(f"return total, {', '.join(f'small({result})' for result in results)}")
        return "\n".join(["def program(a, b, c, v, k):", *indented(lines), ""])


def indented(lines):
    return ["    " + line for line in lines]


def small(x):
    return np.minimum(np.abs(x), 6) if x.dtype.kind == "f" else x & 7


def function_from(source):
    name = f"<generated {hash(source)}>"
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    namespace = {"np": np, "small": small, "__name__": __name__}
    exec(compile(source, name, "exec"), namespace)
    return namespace["program"]
