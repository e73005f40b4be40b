"""A jitted function that was read from an instance."""

from __future__ import annotations

import functools
import types
from typing import Any


# Like a bound method, except that `explain`, `trace` and `verify` get the instance as well.
class Method(functools.partial[Any]):
    @property
    def __wrapped__(self) -> Any:
        return types.MethodType(self.func, self.args[0])

    __doc__ = property(lambda self: self.func.__doc__)

    def __getattr__(self, name: str) -> Any:
        member = getattr(self.func, name)
        return functools.partial(member, *self.args) if name in ("explain", "trace", "verify") else member

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Method) and bool(self.__wrapped__ == other.__wrapped__)

    def __hash__(self) -> int:
        return hash(self.__wrapped__)
