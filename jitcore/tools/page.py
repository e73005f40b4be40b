"""An explanation as HTML. Names come from users' code and model files, so every one is escaped."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape

from jitcore.explain import Explanation, lines_of
from jitcore.tools import drawing

# Colours are inherited or translucent, to suit light and dark notebooks alike.
_STYLE = """
.jitcore { font-family: sans-serif; line-height: 1.4 }
.jitcore summary { cursor: pointer }
.jitcore details details { margin-left: 16px }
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
            is_open = title in ("fallbacks", "recompiles")
            parts.append(_folded(f"{title}: {len(entries)}", _verbatim(entries), is_open))
    if sources := [_folded(item.title, _verbatim(lines_of(item))) for item in explanation.listings]:
        parts.append(_folded(f"sources: {len(sources)}", "".join(sources)))
    return f'<div class="jitcore">{"".join(parts)}</div>'


def _verbatim(lines: Sequence[str]) -> str:
    return "<pre>" + escape("\n".join(lines)) + "</pre>"


def _folded(title: str, markup: str, is_open: bool = False) -> str:
    opened = ' open=""' * is_open
    return f"<details{opened}><summary>{escape(title)}</summary>{markup}</details>"
