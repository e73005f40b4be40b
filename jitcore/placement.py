"""Where a graph runs: on its arguments' device, on the backend asked for, or wherever it is faster."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jitcore.backends import registry
from jitcore.backends.base import Backend, DeviceArray
from jitcore.environment import Accelerator, EnvironmentOptions, Tag
from jitcore.environment.options import merged
from jitcore.errors import BackendError
from jitcore.ir import graph, index, scalar
from jitcore.ir.expr import Index, Var
from jitcore.ops.ordering import Sort
from jitcore.target import usable_processors

# Per second, as measured on an H100 and the 16 threads of its host. The first three are for each thread or
# unit.
_CPU_OPERATIONS, _CPU_BYTES, _DEVICE_OPERATIONS = 1e11, 1.2e10, 2e11
_MOST_CPU_BYTES = 7.2e10
_BUS_BYTES, _FRESH_BYTES = 2.4e10, 2.2e10  # a result also has to be given its pages
# In seconds: a launch, a call's copies, and one statement of a loop that a single work-item runs.
_LAUNCH, _CALL, _SERIAL_STEP = 9e-6, 5e-5, 1e-8
# What an element costs, in operations: in a loop's pass over an array, in a scan, in a tally and in a sort.
_REVISITED, _SCANNED, _TALLIED, _SORTED = 30, 250, 550, 7000
# A device's group runs a loop of steps this small without launches.
_SMALL_STEP = 1 << 12
# Below this, starting a driver and building for it would never be earned back.
_WORTHWHILE_SECONDS = 0.005


def choose_backend(
    whole: graph.Graph | Workload, arguments: Sequence[Any], name: str | None, layers: registry.Layers
) -> tuple[Backend, str]:
    """The backend and the reason for it. One that is asked for and cannot serve is an error."""
    workload = whole if isinstance(whole, Workload) else Workload.of(whole, arguments)
    dtypes = set(map(np.dtype, workload.dtypes))
    choice = registry.requested_backend(name, layers)
    # Backends that were started for different environments may yet have one queue, and so one memory.
    owners = (item.backend for item in arguments if isinstance(item, DeviceArray))
    homes = {tuple(owner.handles.values()) or owner: owner for owner in owners}.values()
    if len(homes) > 1:
        raise BackendError("one call cannot use arrays that live on different devices or queues")
    for home in homes:
        if choice and choice[0].name != home.name:
            raise BackendError(
                f"the {choice[0].name} backend cannot use arrays that live on {home.name}; "
                "read them back with np.asarray"
            )
        choice = home, "the arguments are on its device"
    options = merged(layers)
    allows_cpu = options.get(Tag.AUTO_REGISTER_ACCELERATORS, Accelerator.ALL) & Accelerator.CPU
    if choice is None and workload.backend and allows_cpu:
        backend = registry.start(registry.find_entry(workload.backend, options), layers)
        choice = backend, f"the code calls a function of {workload.backend}"
    if choice is None:
        return registry.automatic_backend(layers, workload.pays_on, lambda backend: backend.refusal(dtypes))
    if refusal := choice[0].refusal(dtypes):
        raise BackendError(refusal)
    return choice


def adopt_arrays(arguments: Sequence[Any]) -> list[Any] | None:
    """`arguments` with pyopencl's arrays as device arrays on their own queue; None if there are none."""
    foreign = getattr(sys.modules.get("pyopencl.array"), "Array", ())
    if not any(isinstance(item, foreign) for item in arguments):
        return None
    adopted: dict[int, DeviceArray] = {}
    for item in arguments:
        if isinstance(item, foreign):
            adopted[id(item)] = _backend_on(item.queue).adopt(item)
    return [adopted.get(id(item), item) for item in arguments]


def _backend_on(queue: Any) -> Any:
    if queue is None:
        raise BackendError("a pyopencl array has no queue; give it one with with_queue")
    for backend in registry.started_backends():
        if backend.handles.get(Tag.OPENCL_COMMAND_QUEUE) == queue:
            return backend
    options = EnvironmentOptions(opencl_command_queue=queue)
    return registry.start(registry.find_entry("opencl", options), [options])


@dataclass
class Workload:
    """All that placement needs to know of a graph, in fields that JSON can hold."""

    dtypes: list[str]
    transferred: float = 0
    returned: float = 0
    operations: float = 0
    serial: float = 0
    launches: float = 0
    backend: str | None = None  # the one that a callback prefers

    @staticmethod
    def of(whole: graph.Graph, arguments: Sequence[Any]) -> Workload:
        dtypes = {value.dtype.numpy.name for node in graph.all_nodes(whole.nodes) for value in node.inputs}
        workload = Workload(sorted(dtypes), sum(getattr(item, "nbytes", 0) for item in arguments))
        given: dict[Var, Index] = {}
        for declared, argument in zip(whole.inputs, arguments, strict=False):
            pairs = [
                (declared.symbol, argument),
                *zip(declared.value.shape, getattr(argument, "shape", ()), strict=False),
            ]
            given |= {var: int(value) for var, value in pairs if isinstance(var, Var)}
        actual = scalar.substitution(given)

        def size(value: graph.Value | Index) -> int:
            return index.typical(
                actual(index.product(value.shape) if isinstance(value, graph.Value) else value)
            )

        results = {*whole.outputs} - {*whole.writes.values()}
        workload.returned = sum(size(value) * value.dtype.size for value in results)
        workload.transferred += workload.returned + sum(size(item) * item.dtype.size for item in whole.writes)
        workload._count(whole.nodes, 1, size, max((size(item.value) for item in whole.inputs), default=0))
        return workload

    def _count(
        self, nodes: Sequence[graph.Node], repeats: int, size: Callable[[Any], int], held: int
    ) -> None:
        """`held` is the size of the largest argument. What is larger is a broadcast, and not in memory."""
        for node in nodes:
            largest = max(
                map(size, node.inputs[1:] if node.consumed else node.inputs + node.outputs), default=1
            )
            elements = repeats * largest
            self.serial += repeats * (largest < _SMALL_STEP)
            match node:
                case graph.Call():
                    self._count(node.body, repeats, size, held)
                case graph.Control():
                    trips = size(node.axis.extent) if isinstance(node, graph.For) else 1
                    for region in node.regions:
                        self._count(region.nodes, repeats * max(trips, 1), size, held)
                case graph.Map():
                    self.operations += elements * scalar.cost([node.element])
                case graph.Reduce() | graph.Update():
                    self.operations += elements + (repeats - 1) * min(largest, held) * _REVISITED
                    self.launches += repeats * (largest >= _SMALL_STEP)
                case graph.Scan():
                    self.operations += elements * _SCANNED
                case graph.Scatter():
                    self.operations += elements * (1 if node.unique else _TALLIED)
                case graph.Callback(function=Sort() as sort) if sort.is_stable or not sort.gives_positions:
                    self.operations += elements * _SORTED
                case graph.Callback():
                    self.backend = node.backend or self.backend
                    arrays = node.inputs + node.outputs
                    self.transferred += repeats * sum(size(item) * item.dtype.size for item in arrays)

    def seconds(self, threads: int, units: int | None) -> tuple[float, float]:
        """On the CPU, and on a device with so many compute units or, if None, with any number."""
        moving = self.transferred / min(_CPU_BYTES * threads, _MOST_CPU_BYTES)
        on_device = self.transferred / _BUS_BYTES + self.returned / _FRESH_BYTES
        on_device += _CALL + self.launches * _LAUNCH + self.serial * _SERIAL_STEP
        on_device += self.operations / (_DEVICE_OPERATIONS * units) if units else 0
        return self.operations / (_CPU_OPERATIONS * threads) + moving, on_device

    def pays_on(self, backend: Backend | None) -> bool:
        on_cpu, on_device = self.seconds(usable_processors(), backend.target.parallelism if backend else None)
        return on_cpu > max(on_device, _WORTHWHILE_SECONDS)
