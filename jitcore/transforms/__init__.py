"""Passes from graphs to graphs. Each returns a new graph and leaves its input as it was."""
