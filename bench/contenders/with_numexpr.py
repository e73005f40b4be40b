"""numexpr, for the workloads that are mostly one elementwise expression."""

import numexpr

from ..ports import numexpr_ports
from .base import Contender, Form, UnsuitedError


class Numexpr(Contender):
    version = numexpr.__version__

    def forms(self, case):
        port = getattr(numexpr_ports, case.workload.function.__name__, None)
        if port is None:
            raise UnsuitedError("it is not mostly elementwise")
        yield Form(port, case.arguments())
