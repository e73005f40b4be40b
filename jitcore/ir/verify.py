"""Checks that each level of the IR keeps its invariants. A violation is a fault in the compiler."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from jitcore.errors import InternalError
from jitcore.ir import graph
from jitcore.ir.buffer import Buffer, Space
from jitcore.ir.dtypes import BOOL, INDEX
from jitcore.ir.expr import Index, Load, Var, variables_of, walk
from jitcore.ir.loop import Attempt, Barrier, Launch, LoopProgram
from jitcore.ir.stage import Stage, StageProgram
from jitcore.ir.statement import (
    Allocate,
    ArrayView,
    Assign,
    Block,
    Callback,
    Check,
    For,
    If,
    Place,
    Signature,
    Statement,
    Store,
    While,
    writes_of,
)


def _require(condition: object, message: str) -> None:
    if not condition:
        raise InternalError(message)


def verify_graph(whole: graph.Graph) -> None:
    """Values and symbols are defined before use, types agree, and nothing is used after it was consumed."""
    sizes = [size for item in whole.inputs for size in item.value.shape + item.strides]
    symbols = {*variables_of(sizes), *(item.symbol for item in whole.inputs if item.symbol is not None)}
    region = graph.Region([item.value for item in whole.inputs], whole.nodes, whole.outputs)
    available = _verify_region(region, set(), symbols)
    _require(available >= set(whole.writes.values()), "the final value of a written input was consumed")


def _flattened(nodes: Sequence[graph.Node]) -> Iterable[graph.Node]:
    for node in nodes:
        yield from _flattened(node.body) if isinstance(node, graph.Call) else [node]


def _verify_region(region: graph.Region, outer: set[graph.Value], symbols: set[Var]) -> set[graph.Value]:
    own, symbols = set(region.parameters), set(symbols)
    for node in _flattened(region.nodes):
        where = f"{type(node).__name__} at {node.position}"
        _require(
            all(v in own or v in outer for v in node.inputs), f"{where} uses a missing or consumed value"
        )
        consumed = [value for value in node.consumed if value.shape]
        _require(own.issuperset(consumed), f"{where} consumes a value from outside its region")
        _require(all(node.inputs.count(v) == 1 for v in consumed), f"{where} uses a value that it consumes")
        own.difference_update(consumed)
        symbols.update(node.sizes if isinstance(node, graph.Control) else ())
        symbols.update([node.var] if isinstance(node, graph.Symbol) else ())
        local = {*getattr(node, "positions", ()), *getattr(node, "operands", ())}
        _require(
            node.symbols - local <= symbols, f"{where} uses the unbound {node.symbols - local - symbols}"
        )
        _verify_types(node, where)
        for inner in node.regions:
            _verify_region(
                inner, own | outer, symbols | {node.axis.var} if isinstance(node, graph.For) else symbols
            )
        own.update(node.outputs)
    _require(
        all(v in own or v in outer for v in region.results), "a region yields a missing or consumed value"
    )
    return own


def _verify_types(node: graph.Node, where: str) -> None:
    def same(left: graph.Value, right: graph.Value, loose: Sequence[Index] = ()) -> bool:
        extents = zip(left.shape, right.shape, strict=True)
        return left.dtype is right.dtype and all(a == b or a in loose for a, b in extents)

    match node:
        case graph.Map(inputs=inputs, outputs=[output]):
            _require(all(v.shape in ((), output.shape) for v in inputs), f"{where} mixes shapes")
            _require([v.dtype for v in inputs] == [v.dtype for v in node.operands], f"{where} mixes types")
            _require(node.element.dtype is output.dtype, f"{where} has the wrong result type")
        case graph.Reindex(inputs=[source], outputs=[output]):
            ranks = (len(node.indices), len(node.positions)) == (len(source.shape), len(output.shape))
            _require(ranks and source.dtype is output.dtype, f"{where} has the wrong rank or type")
        case graph.Update(inputs=[base, source, *_]) | graph.Scatter(inputs=[base, source, *_]):
            _require(same(base, node.outputs[0]), f"{where} changes the type of its base")
            _require(isinstance(node, graph.Scatter) or base.dtype is source.dtype, f"{where} mixes types")
        case graph.Control():
            for region in node.regions:
                pairs = [*zip(region.parameters, node.carried, strict=True)]
                pairs += zip(node.outputs, region.results, strict=True)
                _require(all(same(a, b, node.sizes) for a, b in pairs), f"{where} carries mismatched types")


def _entry(signature: Signature) -> set[Place]:
    return {
        *signature.variables,
        *(item.buffer for item in signature.arguments if isinstance(item, ArrayView)),
    }


def verify_stages(program: StageProgram) -> None:
    """Places are defined before use, types and ranks agree, and a stage's iterations share no variable."""
    defined = _verify_block(program.body, _entry(program.signature), (Launch, Attempt), flat=False)
    _require(all(view.buffer in defined for view in program.signature.results), "a result is never allocated")


def verify_loops(program: LoopProgram) -> None:
    """As for stages; also, memory is flat, types are machine types, and kernels do no host's work."""
    entry = _entry(program.signature) | {buffer for slot in program.workspace for buffer in slot.buffers}
    known = variables_of(slot.size for slot in program.workspace) <= program.signature.variables
    _require(known, "the size of the workspace is not known on entry")
    _verify_block(program.body, entry, (Stage, Attempt, Barrier), flat=True)
    for kernel in program.kernels:
        passed: set[Place] = {
            kernel.task,
            kernel.worker,
            *kernel.parameters,
            *kernel.scalars,
            *kernel.buffers,
        }
        _verify_block(kernel.body, passed, (Stage, Launch, Callback), flat=True)


def _verify_block(
    block: Block, outer: set[Place], forbidden: tuple[type[Statement], ...], flat: bool
) -> set[Place]:
    defined = set(outer)
    for statement in block:
        name = type(statement).__name__
        _require(not isinstance(statement, forbidden), f"{name} does not belong at this level")
        _verify_statement(statement, flat)
        late = statement.reduced_values if isinstance(statement, Stage) else ()
        used: set[Place] = set(statement.sources)
        used.update(
            () if isinstance(statement, Allocate) else (t for t in statement.targets if isinstance(t, Buffer))
        )
        for expr in statement.expressions[: len(statement.expressions) - len(late)]:
            used.update(expr.variables, expr.buffers)
        missing = [p for p in used - defined if isinstance(p, Var) or p.space is not Space.CONSTANT]
        _require(not missing, f"{name} uses the undefined {missing}")
        if isinstance(statement, Stage):
            shared = [place for place in writes_of(statement.body) & defined if isinstance(place, Var)]
            _require(not shared, f"the iterations of a stage share {shared}")
        ends = [
            _verify_block(inner, defined.union(statement.targets), forbidden, flat)
            for inner in statement.blocks
        ]
        _require(all(variables_of(late) <= end for end in ends), "a stage reduces an undefined value")
        if isinstance(statement, Stage):
            defined.update(statement.reduction.results if statement.reduction else ())
        elif isinstance(statement, Attempt):
            defined.update(*ends)
        elif not isinstance(statement, For):
            defined.update(statement.targets)
    return defined


def _verify_statement(statement: Statement, flat: bool) -> None:
    nodes = walk(statement.expressions)
    accesses: list[Load | Store] = [node for node in nodes if isinstance(node, Load)]
    match statement:
        case Assign():
            pairs = zip(statement.variables, statement.values, strict=True)
            fits = all(var.dtype is value.dtype and value.lanes in (1, var.lanes) for var, value in pairs)
            _require(fits, f"the assignment to {statement.variables} mixes types")
        case Store():
            accesses.append(statement)
            _require(statement.value.dtype is statement.buffer.dtype, f"wrong type for {statement.buffer}")
            _require(statement.buffer.space is not Space.CONSTANT, f"{statement.buffer} is a constant")
        case If(condition=condition) | While(condition=condition) | Check(condition=condition):
            _require(condition.dtype is BOOL, "a condition is not boolean")
    for access in accesses:
        _require(len(access.indices) == len(access.buffer.shape), f"wrong rank for {access.buffer}")
        _require(all(item.dtype is INDEX for item in access.indices), f"{access.buffer} has a non-index")
        _require(not flat or len(access.indices) == 1, f"{access.buffer} was not flattened")
    _require(not flat or not any(node.dtype.is_compound for node in nodes), "a compound type was not split")
