"""The report of what a call compiles to."""

from __future__ import annotations

import textwrap
from dataclasses import dataclass

from jitcore.backends.base import Backend, Executable, Listing
from jitcore.ir import graph
from jitcore.ir.buffer import Space
from jitcore.ir.expr import Load
from jitcore.ir.loop import Kernel, LoopProgram, Move
from jitcore.ir.printer import Printer
from jitcore.ir.statement import Assign, Store, all_statements


@dataclass(frozen=True)
class Explanation:
    """Print it for the whole story. `kernels` names each kernel by its family and source line."""

    function: str
    backend: str | None = None
    reason: str = ""
    kernels: tuple[str, ...] = ()
    copies: tuple[str, ...] = ()
    workspace: tuple[str, ...] = ()
    library_calls: tuple[str, ...] = ()
    fallbacks: tuple[str, ...] = ()
    listings: tuple[Listing, ...] = ()

    @staticmethod
    def of(
        whole: graph.Graph, backend: Backend, reason: str, program: LoopProgram, executable: Executable
    ) -> Explanation:
        callbacks = [node for node in graph.all_nodes(whole.nodes) if isinstance(node, graph.Callback)]
        printer = Printer()
        return Explanation(
            whole.name,
            backend.name,
            f"{backend.description}: {reason}",
            tuple(kernel.name for kernel in program.kernels),
            tuple(kernel.name for kernel in program.kernels if _only_copies(kernel)),
            tuple(
                f"{printer.expression(slot.size)} bytes for {', '.join(b.name for b in slot.buffers)}"
                for slot in program.workspace
            ),
            tuple(f"{node.position}: {node.description}" for node in callbacks if not node.fallback),
            tuple(f"{node.position}: {node.description}" for node in callbacks if node.fallback),
            executable.listings,
        )

    def __str__(self) -> str:
        lines = [
            f"{self.function} runs on {self.backend} ({self.reason})"
            if self.backend
            else f"{self.function} runs in NumPy"
        ]
        for title in ("kernels", "copies", "workspace", "library_calls", "fallbacks"):
            entries = getattr(self, title)
            lines += [
                f"{title.replace('_', ' ')}: {len(entries) or 'none'}",
                *(textwrap.indent(entry, "  ") for entry in entries),
            ]
        for listing in self.listings:
            options = [f"build options: {' '.join(listing.options)}"] if listing.options else []
            lines += ["", f"--- {listing.title}", *options, listing.source.rstrip()]
        return "\n".join(lines)

    __repr__ = __str__


def _only_copies(kernel: Kernel) -> bool:
    statements = list(all_statements(kernel.body))
    stored = [item.value for item in statements if isinstance(item, Store)]
    loaded = all(
        isinstance(value, Load)
        and (value.buffer.space is not Space.PRIVATE or any(isinstance(item, Move) for item in statements))
        for value in stored
    )
    return (
        bool(stored)
        and loaded
        and kernel.family == "pointwise"
        and not any(isinstance(item, Assign) and any(v.buffers for v in item.values) for item in statements)
    )
