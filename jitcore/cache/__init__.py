"""Compiled programs on disk, keyed by what was traced and never by the text of its source."""
