"""What one trace learns about the function's lists, for the next."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from jitcore.errors import UnsupportedError

Site = tuple[object, ...]  # the place in the user's code that makes a list


class ChangedListError(UnsupportedError):
    """A list that Python holds is changed where that would not be repeated at run time."""


@dataclass
class ListPlans:
    """Which lists one trace holds in arrays, and what it learns for the next. See `changing`."""

    forms: dict[Site, Any]  # of their items
    may_learn: bool
    sites: dict[int, tuple[object, Site]] = field(default_factory=dict)  # of the other lists
    wanted: set[Site] = field(default_factory=set)
    is_stale: bool = False  # whether an item did not fit its list
    checks: list[Callable[[], None]] = field(default_factory=list)  # for the end of the trace

    def refusal(self, items: object, reason: str) -> UnsupportedError:
        """The error for changing `items`, which notes that the next trace should hold it in arrays."""
        if not self.may_learn or id(items) not in self.sites:
            return UnsupportedError(reason)
        self.wanted.add(self.sites[id(items)][1])
        return ChangedListError(reason)
