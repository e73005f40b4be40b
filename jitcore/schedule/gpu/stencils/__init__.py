"""Stencils on a GPU: several time steps, or a whole pipeline, for one pass over memory.

A group holds a tile of every field in registers, a block of points in each item, and items pass the edges of
their blocks through local memory. What the tile's own edges lack spoils a margin that grows with every step,
so tiles overlap by that much. Each point is computed by the same operations as before.
"""
