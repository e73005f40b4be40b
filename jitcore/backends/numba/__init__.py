"""The portable CPU backend: the loop IR as Python, compiled by Numba."""
