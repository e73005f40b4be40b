"""The benchmarks time only right answers, and their workloads keep compiling."""

import numpy as np
import pytest

import jitcore
from bench import references, summary
from bench.workloads import ARRAY_CLASSES, WORKLOADS, Case

ARRAYS = [name for name, workload in WORKLOADS.items() if workload.category in ARRAY_CLASSES]


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ARRAYS)
def test_workload_matches_numpy(name, backend, tmp_path):
    case = Case(name, "tiny", WORKLOADS[name].dtypes[0])
    result = jitcore.jit(case.workload.function, backend=backend, strict=True)(*case.arguments())
    arrays = [np.asarray(item) for item in references.leaves(result)]
    references.check(case.workload, arrays, references.reference(case, tmp_path))


@pytest.mark.parametrize(
    "spoil",
    [
        lambda y: y * 1.001,
        lambda y: y.astype("float64"),
        lambda y: y[1:],
        lambda y: np.append(y[1:], y[:1] * np.nan),
    ],
    ids=["inaccurate", "other precision", "other shape", "shifted"],
)
def test_a_wrong_answer_is_refused(spoil, tmp_path):
    case = Case("gelu", "tiny", "float32")
    right, expected = case.workload.function(*case.arguments()), references.reference(case, tmp_path)
    references.check(case.workload, [right], expected)
    with pytest.raises(references.WrongAnswerError):
        references.check(case.workload, [spoil(right)], expected)


def test_scores_use_the_fastest_peer_and_the_higher_floor():
    entries = {name: {"seconds": time} for name, time in {"llvm": 2, "auto": 1, "jax": 6, "numpy": 9}.items()}
    entries["torch"] = {"status": "failed"}
    row = {"size": "large", "dtype": "float32", "bytes": 100, "operations": 10, "entries": entries}
    score = summary.score(row, "llvm", {"large": 100, "float32": 40})
    assert score == {"rival": "jax", "ratio": 3, "floor": 1, "of_floor": 0.5}
