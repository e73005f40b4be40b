"""The report of what a call compiles to."""

from __future__ import annotations

import textwrap
from dataclasses import dataclass

from jitcore.backends.base import Backend, Executable, Listing
from jitcore.ir import graph
from jitcore.ir.loop import LoopProgram
from jitcore.ir.printer import Printer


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
            tuple(kernel.name for kernel in program.kernels if kernel.only_copies),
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
