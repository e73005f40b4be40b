"""Named operators: defined once over the primitives, and kept whole in the graph so they can be saved."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, overload

from jitcore.errors import error_like
from jitcore.ir import graph
from jitcore.tracing.array import Array, Kind, copy_value
from jitcore.tracing.builder import Storage, current, is_tracing
from jitcore.tracing.option_types import annotation_of, checked_option
from jitcore.tracing.primitives import as_array


class Operator:
    """A pure function of arrays. Its keyword-only parameters are its options: values that are
    compiled in, and checked against their annotations.

    `builtin` names the Circle operator that it is saved as and loaded from, and `options_table` the table
    whose fields its options are. Without them it is saved as whatever its definition uses.
    `custom` has it saved whole instead, as a CUSTOM operator of that name with its options as a flexbuffer.

    `state` lists the positions of the operands that a runtime updates in place. The definition stays pure:
    it returns their next values, in that order, after its other results.
    """

    # Runs an operator that is called outside any trace. The package sets it, since that takes the compiler.
    run_alone: ClassVar[Callable[[Operator, Sequence[Any], Mapping[str, Any]], Any]]
    # Its `backward` in a form that can be traced. The package sets it, since that takes the frontend.
    traced_backward: ClassVar[Callable[[Operator], Callable[..., Any] | None]]

    def __init__(
        self,
        definition: Callable[..., Any],
        name: str | None = None,
        builtin: str | None = None,
        options_table: str | None = None,
        state: tuple[int, ...] = (),
        custom: str | None = None,
    ) -> None:
        functools.update_wrapper(self, definition)
        self.definition = definition
        self.name = name or definition.__name__
        self.builtin, self.options_table, self.state = builtin, options_table, state
        self.custom = custom
        self.backward: Callable[..., Any] | None = None

    def derivative(self, backward: Callable[..., Any]) -> Callable[..., Any]:
        """Has derivatives use `backward(cotangent, result, *operands, **options)` instead of the definition.

        It is linear in `cotangent`, and returns the cotangent of the operand. Where there are several results
        or operands these are tuples, with None for an operand whose derivative is zero.
        """
        self.backward = backward
        return backward

    def __reduce__(self) -> str:
        """Pickled by name, as the function that it decorates would be."""
        return str(vars(self)["__qualname__"])

    def __repr__(self) -> str:
        return f"<operator {self.name}>"

    @functools.cached_property
    def _signature(self) -> inspect.Signature:
        return inspect.signature(self.definition)

    @functools.cached_property
    def option_parameters(self) -> dict[str, inspect.Parameter]:
        return {
            name: item for name, item in self._signature.parameters.items() if item.kind is item.KEYWORD_ONLY
        }

    @functools.cached_property
    def _types(self) -> dict[str, Any]:
        return {name: annotation_of(item, self.definition) for name, item in self.option_parameters.items()}

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        if not is_tracing():
            return Operator.run_alone(self, arguments, options)
        return self.trace(self.definition, arguments, options)

    def trace(
        self, definition: Callable[..., Any], arguments: Sequence[Any], options: Mapping[str, Any]
    ) -> Any:
        """One call. `definition` may be a rewritten one."""
        return self.record(definition, *self.bind(arguments, options))

    def eagerly(self, arguments: Sequence[Any], options: Mapping[str, Any]) -> Any:
        """What the definition gives when Python runs it on NumPy's own arrays."""
        arguments, options = self.bind(arguments, options)
        return self.definition(*arguments, **options)

    def bind(
        self, arguments: Sequence[Any], options: Mapping[str, Any]
    ) -> tuple[Sequence[Any], dict[str, Any]]:
        """The operands by position, and every option: checked, converted, or else its default."""
        signature = self._signature
        if all(item.kind is not item.VAR_KEYWORD for item in signature.parameters.values()):
            for name in sorted(options.keys() - signature.parameters.keys()):
                known = ", ".join(self.option_parameters) or "none"
                raise error_like(TypeError, f"{self.name} has no option {name}; it has {known}")
        for name, item in self.option_parameters.items():
            if item.default is item.empty and name not in options:
                raise error_like(TypeError, f"{self.name} needs the option {name}")
        try:
            bound = signature.bind(*arguments, **options)
        except TypeError as error:
            raise error_like(TypeError, f"{self.name}: {error}") from None
        if not options.keys() <= self.option_parameters.keys():
            bound.apply_defaults()
        given = {name: item.default for name, item in self.option_parameters.items()} | bound.kwargs
        for name, value in given.items():
            # `size: int = None` is an old way to write an optional.
            is_left_out = value is None and name in self._types and signature.parameters[name].default is None
            annotation = Any if is_left_out else self._types.get(name, Any)
            given[name] = checked_option(self.name, name, annotation, value)
        return bound.args, given

    def record(
        self, definition: Callable[..., Any], arguments: Sequence[Any], options: dict[str, Any]
    ) -> Any:
        """Traces `definition` and wraps its nodes in one `Call`."""
        operands = [None if item is None else _frozen(as_array(item)) for item in arguments]
        inputs = [operand.storage.value for operand in operands if operand is not None]
        nodes = current().scope.nodes
        start = len(nodes)
        returned = definition(*operands, **options)
        results = [as_array(item) for item in (returned if isinstance(returned, tuple) else (returned,))]
        outputs: list[graph.Value] = []
        for result in results:
            value = result.read()
            is_own = any(value in node.outputs for node in nodes[start:])
            outputs.append(value if is_own and value not in outputs else copy_value(value, result.order))
        body, nodes[start:] = nodes[start:], []
        numbers = iter(range(len(inputs)))
        slots = [None if operand is None else next(numbers) for operand in operands]
        current().emit(
            graph.Call, inputs, outputs, operator=self, arguments=slots, options=options, body=body
        )
        arrays = [Array.holding(value, result.kind) for value, result in zip(outputs, results, strict=True)]
        return tuple(arrays) if isinstance(returned, tuple) else arrays[0]


def _frozen(array: Array) -> Array:
    """The present contents of `array`, which an operator's definition can read but not change."""
    is_settled = array.kind is not Kind.ARRAY or array.storage.scope is current().scope
    value = array.read()
    if not is_settled and isinstance(value.producer, graph.Iota | graph.Constant):
        # The definition must not take it for a constant: a loop around this call may write to it later.
        value = copy_value(value, array.order)
    storage = Storage(value, array.steps)
    storage.writeable = False
    return Array(storage, None, array.kind)


@overload
def op(definition: Callable[..., Any], /) -> Operator: ...
@overload
def op(
    *,
    builtin: str | None = None,
    options_table: str | None = None,
    state: tuple[int, ...] = (),
    custom: str | None = None,
) -> Callable[[Callable[..., Any]], Operator]: ...
def op(
    definition: Callable[..., Any] | None = None,
    /,
    *,
    builtin: str | None = None,
    options_table: str | None = None,
    state: tuple[int, ...] = (),
    custom: str | None = None,
) -> Any:
    """Makes an `Operator` of array code."""
    make = functools.partial(
        Operator, builtin=builtin, options_table=options_table, state=state, custom=custom
    )
    return make if definition is None else make(definition)
