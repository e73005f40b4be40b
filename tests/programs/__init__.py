"""Whole programs in everyday NumPy, for comparing compiled results with eager ones."""

from . import dense, dynamic, fractals, networks, particles, pde, sparse, spectral, statistics  # noqa: F401
from .catalogue import PROGRAMS, Program

__all__ = ["PROGRAMS", "Program"]
