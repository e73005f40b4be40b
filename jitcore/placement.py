"""Where a graph runs: on its arguments' device, on the backend asked for, or wherever it is faster."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jitcore.backends import registry
from jitcore.backends.base import Backend, DeviceArray
from jitcore.environment import Accelerator, EnvironmentOptions, Tag
from jitcore.environment.options import merged
from jitcore.errors import BackendError
from jitcore.ir import graph, index, scalar
from jitcore.target import usable_processors

# Rough rates, on the cautious side for the device: a wrong move there costs more than one not made.
_CPU_OPERATIONS_PER_THREAD = 4e10
_DEVICE_OPERATIONS_PER_UNIT = 5e10
_DEVICE_SERIAL_OPERATIONS = 1e7
_TRANSFER_BYTES = 5e9
_LAUNCH_SECONDS = 2e-5
# Below this, starting a driver and building for it would never be earned back.
_WORTHWHILE_SECONDS = 0.01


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
    parallel: float = 0
    serial: float = 0
    launches: float = 0
    backend: str | None = None  # the one that a callback prefers

    @staticmethod
    def of(whole: graph.Graph, arguments: Sequence[Any]) -> Workload:
        returned = sum(map(_bytes, [*whole.outputs, *whole.writes]))
        dtypes = {value.dtype.numpy.name for node in graph.all_nodes(whole.nodes) for value in node.inputs}
        workload = Workload(sorted(dtypes), sum(getattr(item, "nbytes", 0) for item in arguments) + returned)
        workload._count(whole.nodes, 1)
        return workload

    def _count(self, nodes: Sequence[graph.Node], repeats: int) -> None:
        for node in nodes:
            size = max(
                map(_size, node.inputs[1:] if node.consumed else node.inputs + node.outputs), default=1
            )
            match node:
                case graph.Call():
                    self._count(node.body, repeats)
                case graph.Control():
                    trips = index.typical(node.axis.extent) if isinstance(node, graph.For) else 1
                    for region in node.regions:
                        self._count(region.nodes, repeats * max(trips, 1))
                case graph.Map():
                    self.parallel += repeats * size * scalar.cost([node.element])
                case graph.Reduce() | graph.Update():
                    self.parallel += repeats * size
                    self.launches += repeats
                case graph.Scan() | graph.Scatter():
                    self.serial += repeats * size
                case graph.Callback():
                    self.backend = node.backend or self.backend
                    self.transferred += repeats * sum(map(_bytes, node.inputs + node.outputs))

    def pays_on(self, backend: Backend | None) -> bool:
        on_cpu = self.parallel / (_CPU_OPERATIONS_PER_THREAD * usable_processors())
        on_device = (
            self.transferred / _TRANSFER_BYTES
            + self.launches * _LAUNCH_SECONDS
            + self.serial / _DEVICE_SERIAL_OPERATIONS
        )
        if backend is not None:
            on_device += self.parallel / (_DEVICE_OPERATIONS_PER_UNIT * backend.target.parallelism)
        return on_cpu > max(on_device, _WORTHWHILE_SECONDS)


def _size(value: graph.Value) -> int:
    return index.typical(index.product(value.shape))


def _bytes(value: graph.Value) -> int:
    return _size(value) * value.dtype.size
