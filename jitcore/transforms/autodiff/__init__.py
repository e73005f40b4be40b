"""Derivatives of regions: `forward` for tangents and `reverse` for cotangents.

A complex number counts as two real ones, so the cotangent of `x + iy` is `d/dx + i d/dy`.
"""
