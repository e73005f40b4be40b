"""The report of what a call compiles to."""

from __future__ import annotations

import textwrap
from dataclasses import dataclass, field

from jitcore.backends.base import Backend, Executable, Listing
from jitcore.ir.graph import Callback, Graph, all_nodes
from jitcore.ir.loop import LoopProgram
from jitcore.ir.origin import operation_names
from jitcore.ir.printer import Printer


def lines_of(listing: Listing) -> list[str]:
    options = [f"build options: {' '.join(listing.options)}"] if listing.options else []
    return [*options, listing.source.rstrip()]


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
    recompiles: tuple[str, ...] = ()
    graph: Graph | None = field(default=None, compare=False)
    program: LoopProgram | None = field(default=None, compare=False)

    @staticmethod
    def of(
        whole: Graph, backend: Backend, reason: str, program: LoopProgram, executable: Executable
    ) -> Explanation:
        callbacks = [node for node in all_nodes(whole.nodes) if isinstance(node, Callback)]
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
            graph=whole,
            program=program,
        )

    @property
    def headline(self) -> str:
        where = f"on {self.backend} ({self.reason})" if self.backend else "in NumPy"
        return f"{self.function} runs {where}"

    def sections(self) -> dict[str, tuple[str, ...]]:
        """The entries under each title. A kernel's has its number, and the operations fused into it."""
        kernels = tuple(
            f"#{number} {kernel.name}"
            + (f" ({', '.join(names)})" if (names := operation_names(kernel.operations)) else "")
            for number, kernel in enumerate(self.program.kernels if self.program else ())
        )
        titles = ("copies", "workspace", "library_calls", "fallbacks", "recompiles")
        return {"kernels": kernels} | {title.replace("_", " "): getattr(self, title) for title in titles}

    def summary(self) -> str:
        """The report without the generated source."""
        lines = [self.headline]
        for title, entries in self.sections().items():
            lines += [
                f"{title}: {len(entries) or 'none'}",
                *(textwrap.indent(entry, "  ") for entry in entries),
            ]
        return "\n".join(lines)

    def __str__(self) -> str:
        lines = [self.summary()]
        for listing in self.listings:
            lines += ["", f"--- {listing.title}", *lines_of(listing)]
        return "\n".join(lines)

    __repr__ = __str__

    def html(self) -> str:
        """The report with a drawing of the graph, as HTML that has no script and loads nothing."""
        from jitcore.tools.page import page  # which programs that show no page need not import

        return page(self)

    _repr_html_ = html
