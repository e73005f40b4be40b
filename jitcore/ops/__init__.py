"""The operator library: NumPy's functions and Circle's operators, each defined once over the primitives.

Each Circle operator is an attribute, under its builtin name in lower case: `jitcore.ops.conv_2d`. So are the
enums of their options. The families are imported when the first of these is asked for.
"""

from __future__ import annotations

import importlib
import importlib.util
from typing import Any


def _exports() -> dict[str, Any]:
    operators = importlib.import_module("jitcore.ops.catalogue").circle_operators()
    enums = importlib.import_module("jitcore.ops.options").Choice.__subclasses__()
    subgraphs = importlib.import_module("jitcore.ops.subgraphs")
    operators = operators | {"if_": subgraphs.if_, "while_": subgraphs.while_}
    return {name.lower(): item for name, item in operators.items()} | {item.__name__: item for item in enums}


def __getattr__(name: str) -> Any:
    # `from jitcore.ops import shapes` asks here first, possibly while another family is half imported.
    is_candidate = name.isidentifier() and not name.startswith("_")
    if not is_candidate or importlib.util.find_spec(f"{__name__}.{name}") or name not in _exports():
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return globals().setdefault(name, _exports()[name])


def __dir__() -> list[str]:
    return sorted({*_exports(), *globals()})
