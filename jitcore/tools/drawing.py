"""Draws a traced graph as SVG: one column of operations, with a box around those of each kernel."""

from __future__ import annotations

import html
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from jitcore.ir import graph
from jitcore.ir.loop import Kernel
from jitcore.ir.origin import operation_name
from jitcore.ir.printer import Printer

# In pixels. Inputs hang on the left of the column, and values that skip a row arc down its right.
_INPUT_WIDTH, _LEFT, _WIDTH, _HEIGHT, _PITCH, _MARGIN, _ARCS = 190, 230, 400, 22, 32, 10, 130
_CHARACTER = 7.3

STYLE = """
.jitcore svg { font: 12px monospace; max-width: 100%; height: auto }
.jitcore svg text { fill: currentColor; dominant-baseline: central }
.jitcore svg rect { fill: #8881; stroke: #888 }
.jitcore svg path { fill: none; stroke: #888 }
.jitcore svg .kernel rect { fill: #3b82f61f; stroke: #3b82f6 }
.jitcore svg .kernel text { font-weight: bold }
.jitcore svg .host rect { fill: none; stroke-dasharray: 4 3 }
.jitcore svg .end rect { fill: #22c55e26; stroke: #16a34a }
.jitcore svg path.memory { stroke: #e8590c; stroke-width: 2 }
"""


@dataclass
class _Group:
    kind: str
    title: str
    operations: Sequence[graph.Node] = ()


def draw(whole: graph.Graph, kernels: Sequence[Kernel]) -> str:
    return _Drawing(whole).svg(_groups(whole, kernels))


def _flattened(nodes: Sequence[graph.Node]) -> Iterator[graph.Node]:
    """The nodes as they were traced: operators stay whole, and a region comes before its owner."""
    for node in nodes:
        for region in node.regions:
            yield from _flattened(region.nodes)
        yield node


def _groups(whole: graph.Graph, kernels: Sequence[Kernel]) -> list[_Group]:
    """An operation is in every kernel that computes it. Those in none come before the next that ends."""
    order = {node: number for number, node in enumerate(_flattened(whole.nodes))}
    fused = frozenset[graph.Node]().union(*(kernel.operations for kernel in kernels))
    others = [node for node in order if node not in fused and isinstance(node, graph.Call | graph.Callback)]
    groups = []
    for number, kernel in [*enumerate(kernels), (len(kernels), None)]:
        members = sorted(kernel.operations & order.keys(), key=order.__getitem__) if kernel else []
        end = order[members[-1]] if members else -1 if kernel else len(order)
        if before := [node for node in others if order[node] < end]:
            groups.append(_Group("host", "between kernels, or folded away", before))
            del others[: len(before)]
        if kernel:
            groups.append(_Group("kernel", f"#{number} {kernel.name}", members))
    return groups


class _Drawing:
    def __init__(self, whole: graph.Graph) -> None:
        self.whole, self.printer = whole, Printer()
        self.inputs = {item.value for item in whole.inputs}
        self.producers = {value: node for node in _flattened(whole.nodes) for value in node.outputs}
        # What a value stands for, where no row of its own computes it.
        self.sources: dict[graph.Value, Sequence[graph.Value]] = {}
        for node in _flattened(whole.nodes):
            for number, value in enumerate(node.outputs):
                self.sources[value] = [region.results[number] for region in node.regions] or node.inputs
            for region in node.regions:
                self.sources |= {
                    new: [old] for new, old in zip(region.parameters, node.consumed, strict=False)
                }
        self.rows: dict[graph.Node, tuple[int, _Group]] = {}  # where each was last drawn
        self.behind: list[str] = []
        self.front: list[str] = []
        self.y, self.previous = _MARGIN, 0

    def svg(self, groups: Sequence[_Group]) -> str:
        for group in groups:
            top = self.y
            self.y += _PITCH
            for node in group.operations:
                text = getattr(node, "description", None) or operation_name(node)
                # An operator of several steps goes on from where it was. Any other is computed again.
                goes_on = node in self.rows and any(
                    isinstance(x, graph.Reduce) for x in graph.all_nodes([node])
                )
                self._row(
                    "operation", text, node.outputs, node.outputs if goes_on else node.inputs, group, node
                )
            size = f'width="{_WIDTH + 2 * _MARGIN}" height="{self.y - top}"'
            self.behind.append(
                f'<g class="{group.kind}"><rect x="{_LEFT - _MARGIN}" y="{top}" {size} rx="8"/>'
                f"{_text(group.title, _LEFT + 30, top + _PITCH // 2, _WIDTH - 30)}</g>"
            )
            self.y += _MARGIN * 2
        ends = [("return", value) for value in self.whole.outputs]
        for text, value in ends + [(f"write to {old.name}", new) for old, new in self.whole.writes.items()]:
            self._row("end", text, [value], [value], _Group("end", ""))
        width = _LEFT + _WIDTH + _ARCS
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" viewBox="0 0 {width} {self.y}">'
            f"{''.join(self.behind + self.front)}</svg>"
        )

    def _typed(self, values: Sequence[graph.Value]) -> str:
        return ", ".join(
            f"{value.dtype.numpy}[{', '.join(map(self.printer.expression, value.shape))}]" for value in values
        )

    def _origins(self, values: Sequence[graph.Value]) -> Iterator[graph.Value]:
        """The inputs, and outputs of rows above, that `values` come from."""
        pending, seen = [*reversed(values)], set()
        while pending:
            if (value := pending.pop()) not in seen:
                seen.add(value)
                if value in self.inputs or self.producers.get(value) in self.rows:
                    yield value
                else:
                    pending += self.sources.get(value, ())

    def _row(
        self,
        kind: str,
        text: str,
        outputs: Sequence[graph.Value],
        inputs: Sequence[graph.Value],
        group: _Group,
        node: graph.Node | None = None,
    ) -> None:
        origins, y = list(self._origins(inputs)), self.y
        arguments = [value for value in origins if value in self.inputs]
        for number, value in enumerate(arguments):
            top = y + number * (_HEIGHT + 2)
            self.front.append(_box("end", value.name, self._typed([value]), 0.5, top, _INPUT_WIDTH))
            self._path(f"M{_INPUT_WIDTH} {top + _HEIGHT // 2} L{_LEFT} {y + _HEIGHT // 2}", True)
        for source in dict.fromkeys(self.producers[value] for value in origins if value not in self.inputs):
            start, home = self.rows[source]
            if start == self.previous:
                self._path(f"M{_LEFT + 15} {start + _HEIGHT} V{y}", home is not group)
            else:
                right, bend = _LEFT + _WIDTH, min(20 + 4 * (y - start) ** 0.5, _ARCS * 1.3)
                one, other = start + _HEIGHT // 2, y + _HEIGHT // 2
                self._path(
                    f"M{right} {one} C{right + bend:.0f} {one} {right + bend:.0f} {other} {right} {other}",
                    home is not group,
                )
        self.front.append(
            _box(kind, text, self._typed(outputs), _LEFT, y, _WIDTH, str(node.position) if node else "")
        )
        if node:
            self.rows[node] = y, group
        self.previous = y
        self.y += _PITCH + max(len(arguments) - 1, 0) * (_HEIGHT + 2)

    def _path(self, course: str, through_memory: bool) -> None:
        self.front.append(f'<path class="{"memory" if through_memory else "fused"}" d="{course}"/>')


def _text(text: str, x: float, y: float, width: float) -> str:
    room = int(width / _CHARACTER)
    return (
        f'<text x="{x}" y="{y}">{html.escape(text if len(text) <= room else text[: room - 1] + "…")}</text>'
    )


def _box(kind: str, name: str, types: str, x: float, y: int, width: int, line: str = "") -> str:
    return (
        f'<g class="{kind}"><title>{html.escape(f"{name} {types} {line}".strip())}</title>'
        f'<rect x="{x}" y="{y}" width="{width}" height="{_HEIGHT}" rx="5"/>'
        f"{_text(f'{name} {types}', x + 6, y + _HEIGHT / 2, width - 10)}</g>"
    )
