"""An explanation as HTML. Names come from users' code and model files, so every one is escaped."""

from __future__ import annotations

from html import escape

from jitcore.explain import Explanation
from jitcore.tools import drawing

# Colours are inherited or translucent, to suit light and dark notebooks alike.
_STYLE = """
.jitcore { font-family: sans-serif; line-height: 1.4 }
.jitcore summary { cursor: pointer }
.jitcore pre { margin: 4px 0 8px 16px; padding: 6px; background: #8881; overflow: auto; max-height: 40em }
.jitcore .drawing { overflow: auto; max-height: 60em }
"""
_LEGEND = "Orange values pass through memory; grey ones stay inside a kernel."


def page(explanation: Explanation) -> str:
    parts = [f"<style>{_STYLE}{drawing.STYLE}</style>", f"<p><b>{escape(explanation.headline)}</b></p>"]
    if explanation.graph and explanation.program:
        picture = drawing.draw(explanation.graph, explanation.program.kernels)
        parts.append(f'<div class="drawing">{picture}</div><p><small>{_LEGEND}</small></p>')
    for title, entries in explanation.sections().items():
        if entries:
            parts.append(_folded(f"{title}: {len(entries)}", entries, title in ("fallbacks", "recompiles")))
    for listing in explanation.listings:
        options = (f"build options: {' '.join(listing.options)}",) if listing.options else ()
        parts.append(_folded(f"source: {listing.title}", (*options, listing.source.rstrip()), False))
    return f'<div class="jitcore">{"".join(parts)}</div>'


def _folded(title: str, lines: tuple[str, ...], is_open: bool) -> str:
    text = escape("\n".join(lines))
    opened = ' open=""' * is_open
    return f"<details{opened}><summary>{escape(title)}</summary><pre>{text}</pre></details>"
