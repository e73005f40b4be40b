"""The `jitcore` command."""

from jitcore.cli.commands import main

__all__ = ["main"]
