"""Runs cases under Oclgrind: `oclgrind python -m tests.gpu.simulated NAME...`.

Tensor core instructions are replaced by what NVIDIA's manual says that they do, through local memory.
"""

import sys
from unittest import mock

import numpy as np

import jitcore
from jitcore.backends.opencl import backend as opencl
from jitcore.backends.opencl import ptx

from .cases import CASES, NVIDIA_CASES

SCRATCH = "__local double posted[GROUP_SIZE * 6]; __local uint words[GROUP_SIZE * 6];"
EMULATION = r"""
#define LANE (get_local_id(0) % 32)
#define WARP (get_local_id(0) - LANE)
#define SYNC barrier(CLK_LOCAL_MEM_FENCE)
#define HALVES(lane) ((__local ushort *)(words + (WARP + (lane)) * 6))
#define POST_ROW(source) SYNC; for (int k = 0; k < 4; k++) words[get_local_id(0) * 6 + k] = (source)[k]; SYNC;
#define LOAD_ROWS(target, source) { POST_ROW(source) \
    for (int m = 0; m < 4; m++) (target)[m] = words[(WARP + 8 * m + LANE / 4) * 6 + LANE % 4]; }
#define LOAD_COLUMNS(target, source) { POST_ROW(source) for (int m = 0; m < 4; m++) (target)[m] = \
    HALVES(8 * m + LANE % 4 * 2)[LANE / 4] | (uint)HALVES(8 * m + LANE % 4 * 2 + 1)[LANE / 4] << 16; }
#define MULTIPLY(sums, left, right, memory, depth, read) { SYNC; \
    for (int k = 0; k < 6; k++) memory[get_local_id(0) * 6 + k] = k < 4 ? (left)[k] : (right)[k - 4]; SYNC; \
    for (int c = 0; c < 4; c++) for (int k = 0; k < depth; k++) { \
        const int pair = k / (depth / 8), part = k % (depth / 8); \
        (sums)[c] += read(LANE / 4 * 4 + pair % 4, c / 2 + pair / 4 * 2, part) \
            * read((LANE % 4 * 2 + c % 2) * 4 + pair % 4, 4 + pair / 4, part); } }
#define SWAP_LANES(value, mask) { SYNC; words[get_local_id(0)] = as_uint(value); SYNC; \
    value = as_float(words[get_local_id(0) ^ mask]); }
#define START_COPY(target, source) vstore4(vload4(0, source), 0, target)
#define FINISH_COPIES()
#define READ_F64(lane, word, part) posted[(WARP + lane) * 6 + word]
#define READ_F16(lane, word, part) vload_half((word) * 2 + part, (__local half *)HALVES(lane))
#define READ_BF16(lane, word, part) as_float((uint)HALVES(lane)[(word) * 2 + part] << 16)
#define MULTIPLY_F64(sums, left, right) MULTIPLY(sums, left, right, posted, 8, READ_F64)
#define MULTIPLY_F16(sums, left, right) MULTIPLY(sums, left, right, words, 16, READ_F16)
#define MULTIPLY_BF16(sums, left, right) MULTIPLY(sums, left, right, words, 16, READ_BF16)
"""


def emulated(*arguments, original=opencl.kernel_source):
    source, options = original(*arguments)
    return source.replace(")\n{\n", f")\n{{\n{SCRATCH}\n") if EMULATION in source else source, options


def main(names):
    backend = jitcore.to_device(np.zeros(1)).backend
    assert "Oclgrind" in backend.description, backend.description
    with (
        mock.patch.object(ptx, "definition", lambda _: EMULATION),
        mock.patch.object(opencl, "kernel_source", emulated),
        np.errstate(all="ignore"),
    ):
        for name in names:
            print(name, flush=True)
            case = (CASES | NVIDIA_CASES)[name]
            with case.settings():
                missing = case.check(backend)
            assert not missing, f"the kernels of {name} lack {missing}"


if __name__ == "__main__":
    main(sys.argv[1:])
