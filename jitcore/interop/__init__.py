"""How jitcore meets other libraries: their tensors, their processes, and NumPy on device arrays."""
