"""Threads and vector lanes."""
