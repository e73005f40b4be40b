"""LiteRT with XNNPACK, which is its default delegate, at each thread count that is worth a try."""

import functools
import importlib.metadata

from ai_edge_litert.interpreter import Interpreter

from jitcore.target import usable_processors

from .base import Contender, Form


def _invoke(interpreter, inputs, outputs, *arrays):
    for index, array in zip(inputs, arrays, strict=True):
        interpreter.set_tensor(index, array)
    interpreter.invoke()
    return [interpreter.get_tensor(index) for index in outputs]


class LiteRT(Contender):
    version = importlib.metadata.version("ai-edge-litert")

    def forms(self, case):
        most = usable_processors()
        for threads in sorted({most, *(1 << power for power in range(most.bit_length()))}):
            interpreter, arrays = Interpreter(str(case.workload.model), num_threads=threads), case.arguments()
            for details, array in zip(interpreter.get_input_details(), arrays, strict=True):
                if tuple(details["shape"]) != array.shape:
                    interpreter.resize_tensor_input(details["index"], array.shape)
            interpreter.allocate_tensors()
            inputs = [details["index"] for details in interpreter.get_input_details()]
            outputs = [details["index"] for details in interpreter.get_output_details()]
            yield Form(functools.partial(_invoke, interpreter, inputs, outputs), arrays, f"{threads} threads")
