"""Symbolic arrays that record NumPy's operations, views and writes as a graph."""
