"""What is timed: each workload is NumPy code, written once against an array namespace so JAX can run it."""

from dataclasses import dataclass

import numpy as np


def gelu(np, x):
    return 0.5 * x * (1 + np.tanh(0.7978845608028654 * (x + 0.044715 * x**3)))


def softmax(np, x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def matmul(np, a, b):
    return a @ b


def dense(np, x, w, b):
    return np.maximum(x @ w + b, 0)


@dataclass(frozen=True)
class Workload:
    function: object
    shapes: tuple
    contenders: tuple
    dtype: str = "float32"

    @property
    def name(self):
        return f"{self.function.__name__} {' '.join('x'.join(map(str, shape)) for shape in self.shapes)}"

    def arguments(self):
        generator = np.random.default_rng(0)
        return [generator.standard_normal(shape, self.dtype) for shape in self.shapes]


ARRAY_PEERS, BLAS_PEERS = ("llvm", "jax", "numpy"), ("llvm", "numpy", "jax")
CPU = [
    *(Workload(gelu, ((size,),), ARRAY_PEERS) for size in (1000, 100_000, 10_000_000)),
    *(Workload(softmax, (shape,), ARRAY_PEERS) for shape in ((10, 100), (100, 1000), (10_000, 1000))),
    *(Workload(matmul, ((size, size),) * 2, BLAS_PEERS) for size in (256, 1024)),
    Workload(dense, ((1001, 777), (777, 300), (300,)), BLAS_PEERS),
]
# "copy" moves the first argument on the device: the floor for a kernel that reads and writes as much.
GPU = [
    Workload(gelu, ((1 << 28,),), ("opencl", "copy", "jax-gpu")),
    Workload(gelu, ((1024,),), ("opencl", "jax-gpu")),
    *(
        Workload(softmax, (shape,), ("opencl", "copy", "jax-gpu"))
        for shape in ((32768, 4096), (131_072, 1000), (100_003, 1501))
    ),
    Workload(matmul, ((4096, 4096),) * 2, ("opencl", "jax-gpu")),
]
