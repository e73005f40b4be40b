"""torch.compile on placed tensors, for static shapes. Scalars are constants."""

import os

import torch
import torch._inductor.config

from ..ports import torch_ports
from .base import Contender, Form, placed, port_of


class Torch(Contender):
    version = torch.__version__

    def __init__(self, name, device, cache):
        super().__init__(name, device, cache)
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(cache / "torch")
        os.environ["TRITON_CACHE_DIR"] = str(cache / "triton")
        # No pool of compiling processes, which would not be suspended with this one.
        torch._inductor.config.compile_threads = 1
        torch.set_grad_enabled(False)
        torch.set_float32_matmul_precision("highest")
        torch.backends.cudnn.allow_tf32 = False
        self.place = torch.empty(0, device="cuda" if device == "gpu" else "cpu").device

    def forms(self, case):
        port = port_of(case, torch_ports, torch)
        if port not in torch_ports.CALLED_DIRECTLY:
            port = torch.compile(port, dynamic=False, fullgraph=True)
        yield Form(port, placed(case, lambda array: torch.from_numpy(array).to(self.place)))

    def wait(self, result):
        if self.device == "gpu":
            torch.cuda.synchronize()

    def fetch(self, array):
        return array.cpu().numpy()

    def release(self):
        torch.compiler.reset()
        torch.cuda.empty_cache()
