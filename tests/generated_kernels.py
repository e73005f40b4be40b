"""Random programs in the shapes that the optimizing passes look for, and in shapes that only nearly are.

They are written over the sizes `n`, `m` and `d`, so that one compiled for symbolic sizes runs on others too.
Whatever is summed is a small whole number, and stencils round as NumPy does, so results compare exactly.
"""

import random

import numpy as np

from .generated import DTYPES, indented, laid_out

EXTENTS = [9, 16, 23, 37, 64, 70, 101, 130, 191]


class KernelGenerator:
    def __init__(self, seed):
        self.random, self.seed = random.Random(seed), seed
        self.sizes = {"n": self.pick(*EXTENTS), "m": self.pick(*EXTENTS), "d": self.pick(2, 3, 3, 4, 7, 12)}
        self.dtype, self.arrays, self.dtypes, self.results = self.pick(*DTYPES), {}, {}, []
        self.count = 0
        families = [self.time_loop] * 4 + [self.pipeline, self.passes, self.recurrence, self.product] * 2
        families += [self.table, self.triangle, self.escape, self.selection, self.pairs]
        families += [self.tally, self.statistics, self.ordering, self.network]
        self.lines = self.pick(*families)()

    def source(self):
        sizes = ["n, m, d = len(ns), len(ms), len(ds)"]
        if self.seed % 7 == 0:  # the sizes come from data
            sizes += ["n, m = n + int(ns[0]), m + int(ms[0])"]
            sizes += [f"{name} = {name}[:{', :'.join(shape)}]" for name, shape in self.arrays.items()]
        lines = [*sizes, *self.lines, f"return [{', '.join(self.results)}]"]
        header = f"def program({', '.join([*self.arrays, 'ns', 'ms', 'ds', 'k'])}):"
        return "\n".join([header, *indented(lines), ""])

    def arguments(self, call=0):
        """After the first call, the sizes are others."""
        chance, layouts = random.Random(self.seed + call), random.Random(self.seed)
        extents = [(size, chance.choice([2, 3, 5, size + 1, *EXTENTS])) for size in self.sizes.values()]
        sizes = dict(zip(self.sizes, (pair[call > 0] for pair in extents), strict=True))
        sizes["d"] = min(sizes["d"], 13)
        numbers, usual, arrays = np.random.default_rng(call), layouts.choice("CCCF"), []
        for name, shape in self.arrays.items():
            values = numbers.integers(0, 7, [eval(extent, sizes) for extent in shape], "u1")
            layout = layouts.choice("FSR" + usual * 20)
            arrays.append(laid_out(values.astype(self.dtypes[name]), layout))
        one, other = (layouts.randrange(len(arrays)) for _ in range(2))
        twist, kinds = layouts.random(), [*zip(self.arrays.values(), self.dtypes.values(), strict=True)]
        if twist < 0.25 and kinds[one] == kinds[other]:
            arrays[one] = layouts.choice([arrays[other], arrays[other][::-1]])
        elif twist > 0.8 and arrays[one].size:
            # One of these may be out of range as an index, and the other decides every comparison.
            stranger = np.nan if arrays[one].dtype.kind == "f" and twist > 0.87 else 55
            arrays[one].flat[numbers.integers(arrays[one].size, size=2)] = stranger
        return *arrays, *(np.zeros(sizes[name], "i8") for name in "nmd"), chance.choice([0, 1, 3, 4, 7, 12])

    def pick(self, *choices):
        return self.random.choice(choices)

    def some(self, choices, *counts):
        """The lines of a few choices, each of which is a line or a list of them."""
        chosen = self.random.sample(choices, min(self.pick(*counts), len(choices)))
        return [line for item in chosen for line in ([item] if isinstance(item, str) else item)]

    def fresh(self, stem):
        self.count += 1
        return f"{stem}{self.count}"

    def given(self, *shape, dtype=None):
        name = self.fresh("a")
        self.arrays[name], self.dtypes[name] = shape, dtype or self.dtype
        return name

    def result(self, value):
        self.results.append(name := self.fresh("r"))
        return f"{name} = {value}"

    def wide(self):
        """Makes the arrays of a type in which sums of products are exact."""
        self.dtype = self.pick("f4", "f4", "f8", "f8", "i4", "i8")

    # Stencils

    def blend(self, terms):
        weights = ["0.3", "0.45", "0.125"] if self.dtype[0] == "f" else ["1", "3", "5"]
        first, *others = (f"{self.pick(*weights)} * {term}" for term in terms)
        return first + "".join(f" {self.pick(*'++-')} {term}" for term in others)

    def margins(self, rank):
        return [self.pick(*[(1, 1)] * 4, (0, 0), (1, 0), (0, 1), (2, 2), (0, 3), (2, 1)) for _ in range(rank)]

    def window(self, name, margins, shifted=True):
        items = []
        for before, after in margins:
            shift = self.pick(0, -before, after, self.random.randint(-before, after)) * shifted
            items.append(f"{before + shift}:{shift - after or ''}")
        return f"{name}[{', '.join(items)}]"

    def taps(self, names, margins):
        return self.blend(self.window(self.pick(*names), margins) for _ in range(self.pick(1, 2, 3, 5)))

    def neighbours(self, names, rank):
        """A blend of whole arrays, moved round or padded."""
        axis, margins = self.random.randrange(rank), self.margins(rank)
        if self.random.random() < 0.5:
            mode = self.pick("constant", "edge", "wrap", "reflect")
            return self.taps([f"np.pad({name}, {margins}, '{mode}')" for name in names], margins)
        rolled = (f"np.roll({self.pick(*names)}, {step}, {axis})" for step in (1, self.pick(-1, -2)))
        return self.blend([*rolled, self.pick(*names)])

    def sweep(self, fields, fixed, rank):
        target, other, margins = self.pick(*fields), self.pick(*fields), self.margins(rank)
        inner, value = self.window(target, margins, False), self.taps([*fields, *fields, fixed], margins)
        # A plain sum of floats may be reordered, and would then round differently.
        damping = f" - 0.125 * {inner}" * (self.dtype[0] == "f")
        return self.pick(
            *[[f"{inner} {self.pick('=', '=', '+=', '-=')} {value}{damping}"]] * 4,
            *[[f"{inner} = {self.taps([other], margins)}"]] * 3,
            [f"old = {target}.copy()", f"{inner} = {self.taps(['old', other], margins)}"],
            [f"{target}{self.pick('', '[:]')} = {self.neighbours(fields, rank)}"],
            [f"{inner} = {self.taps([other], margins)}", f"{target}, {other} = {other}, {target}"],
            [f"{inner} = {self.taps([other], margins)}", f"{other}[:] = {target}"],
            [f"{inner} = np.where({self.window(fixed, margins)} > 2, {value}, {inner})"],
            [f"{target}[1:-1:2] = {self.blend([f'{other}[:-2:2]', f'{target}[2::2]'])}"],
        )

    def time_loop(self):
        shape = self.pick(("n * m",), ("n", "m"), ("n", "m"), ("n", "m"), ("n", "m", "d"), ("d", "n", "m"))
        fields, fixed = [self.given(*shape) for _ in range(self.pick(1, 2, 2, 3))], self.given(*shape)
        log, start = self.given("40"), ["clock = 1"]
        rows = self.given("40", *shape[1:])
        steps = [self.sweep(fields, fixed, len(shape)) for _ in range(self.pick(1, 1, 2, 2, 3))]
        for _ in range(self.pick(0, 0, 1, 2, 3)):
            one, other, axis = (
                self.pick(*fields),
                self.pick(*fields),
                ":, " * self.random.randrange(len(shape)),
            )
            point = ", ".join(self.pick("1", "-2", f"{extent} // 2") for extent in shape)
            edge, source = self.pick((0, 1), (-1, -2), (0, -2), (-1, 1), (0, 0))
            extra = self.pick(
                *[f"{one}[{axis}{edge}] = {other}[{axis}{source}]"] * 4,
                f"{one}[{axis}{edge}] = {self.pick('1', 't', 'clock', f'{log}[t]')}",
                f"{one}[{point}] += {self.pick('1', 't', 'clock', f'{log}[t]')}",
                f"{log}[t] = {one}[{point}]",
                f"{rows}[t] = {one}[{shape[0]} // 3]",
                f"{log}[t] = {one}.max()",
                f"{one} {self.pick('*= 3', '-= clock', f'-= {other}')}",
                "clock = (clock * 3 + t) % 7",
            )
            steps.insert(self.random.randint(0, len(steps)), [extra])
        start += [f"{name} = {name}.copy()" for name in fields if self.random.random() < 0.3]
        limits = self.pick("2", "5", "8", "11", "35", "k", "k + 2", "1, 20, 3", "k, 0, -1")
        self.results += [*fields, "clock"]
        return [*start, f"for t in range({limits}):", *indented(line for step in steps for line in step)]

    def pipeline(self):
        shape = self.pick(("n", "m"), ("n", "m"), ("n", "m", "d"), ("2 * n", "m"))
        names, lines = [self.given(*shape) for _ in range(self.pick(1, 2))], []
        for _ in range(self.pick(1, 2, 3, 4)):
            margins, made = self.margins(2), [self.fresh("s") for _ in range(self.pick(1, 1, 2, 3))]
            if self.random.random() < 0.3:
                lines.append(f"{made[0]} = {self.neighbours(names, len(shape))}")
                names = [*names, made[0]]
                continue
            for name in made:
                first, second = self.taps(names, margins), self.taps(names, margins)
                root = f"np.sqrt(abs({first}))" if self.dtype[0] == "f" else f"({first}) // 3"
                lines.append(f"{name} = {self.pick(first, root, f'np.maximum({first}, {second})')}")
            last = made[-1]
            lines += self.some(
                [
                    f"{last}[0] = 1",
                    f"{last} = np.concatenate([{last}[:, 3:], {last}[:, :3] * 2], axis=1)",
                    f"{last} = {last} - {last}.max(axis=1, keepdims=True)",
                    [f"{name} = {name}[::2, ::2]" for name in made],
                ],
                *(0, 0, 0, 0, 0, 1),
            )
            self.results += [made[0]] * (self.random.random() < 0.15)
            names = made
        return [*lines, self.result(self.taps(names, self.margins(2)))]

    # Reductions and products

    def passes(self):
        """Several trips through one matrix."""
        self.wide()
        n, m = self.pick(("n", "m"), ("8 * n", "m"), ("n * m", "d"), ("4 * n", "m"))
        a, b, x, y = self.given(n, m), self.given(n, m), self.given(m), self.given(n)
        log, axis = self.given("9", dtype="f8"), self.pick(0, 0, 1, None)
        count = f"{a}.size" if axis is None else f"{a}.shape[{axis}]"
        choices = [
            *[f"{y}{self.pick('', '[:]')} = small({a} @ {x}{self.pick('', f' + {y}', f' + {b} @ {x}')})"] * 3,
            *[f"{x}{self.pick('', '[:]')} = small({self.pick(f'{y} @ {a}', f'{a}.T @ {y}')})"] * 3,
            f"{x} = small({a}.T @ small({a} @ {x}) + {x})",
            f"{x} = small({a}.max(axis=0) + {a}.argmin(axis=0)).astype({a}.dtype)",
            f"{y} = small(({a} * {b}).sum(axis=1, dtype={a}.dtype))",
            f"{a}{self.pick('', '[:]')} = small({a} + np.outer({y}, {x}))",
            f"{b}[:] = small({a} - {a}.max(axis={axis}, keepdims=True))",
            f"{b}[1:] = {a}[:-1]",
            f"{log}[0] = {a}.sum(dtype='f8') + {a}.argmax()",
            f"{log}[1] = np.rint({a}.astype('f8').var({axis}) * {count} ** 2).max()",
            f"{log}[2] = (({a} - {x}) ** 2).sum(axis=0, dtype='f8').min()",
            f"{log}[3] = {x} @ {x} + {y}.max()",
            f"{log}[4] = (({a} - {log}[5]) ** 2).sum().round() + {a}.sum(dtype='f8')",
        ]
        lines = self.some(choices, 2, 2, 3, 4, 5)
        self.results += [a, x, y]
        return self.pick(lines, lines, [f"for t in range({self.pick('3', 'k')}):", *indented(lines)])

    def product(self):
        self.wide()
        n, m, inner = self.pick(("n", "m", "d"), ("n", "m", "m"), ("d", "m", "3 * n"), ("n", "d", "m"))

        def matrix(*shape):
            turned = (*shape[:-2], shape[-1], shape[-2])
            return self.pick(
                lambda: self.given(*shape),
                lambda: self.given(*shape),
                lambda: f"{self.given(*turned)}.swapaxes(-1, -2)",
                lambda: f"({self.given(*shape)} - 2)",
                lambda: f"{self.given(*shape, dtype=self.pick('i1', 'u1'))}.astype('{self.dtype}')",
                lambda: f"{self.given(*shape[:-1], f'{shape[-1]} + 2')}[..., 1:-1]",
            )()

        def gram():
            name = self.given(n, inner)
            return self.pick(f"{name} @ {name}.T", f"{name}.T @ {name}", f"({name} - 1).T @ {name}")

        value = self.pick(
            *[lambda: f"{matrix(n, inner)} @ {matrix(inner, m)}"] * 2,
            lambda: f"{matrix(n, inner)} @ {matrix(inner, m)} + {self.given(m)}",
            lambda: f"{matrix('3', n, inner)} @ {matrix(*self.pick([], ['3']), inner, m)}",
            lambda: f"{matrix('n', 'd', 'd')} @ {matrix('n', 'd', self.pick('d', '1', '5'))}",
            lambda: f"small({matrix(n, inner)} @ {matrix(inner, m)}) @ {matrix(m, self.pick('d', 'n'))}",
            lambda: f"np.einsum('ipq,qjp->ij', {matrix('n', 'd', '5')}, {matrix('5', 'm', 'd')})",
            lambda: f"np.convolve({self.given('n * m')}, {self.given('d')}, '{self.pick('valid', 'same')}')",
            gram,
        )()
        uses = [
            "p",
            "p",
            "p.T.copy()",
            "np.maximum(p, 40)",
            "p.max(axis=-1)",
            "p.argmin(axis=0)",
            "p[1:, ...]",
        ]
        uses += ["p - p.max(axis=-1, keepdims=True)", "(p > 30).sum(axis=-1)", "p * p[::-1]"]
        return [f"p = {value}", *map(self.result, self.some(uses, 1, 1, 2))]

    def network(self):
        """Layers that feed each other."""
        self.wide()
        depth, lines = self.pick("d", "8", "16", "27"), []
        x = self.given("n // 4 + 3", "m // 4 + 3", depth)
        for _ in range(self.pick(1, 2, 3)):
            size, step, wider = self.pick("2", "3", "3", "5"), self.pick(1, 1, 2), self.pick("d", "16", "35")
            padded = f"np.pad({x}, {[(int(size) // 2, self.pick(1, 2) + (size == '5'))] * 2 + [(0, 0)]})"
            windows = f"np.lib.stride_tricks.sliding_window_view({padded}, ({size}, {size}), (0, 1))"
            windows += f"[::{step}, ::{step}]"
            match self.pick("dense", "dense", "depthwise", "depthwise", "convolution", "pool", "attention"):
                case "dense":
                    value, depth = f"{x} @ {self.given(depth, wider)}", wider
                case "depthwise":
                    value = f"np.einsum('yxcij,ijc->yxc', {windows}, {self.given(size, size, depth)})"
                case "convolution":
                    weights, depth = self.given(size, size, depth, wider), wider
                    value = f"np.einsum('yxcij,ijcf->yxf', {windows}, {weights})"
                case "pool":
                    value = f"{windows}.max(axis=(3, 4))"
                case _:
                    lines.append(f"s = {x} @ {self.given('m', depth)}.T")
                    value = f"small(s - s.max(axis=-1, keepdims=True)) @ {self.given('m', depth)}"
            value += self.pick("", f" + {self.given(depth)}")
            x = self.fresh("x")
            lines.append(f"{x} = " + self.pick("small({})", "np.clip({} - 40, 0, 7)").format(value))
            self.results += [x] * (self.random.random() < 0.15)
        return [*lines, self.result(self.pick(x, x, f"{x}.sum(axis=(0, 1))", f"{x}.argmax(axis=-1)"))]

    def statistics(self):
        """A variance times the square of the count is a whole number."""
        self.dtype = "f8"
        x = self.given(*self.pick(("8 * n", "m"), ("n * m", "d"), ("n * m",), ("4 * n", "m // 4 + 1", "d")))
        axis = self.pick(0, 0, 0, None, -1)
        count = f"({x}.size if {axis} is None else {x}.shape[{axis or 0}])"
        uses = [
            f"np.rint({x}.var({axis}) * {count}**2)",
            f"np.rint(({x} + 1000).std({axis}) ** 2 * {count}**2)",
        ]
        uses += [
            f"np.rint((({x} - {x}.mean({axis}, keepdims=True)) * {count}).max({axis}))",
            f"{x}.min({axis})",
        ]
        uses += [f"np.rint((({x} - 2) ** 2).sum({axis}) + {x}.sum({axis}))", f"{x}.argmax({axis})"]
        return [*map(self.result, self.some(uses, 1, 1, 2, 3))]

    def tally(self):
        """Scans and scattered sums, as NumPy spells them."""
        self.wide()
        x, y, keys = (
            self.given("n * m"),
            self.given("n * m"),
            self.given("n * m", dtype=self.pick("i8", "u1")),
        )
        bins, grid = self.given(self.pick("7", "60")), self.given("7", "9")
        uses = [f"np.cumsum({self.pick(x, f'{x} * {y}', f'{x} > 3', f'{x}[::-1]', f'{x}[1::3]')})"] * 3
        uses += [f"np.{self.pick('maximum', 'minimum')}.accumulate({x} - np.arange(n * m) % 99)"]
        uses += [f"np.cumsum({x})[::2] - {y}[::2]", f"np.bitwise_xor.accumulate({keys})"]
        uses += [f"np.bincount({keys}, {self.pick('None', x)})", f"np.histogram({x}, 8, (0, 8))[0]"]
        uses += [f"np.repeat({x}, {keys})", f"np.add.reduceat({x}, np.cumsum({keys}[:m], dtype='i8'))"]
        writes = [f"np.{self.pick('add', 'add', 'maximum')}.at({bins}, {keys}, {self.pick(x, 1)})"] * 2
        writes += [f"np.add.at({grid}, ({keys}, {keys}[::-1]), {y})", f"{x}[:] = small(np.cumsum({x}))"]
        writes += [
            ["for i in range(n * m):", f"    {bins}[{keys}[i]] += {x}[i]", f"    {grid}[{keys}[i], 2] += 1"]
        ]
        return [*map(self.result, self.some(uses, 0, 1, 1, 2)), *self.some(writes, 0, 1, 1)]

    def ordering(self):
        shape = self.pick(("n * m",), ("n * m * d",), ("n", "m"), ("n * m", "d"))
        x, y, axis = self.given(*shape), self.given(*shape), self.pick(0, -1, -1)
        spread = self.pick(x, f"{x} * 7 + {y}", f"{x} - np.arange({shape[-1]}).astype({x}.dtype) * 3")
        uses = [f"np.sort(v, {axis})", f"np.argsort(v, {axis}, kind='stable')", f"np.median(v, {axis})"] * 2
        uses += [f"np.take(np.partition(v, 1, {axis}), 1, {axis})", "np.unique(v, return_counts=True)"]
        uses += [
            f"np.searchsorted(np.sort(v, None), {y})",
            f"np.isin(v, {y}[:2])",
            f"np.sort(v, {axis})[-2:]",
        ]
        return [f"v = {spread}", *map(self.result, self.some(uses, 1, 1, 2))]

    def pairs(self):
        self.wide()
        x, y, mass = self.given("n", "d"), self.given("m", "d"), self.given("m")
        gap = self.pick(f"{x}[:, None] - {y}", f"{x}[:, None] - {y}", f"{x}[:, None] - 2 * {y}[::-1]")
        distance = self.pick("(gap**2).sum(axis=-1)", "abs(gap).max(axis=2)", "(gap > 1).sum(axis=2)")
        uses = [
            "far",
            "far.argmin(axis=1)",
            "far.min(axis=0)",
            "(far < 9).sum()",
            f"(far * {mass}).sum(axis=1)",
        ]
        uses += [f"(gap * small(far * {mass})[..., None]).sum(axis={axis})" for axis in (0, 1, 1)]
        uses += [f"{y}[far.argmin(axis=1)]", "np.bincount(far.argmax(axis=1), minlength=m)"]
        uses += ["np.where(far > 5, far, 0).max(axis=1)", "np.triu(far, 1).sum(axis=0)"]
        return [f"gap = {gap}", f"far = {distance}", *map(self.result, self.some(uses, 1, 1, 2))]

    def selection(self):
        shape = self.pick(("n * m",), ("n * m",), ("n", "m"))
        x, y, z = (self.given(*shape) for _ in range(3))
        test = self.pick(f"{x} > {self.pick(0, 3, 5, 7)}", f"({x} > 1) & ({y} != 3)", f"{x} == {y}")
        uses = [f"{y}[chosen].sum()", f"({x}[chosen] * {y}[chosen]).max(initial=0)", f"{y}[chosen] * 2"]
        uses += [f"np.cumsum({y}[chosen])", f"{x}[chosen][::-1] + {z}[chosen]", "np.nonzero(chosen)"]
        uses += [
            f"{y}[chosen][{z}[chosen] > 2]",
            f"{x}[chosen][1:].sum()",
            f"{y}[chosen] // ({x}[chosen] + 1)",
        ]
        uses += [f"np.bincount({y}[chosen].astype('i8'))", f"np.sort({y}[chosen])", f"np.unique({z}[chosen])"]
        uses += [f"np.append({y}[chosen], 1).argmax()", f"np.argsort({x}.ravel(), kind='stable')"]
        writes = [f"{x}[chosen] = {y}[chosen] + 1", f"{y}[chosen] += 1", f"{z}[~chosen] = 0", f"{x} += 1"]
        writes += [f"chosen &= {z} > 1", f"{y}[chosen] = {y}[chosen][::-1]"]
        lines = [*map(self.result, self.some(uses, 1, 2, 3)), *self.some(writes, 0, 1, 2)]
        return [f"chosen = {test}", *self.random.sample(lines, len(lines))]

    # Loops over elements

    def recurrence(self):
        """Sums, running values, tallies and counters, in one loop or two."""
        shape = self.pick(("n * m",), ("n * m",), ("n", "m"), ("n", "m"), ("n * m", "d"))
        x, y, out = self.given(*shape), self.given(*shape), self.given(*shape, dtype=self.pick("f8", "i8"))
        bins, row = self.given("50", dtype=self.pick("f8", "i4")), self.given("n * m + n + m", dtype="f8")
        at, key = "ij"[: len(shape)], f"int({x}[{', '.join('ij'[: len(shape)])}])"
        here, outer = ", ".join(at), self.pick(*at)
        term = self.pick(f"{x}[{here}]", f"{x}[{here}] * {y}[{here}]", f"{x}[{here}] + {y}[{here}]")
        choices = [
            *["total += term", f"{out}[{here}] = total", f"{bins}[{key}] += {self.pick(1, 'int(term)')}"] * 2,
            ["total += term", f"{out}[{here}] = total"],
            ["best = max(best, float(term))", f"{out}[{here}] = best"],
            ["if term > 3:", f"    {self.pick('total += term', 'total -= 1', 'count += 1')}"],
            [f"if term {self.pick('>', '>=')} best:", f"    best, place = float(term), {at[-1]}"],
            [
                f"if term == {self.pick(0, 6)}:",
                f"    {self.pick('count = 1', f'place = {outer}', 'best = float(term)')}",
            ],
            ["if term > 4:", f"    {row}[count % 7] = term", "    count += 1"],
            [f"if term > 30 and {at[-1]} > 5:", f"    {self.pick('break', 'continue')}"],
            f"{bins}[{key} * 7 + int({y}[{here}])] = max({bins}[{key} * 7 + int({y}[{here}])], {outer})",
            f"{bins}[{key}] = {outer}",
            f"{row}[{outer}] += term",
            f"{row}[{outer} + {key}] += 1",
            f"{out}[{here}] = {out}[{here} - 1] % 9 + term",
            f"{out}[{here}] = {bins}[{key}]",
            "count = "
            + self.pick("count ^ int(term)", "min(count, -int(term))", "(count * 3 + int(term)) % 11"),
        ]
        lines = [f"term = {term}", *self.some(choices, 1, 1, 2, 2, 3, 4)]
        start = f"total, best, place, count = {self.pick('0.0', 'np.float64(0)')}, -1.0, 0, 0"
        if self.dtype[0] != "f" or self.random.random() < 0.3:
            lines[0] = f"term = {self.pick('int', 'float')}({term})"
        for number, (name, extent) in enumerate([*zip(at, shape, strict=True)][:: self.pick(-1, -1, 1)]):
            limits = self.pick(*[extent] * 4, f"1, {extent}", f"{extent} - 1, -1, -1", f"0, {extent}, 2")
            lines = [f"for {name} in range({limits}):", *indented(lines)]
            if number < len(shape) - 1 and self.random.random() < 0.6:
                lines = [
                    start,
                    *lines,
                    f"{row}[{self.pick('0', at.replace(name, ''))}] = total + best + count",
                ]
        return [start, *lines, self.result("float(total), best, place, count")]

    def table(self):
        """Dynamic programming, and sweeps along one axis of a grid."""
        self.wide()
        t, x, y, cost = self.given("n", "m"), self.given("n"), self.given("m"), self.given("n", "m")
        near = [f"{t}[i - 1, j]", f"{t}[i, j - 1]", f"{t}[i - 1, j - 1]", f"{t}[i - 1, (j + 1) % m]"]
        terms = [
            f"{self.pick(*near)} + {self.pick(1, f'({x}[i] != {y}[j])', f'{cost}[i, j]')}" for _ in "abc"
        ]
        element = f"{t}[i, j] = {self.pick('min', 'max')}({', '.join(terms[: self.pick(2, 3)])})"
        first, second = self.random.sample(["for i in range(1, n):", "for j in range(1, m):"], 2)
        sweeps = [
            [first, *indented([second, *indented([element])])],
            ["for i in range(1, n):", f"    {t}[i] = small({t}[i - 1] * {cost}[i] + {y})"],
            ["for j in range(m - 2, -1, -1):", f"    {t}[:, j] = small({t}[:, j + 1] + {cost}[:, j] * {x})"],
            ["for i in range(1, n):", f"    {t}[i, 1:] = np.minimum({t}[i - 1, 1:], {t}[i - 1, :-1] + 1)"],
            ["for i in range(n):", f"    {y}[:] = small({y} + {t}[i] * {x}[i])"],
            ["for i in range(n):", f"    {y} += {t}[i]", f"    {cost}[i] = small({y})"],
            ["for j in range(min(n, m)):", f"    {t}[:] = np.minimum({t}, {t}[:, j, None] + {t}[j])"],
            f"{t}[:] = small(np.cumsum(np.cumsum({cost}, axis=0), axis=1))",
        ]
        return self.some(sweeps + sweeps[:1] * 3, 1, 1, 2)

    def triangle(self):
        """Slices whose length is a loop index, and rows whose length is data."""
        self.wide()
        a, b, x, y = self.given("n", "n"), self.given("n", "m"), self.given("n"), self.given("n")
        inner = f"for j in range({self.pick('i', 'i + 1', 'i, n', 'i + 1, n')}):"
        choices = [
            [inner, f"    {a}[i, j] = small({a}[i, j] - {a}[i, :j] @ {a}[{self.pick('j, :j', ':j, j')}])"],
            [inner, f"    {a}[i, j] = {a}[j, i] = small({b}[i] @ {b}[j])"],
            [inner, f"    {x}[i] += {a}[i, j] * {y}[j]"],
            ["for j in range(m):", f"    {b}[i, j] = small({b}[i, j] + {a}[i + 1:, i] @ {b}[i + 1:, j])"],
            f"{x}[i] = small({y}[i] - {a}[i, :i] @ {x}[:i])",
            f"{a}[i + 1:, i + 1:] = small({a}[i + 1:, i + 1:] - np.outer({a}[i + 1:, i], {a}[i, i + 1:]))",
            f"{a}[i:, i] = small({b}[i:] @ {b}[i])",
            f"{x}[:i] = small({x}[:i] + 3 * {x}[:i][::-1])",
            f"{y}[i] = small({a}[i, int({x}[i]) % 7 : i].sum())",
            f"{y}[i] = small({b}[i, : int({x}[i]) % 7] @ {x}[{b}[0, : int({x}[i]) % 7].astype('i8') % n])",
            [f"p = i + {a}[i:, i].argmax()", f"{a}[[i, p]] = {a}[[p, i]]"],
        ]
        limits = self.pick("n", "n", "1, n", "n - 1, -1, -1")
        return [f"for i in range({limits}):", *indented(self.some(choices, 1, 1, 2))]

    def escape(self):
        """Iterations that end at a different time for each element."""
        self.dtype = self.pick("f4", "f8")
        x, y, counts = self.given("n", "m"), self.given("n", "m"), self.given("n", "m", dtype="i4")
        limit, step = self.pick("5", "20", "k"), "z * z + c"
        masked = [
            ["z[alive] = z[alive] * z[alive] + c[alive]", f"{counts}[alive] = t"],
            [f"z = np.where(alive, {step}, z)", f"{counts} += alive"],
            [f"z[:] = np.where(alive, {step}, 3)", "if not alive.any():", "    break"],
        ]
        whole = [f"for t in range({limit}):", *indented(["alive = abs(z) < 2", *self.pick(*masked)])]
        loops = [
            [f"while abs(z) < 2 and t < {limit}:", f"    z, t = {step}, t + 1"],
            [f"for t in range({limit}):", "    if abs(z) > 2:", "        break", f"    z = {step}"],
            [f"for _ in range({limit}):", "    if abs(z) < 2:", f"        z, t = {step}, t + 1"],
        ]
        point = [f"z, c, t = {x}[i, j] * 0.3, {y}[i, j] * 0.4 - 2.1, 0", *self.pick(*loops)]
        point += [f"{counts}[i, j], {x}[i, j] = t, z"]
        return self.pick(
            [f"z, c = {x} * 0.3, {y} * 0.4 - 2.1", *whole, f"{x}[:] = z"],
            ["for i in range(n):", "    for j in range(m):", *indented(indented(point))],
        )
