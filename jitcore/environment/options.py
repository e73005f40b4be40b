"""Sets of options, and the layers of them that are in force for a call."""

from __future__ import annotations

import contextvars
import logging
import os
import sys
import weakref
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

from jitcore.environment.opencl import CLEnvironmentOptions
from jitcore.environment.tags import Tag
from jitcore.errors import error_like

_PREFIX = "JITCORE_"
logger = logging.getLogger("jitcore")


def debug_level() -> int:
    """JITCORE_DEBUG: 1 prints each decision, verifies the IR and keeps whole tracebacks; 2 prints the IR."""
    text = os.environ.get("JITCORE_DEBUG", "").strip() or "0"
    if text not in ("0", "1", "2"):
        raise error_like(ValueError, f"JITCORE_DEBUG cannot be {text!r}: it must be 0, 1 or 2")
    return int(text)


def _as_tag(key: Tag | str) -> Tag:
    name = key.name if isinstance(key, Tag) else str(key).upper()
    if name not in Tag.__members__:
        import difflib  # only a mistake needs it

        hints = "".join(
            f"; did you mean {hint.lower()}?" for hint in difflib.get_close_matches(name, Tag.__members__, 1)
        )
        raise error_like(TypeError, f"{key} is not an environment option{hints}")
    return Tag[name]


def identity_of(value: object) -> object:
    """What tells one value of a tag from another. Handles of other APIs need not be comparable."""
    is_plain = type(value).__module__.partition(".")[0] in ("jitcore", "pathlib", "pyopencl")
    return value if is_plain or isinstance(value, int | str | tuple) else id(value)


class EnvironmentOptions(Mapping[Tag, Any]):
    """Values by tag, checked when the set is built. None leaves a tag unset.

    Handles that a backend created for these options are published here, and read like the rest.
    """

    def __init__(
        self,
        options: Mapping[Any, Any] | Iterable[tuple[Any, Any]] = (),
        /,
        *,
        origin: str = "",
        **named: Any,
    ) -> None:
        self.origin = origin
        self.given: dict[Tag, Any] = {}
        self.published: dict[Tag, Any] = {}
        self.used_device = False
        for key, value in [*(options.items() if isinstance(options, Mapping) else options), *named.items()]:
            tag = _as_tag(key)
            name = origin + tag.name if origin == _PREFIX else tag.name.lower()
            if tag in self.given:
                raise error_like(ValueError, f"{name} is set twice")
            try:
                self.given.update({} if value is None else {tag: tag.check(value)})
            except (TypeError, ValueError, KeyError) as error:
                kind = TypeError if isinstance(error, TypeError) else ValueError
                raise error_like(kind, f"{name} cannot be {value!r}: {error}") from None

    def get_option(self, tag: Tag | str) -> Any:
        tag = _as_tag(tag)
        if tag not in self.given and tag not in self.published:
            raise error_like(KeyError, f"the environment option {tag.name} is not set")
        return self.get_options()[tag]

    def get_options(self) -> dict[Tag, Any]:
        return self.published | self.given

    __getitem__ = get_option

    def __iter__(self) -> Iterator[Tag]:
        return iter(self.get_options())

    def __len__(self) -> int:
        return len(self.get_options())

    def __eq__(self, other: object) -> bool:
        """Whether code compiled under one set may serve the other, which then learns of no handles."""
        if not isinstance(other, EnvironmentOptions) or self.published or other.published:
            return self is other
        return self.key(Tag) == other.key(Tag)

    def key(self, tags: Iterable[Tag]) -> tuple[object, ...]:
        return tuple((tag, identity_of(self.given[tag])) for tag in tags if tag in self.given)

    def __repr__(self) -> str:
        return (
            f"EnvironmentOptions({', '.join(f'{tag.name.lower()}={value!r}' for tag, value in self.items())})"
        )

    def log(self, level: int, message: str) -> None:
        """Logs to the "jitcore" logger. A minimum severity among the options takes the place of its level."""
        if debug_level():
            print(f"jitcore: {message}", file=sys.stderr)
        severity = self.given.get(Tag.MIN_LOGGER_SEVERITY)
        if logger.isEnabledFor(level) if severity is None else level >= severity:
            logger.handle(logger.makeRecord(logger.name, level, __file__, 0, message, (), None))


# The options of the enclosing `with` blocks, outermost first. Each thread and task has its own.
entered: contextvars.ContextVar[tuple[EnvironmentOptions, ...]] = contextvars.ContextVar(
    "jitcore_environments", default=()
)


class Environment:
    """Options for the calls made inside `with` it, or for a function or model that is given it as `env`.

    `options` is an `EnvironmentOptions`, a mapping from tags, or a `CLEnvironmentOptions`.
    """

    def __init__(
        self,
        options: Mapping[Any, Any] | Iterable[tuple[Any, Any]] | CLEnvironmentOptions = (),
        /,
        **named: Any,
    ) -> None:
        if isinstance(options, CLEnvironmentOptions):
            options = {Tag.CL_ENVIRONMENT_OPTIONS: options}
        given = options.given if isinstance(options, EnvironmentOptions) else options
        self.options = EnvironmentOptions(given, origin="the environment", **named)
        self._finalizer = weakref.finalize(self, _destroy, self.options)

    def get_option(self, tag: Tag | str) -> Any:
        return self.options.get_option(tag)

    def get_options(self) -> dict[Tag, Any]:
        return self.options.get_options()

    def close(self) -> None:
        """Lets go of the device, and calls the destroy callback if one was used.

        This also happens when the environment is collected, or the process ends.
        """
        self._finalizer()

    def __reduce__(self) -> tuple[Any, ...]:
        return Environment, ({tag.name: value for tag, value in self.options.given.items()},)

    def __enter__(self) -> Self:
        entered.set((*entered.get(), self.options))
        return self

    def __exit__(self, *error: object) -> None:
        entered.set(entered.get()[:-1])

    def __repr__(self) -> str:
        return repr(self.options).replace("Options(", "(", 1)


def _destroy(options: EnvironmentOptions) -> None:
    callback = options.given.get(Tag.CALLBACK_ON_GPU_ENV_DESTROY)
    was_used, options.published = options.used_device, {}
    if callback and was_used:
        callback(options.given.get(Tag.CALLBACK_USER_DATA_ON_GPU_ENV_DESTROY))


def as_environment(env: Any) -> Environment | None:
    return env if env is None or isinstance(env, Environment) else Environment(env)


def layers_for(env: Environment | None) -> list[EnvironmentOptions]:
    """The options in force, from the strongest to the weakest."""
    named = (
        (key.upper().removeprefix(_PREFIX), key) for key in os.environ if key.upper().startswith(_PREFIX)
    )
    variables = {name: os.environ[key].strip() or None for name, key in named if name in Tag.__members__}
    return [
        *([env.options] if env else []),
        *reversed(entered.get()),
        EnvironmentOptions(variables, origin=_PREFIX),
    ]


def merged(layers: Iterable[EnvironmentOptions]) -> EnvironmentOptions:
    result = EnvironmentOptions()
    for layer in layers:
        result.given = layer.given | result.given
    return result
