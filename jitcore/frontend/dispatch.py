"""Generates the function that checks a capture's guards, runs its program and rebuilds the result."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, Final

import numpy as np

from jitcore.errors import UnsupportedError
from jitcore.frontend.capture import Capture
from jitcore.frontend.inputs import Input
from jitcore.ir import index
from jitcore.ir.expr import Expr, Index, Var, variables_of

# What a dispatcher returns for a call that its guards refuse.
MISS: Final = object()
Dispatcher = Callable[[tuple[Any, ...], dict[str, Any]], Any]


def make_dispatcher(
    capture: Capture,
    run: Callable[..., Any],
    checks_arguments: bool = False,
    repeat: Callable[..., Any] | None = None,
) -> Dispatcher:
    """`run` gets the graph's inputs or, if there is no graph, the original arguments.

    If the compiled code meets a case that it lacks, `repeat` gets the reason and the original arguments.
    """
    world, inputs = capture.world, capture.world.inputs.items
    names = [f"input_{number}" for number in range(len(inputs))]
    checks = [f"if not ({guard}): return MISS" for guard in world.guards.conditions]
    checks += [f"{name} = {item.source}" for name, item in zip(names, inputs, strict=True)]
    # A write that tracing refused, and turned into an error, is only right while the array is read-only.
    checks += [f"if {source}.flags.writeable: return MISS" for source in world.inputs.read_only]
    writes = capture.graph.writes if capture.graph else {}
    written = [name for name, item in zip(names, inputs, strict=True) if item.declaration.value in writes]
    checks += () if checks_arguments else _argument_checks(capture, names, written)
    # Copying what is written is only worth it for cases that ordinary data may bring about.
    repeats = repeat is not None and capture.is_repeatable and (capture.assumes or not written)
    checks += [f"saved_{name} = np.copy({name})" for name in written if repeats]
    lines = ["try:", *_indented(checks), "except (LookupError, AttributeError, TypeError, ValueError):"]
    lines.append("    return MISS")
    body = ["return run(*arguments, **keywords)"]
    if capture.graph is not None:
        body = [f"results = run({', '.join(names)})"]
        if lent := "".join(f"{source}, " for source in world.guards.lent):
            body = [f"loan.objects = {lent}", "try:", *_indented(body), "finally: loan.objects = ()"]
        body.append(f"return MISS if results is NotImplemented else ({capture.result})")
    if repeats:
        body = ["try:", *_indented(body), "except UnsupportedError as error: reason = str(error)"]
        body += [
            *(f"{name}[...] = saved_{name}" for name in written),
            "return repeat(reason, arguments, keywords)",
        ]
    lines = ["def dispatch(arguments, keywords):", *_indented(lines + body)]
    namespace = {**world.guards.held, "MISS": MISS, "run": run, "np": np, "loan": world.guards.loan}
    namespace |= {"repeat": repeat, "UnsupportedError": UnsupportedError}
    exec(compile("\n".join(lines), "<jitcore dispatch>", "exec"), namespace)
    dispatcher: Dispatcher = namespace["dispatch"]  # type: ignore[assignment]
    return dispatcher


def _indented(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def _argument_checks(capture: Capture, names: list[str], written: list[str]) -> Iterator[str]:
    inputs, hold = capture.world.inputs.items, capture.world.hold
    bound: dict[Expr, str] = {}

    def text(size: Index) -> str:
        terms, constant = index.split(size)
        products = (
            " * ".join([str(scale), *(bound[var] for var in index.factors(term))])
            for term, scale in terms.items()
        )
        return " + ".join([str(constant), *products])

    def matches(size: Index, actual: str) -> str:
        if variables_of([size]) <= bound.keys():
            return f"{actual} == {text(size)}"
        assert isinstance(size, Var)
        bound[size] = f"({actual})"
        return f"{size.lower} <= {actual} <= {size.upper}"

    def conditions(name: str, item: Input) -> Iterator[str]:
        declaration, example = item.declaration, item.example
        yield f"type({name}) is {hold(type(example))}"
        if declaration.symbol is not None:
            yield matches(declaration.symbol, name)
        if declaration.scalar_type is not None:
            return
        shape = declaration.value.shape
        yield f"{name}.dtype == {hold(example.dtype)}"
        if is_on_host := isinstance(example, np.ndarray):
            yield f"{name}.flags.{'behaved' if name in written else 'aligned'}"
        # A device array counts its steps in elements, and would have to work out its strides.
        steps, unit = ("strides", example.itemsize) if is_on_host else ("steps", 1)
        layout = [f"len({name}.shape) == {len(shape)}"]
        layout += [matches(extent, f"{name}.shape[{axis}]") for axis, extent in enumerate(shape)]
        for axis, stride in enumerate(declaration.strides if 0 not in shape else ()):
            actual = f"{name}.{steps}[{axis}]"
            fits = f"{actual} % {unit} == 0 and {matches(stride, f'{actual} // {unit}')}"
            layout.append(f"({name}.shape[{axis}] == 1 or {fits})")
        if variables_of([*shape, *declaration.strides]):
            yield from layout
        else:
            sizes, distances = index.plain_all(shape), index.plain_all(n * unit for n in declaration.strides)
            yield f"({name}.shape == {sizes} and {name}.{steps} == {distances} or {' and '.join(layout)})"

    for name, item in zip(names, inputs, strict=True):
        yield f"if not ({' and '.join(conditions(name, item))}): return MISS"
    arrays = {
        name: item.example
        for name, item in zip(names, inputs, strict=True)
        if item.declaration.scalar_type is None
    }
    for name, other in ((name, other) for name in written for other in arrays if other != name):
        if isinstance(arrays[name], np.ndarray) and isinstance(arrays[other], np.ndarray):
            yield f"if np.may_share_memory({name}, {other}): return MISS"
        else:
            yield f"if {name} is {other}: return MISS"
