"""The whole programs of the test corpus at their realistic sizes, against eager NumPy."""

from tests.programs import PROGRAMS

from .catalogue import WORKLOADS, Workload

for program in PROGRAMS:
    WORKLOADS[f"program_{program.name}"] = Workload(
        f"program_{program.name}",
        "programs",
        program.function,
        lambda data, make=program.make_arguments: make(True),
        {"own": ()},
        dtypes=("own",),
        spoils=True,
        peers=("numpy",),
    )
