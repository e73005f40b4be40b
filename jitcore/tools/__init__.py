"""Ways to see what compiled code does: drawings, profiles, timings, and comparisons with NumPy."""
