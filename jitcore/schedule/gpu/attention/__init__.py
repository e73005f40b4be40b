"""A product, a softmax of its rows and a product with those, in one kernel that never stores the rows.

A warp takes 16 rows through the keys a tile at a time, and rescales its sums whenever their maximum grows. It
is for tensor cores and float32; elsewhere the three stages are kernels of their own.
"""
