"""Text for every level of the IR, and the naming that the backends' printers share."""

from __future__ import annotations

import collections
import dataclasses
import re
from collections.abc import Iterable, Iterator, Sequence

from jitcore.ir import graph
from jitcore.ir.buffer import Buffer
from jitcore.ir.combiner import Combiner
from jitcore.ir.expr import (
    TRUE,
    Affine,
    AnyLane,
    Apply,
    Const,
    Expr,
    Index,
    Lane,
    LaneCount,
    Load,
    Shuffle,
    Var,
    walk,
)
from jitcore.ir.index import Axis
from jitcore.ir.loop import Kernel, Launch, LoopProgram
from jitcore.ir.stage import Reduction, StageProgram
from jitcore.ir.statement import ArrayView, Assign, Block, ScalarArgument, Signature, Statement, Store


class Names:
    """Gives each object its own identifier, close to the name it asks for and never a `reserved` one."""

    def __init__(self, reserved: Iterable[str] = (), suffix: str = "") -> None:
        self._suffix = suffix
        self._taken = set(reserved)
        self._counts: collections.Counter[str] = collections.Counter()
        self._names: dict[object, str] = {}

    def fresh(self, hint: str) -> str:
        # Hints come from user code and model files, so only plain identifier characters get through.
        stem = re.sub(r"^[^a-zA-Z]+", "", re.sub(r"[^a-zA-Z0-9]+", "_", hint))[:40].rstrip("_") or "v"
        name = stem
        while name in self._taken:
            self._counts[stem] += 1
            name = f"{stem}_{self._counts[stem]}"
        self._taken.add(name)
        return name + self._suffix

    def __call__(self, item: Var | Buffer | Kernel | graph.Value) -> str:
        if item not in self._names:
            self._names[item] = self.fresh(item.name)
        return self._names[item]


def shared_nodes(roots: Sequence[Expr], max_depth: int = 12) -> list[Expr]:
    """The nodes that a printer should name, operands first: repeated ones, and enough to keep lines short."""
    nodes = walk(roots)
    uses = collections.Counter([*roots, *(operand for node in nodes for operand in node.operands)])
    depths: dict[Expr, int] = {}
    named = []
    for node in nodes:
        depths[node] = 1 + max([depths[operand] for operand in node.operands], default=-1)
        if node.operands and (uses[node] > 1 or depths[node] >= max_depth):
            named.append(node)
            depths[node] = 0
    return named


def affine_text(node: Affine, operands: Sequence[str], suffix: str = "") -> str:
    """A sum with its signs and coefficients written as people do."""
    terms = [
        (scale, text if abs(scale) == 1 else f"{text} * {abs(scale)}{suffix}")
        for scale, text in zip(node.coefficients, operands, strict=True)
    ]
    terms += [(node.constant, f"{abs(node.constant)}{suffix}")] if node.constant else []
    text = " ".join(f"{'+' if scale > 0 else '-'} {term}" for scale, term in terms)
    return text[2:] if text[0] == "+" else "-" + text[2:]


class Printer:
    """Prints one graph or program. The text depends only on its structure and names."""

    def __init__(self) -> None:
        self._names = Names()

    def expression(self, root: Index) -> str:
        if not isinstance(root, Expr):
            return str(root)
        named = {node: f"${number}" for number, node in enumerate(shared_nodes([root]))}

        def text(node: Expr) -> str:
            operands = [named.get(operand) or text(operand) for operand in node.operands]
            match node:
                case Const():
                    return repr(node.value)
                case Var():
                    return self._names(node)
                case Lane():
                    return f"lane<{node.lanes}>"
                case Affine():
                    return affine_text(node, operands)
                case Shuffle():
                    return f"shuffle({operands[0]}, {list(node.selection)})"
                case AnyLane() | LaneCount():
                    return f"{'any' if isinstance(node, AnyLane) else 'count'}({operands[0]})"
                case Load():
                    guard = "" if node.guard is TRUE else f" if {operands[-1]}"
                    return f"{self._names(node.buffer)}[{', '.join(operands[:-1])}{guard}]"
            assert isinstance(node, Apply)
            converts = node.operation in ("cast", "bitcast", "assemble")
            return f"{node.operation}{f'<{node.dtype}>' if converts else ''}({', '.join(operands)})"

        definitions = "; ".join(f"{name} = {text(node)}" for node, name in named.items() if node is not root)
        return f"{text(root)} where {definitions}" if definitions else text(root)

    def _text(self, item: object) -> str:
        match item:
            case Expr():
                return self.expression(item)
            case Buffer():
                return f"{self._names(item)}: {item.dtype}{self._text(item.shape)}"
            case graph.Value():
                return "%" + self._names(item)
            case Axis():
                return f"{self._text(item.var)} < {self._text(item.extent)}"
            case Combiner():
                pair = f"{self._text(item.left)}, {self._text(item.right)}"
                return f"({pair} -> {self._text(item.merged)} from {self._text(item.identity)})"
            case Reduction():
                return (
                    f"{self._text(item.results)} = {self._text(item.combiner)} of {self._text(item.values)}"
                )
            case ArrayView():
                layout = f"{self._text(item.shape)} by {self._text(item.strides)}"
                return f"{self._names(item.buffer)}: {item.dtype}{layout}"
            case ScalarArgument():
                return f"{self._text(item.variables)}: {item.type.__name__}"
            case tuple() | list():
                return f"[{', '.join(map(self._text, item))}]"
            case frozenset():
                return self._text(sorted(map(str, item)))
        return str(getattr(item, "message", None) or getattr(item, "__name__", item))

    def _fields(self, item: graph.Node | Statement, hidden: Iterable[str]) -> str:
        shown = [field for field in dataclasses.fields(item) if field.name not in hidden]
        values = [(field, getattr(item, field.name)) for field in shown]
        changed = [(field.name, value) for field, value in values if value is not field.default]
        return "".join(f" {name}={self._text(value)}" for name, value in changed)

    def _typed(self, values: Iterable[graph.Value]) -> str:
        return ", ".join(f"{self._text(value)}: {value.dtype}{self._text(value.shape)}" for value in values)

    def whole_graph(self, whole: graph.Graph) -> str:
        lines = [f"graph {whole.name}({self._typed(item.value for item in whole.inputs)}):"]
        lines += self._nodes(whole.nodes, "  ")
        lines += [f"  {self._text(old)} <- {self._text(new)}" for old, new in whole.writes.items()]
        return "\n".join([*lines, f"  return {self._text(whole.outputs)}"])

    def _nodes(self, nodes: Sequence[graph.Node], indent: str) -> Iterator[str]:
        hidden: tuple[str, ...] = (
            "inputs",
            "outputs",
            "position",
            "body",
            "then",
            "otherwise",
            "data",
            "function",
        )
        hidden += ("operator", "arguments")  # a callback's description says as much
        for node in nodes:
            name, fields = type(node).__name__.lower(), ""
            if isinstance(node, graph.Call):
                name = node.operator.name
                fields = "".join(f" {key}={self._text(value)}" for key, value in node.options.items())
            else:
                fields = self._fields(node, hidden)
            outputs = f"{self._typed(node.outputs)} = " if node.outputs else ""
            yield f"{indent}{outputs}{name}{self._text(node.inputs)}{fields}  # {node.position}"
            for region in node.regions:
                yield f"{indent}  region({self._typed(region.parameters)}):"
                yield from self._nodes(region.nodes, indent + "    ")
                yield f"{indent}    yield {self._text(region.results)}"

    def block(self, block: Block, indent: str = "  ") -> Iterator[str]:
        for statement in block:
            match statement:
                case Assign():
                    text = f"{self._text(statement.variables)[1:-1]} = {self._text(statement.values)[1:-1]}"
                case Store():
                    place = Load(statement.buffer, statement.indices, statement.guard)
                    text = f"{self._text(place)} = {self._text(statement.value)}"
                case Launch():
                    text = f"launch {self._names(statement.kernel)} x {self._text(statement.tasks)}"
                case _:
                    hidden = ("body", "then", "otherwise", "function")
                    text = type(statement).__name__.lower() + self._fields(statement, hidden)
            yield indent + text
            for number, inner in enumerate(statement.blocks):
                if number and inner:
                    yield indent + "else"
                yield from self.block(inner, indent + "  ")

    def _signature(self, signature: Signature) -> str:
        return f"program {signature.name}{self._text(signature.arguments)} -> {self._text(signature.results)}"

    def program(self, program: StageProgram | LoopProgram) -> str:
        lines = [self._signature(program.signature)]
        if isinstance(program, StageProgram):
            return "\n".join([*lines, *self.block(program.body)])
        lines += [
            f"  slot of {self._text(slot.size)}: {self._text(slot.buffers)}" for slot in program.workspace
        ]
        lines += self.block(program.body)
        for kernel in program.kernels:
            values = "".join(f" {var.name}={self._text(value)}" for var, value in kernel.parameters.items())
            lines += [f"kernel {self._names(kernel)} ({kernel.family}){values}", *self.block(kernel.body)]
        return "\n".join(lines)
