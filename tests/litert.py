"""LiteRT as an independent oracle. It runs in a child process, since it may crash on a model it dislikes."""

import concurrent.futures
import functools
import multiprocessing

import numpy as np


def _invoke(content, inputs, optimized, delegated):
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES if optimized else OpResolverType.BUILTIN_REF
    kernels = OpResolverType.AUTO if delegated else kernels  # with XNNPACK
    interpreter = Interpreter(model_content=content, experimental_op_resolver_type=kernels)
    for details, array in zip(interpreter.get_input_details(), inputs, strict=True):
        if -1 in details["shape_signature"]:
            interpreter.resize_tensor_input(details["index"], array.shape)
    interpreter.allocate_tensors()
    for details, array in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(details["index"], array)
    interpreter.invoke()
    # LiteRT refuses to hand out a tensor without elements.
    outputs = tuple(
        np.asarray(interpreter.get_tensor(item["index"]))
        if item["shape"].all()
        else np.empty(item["shape"], item["dtype"])
        for item in interpreter.get_output_details()
    )
    return outputs[0] if len(outputs) == 1 else outputs


@functools.cache
def _child():
    return concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def run_litert(path, *inputs, optimized=False, delegated=False):
    try:
        return _child().submit(_invoke, path.read_bytes(), inputs, optimized, delegated).result(timeout=120)
    except concurrent.futures.BrokenExecutor:
        _child.cache_clear()
        raise
