"""The workloads as each peer's users would write them, where that differs from NumPy. Names match."""
