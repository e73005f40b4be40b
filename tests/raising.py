"""Functions with `assert`, which pytest would rewrite if they were in a test module."""


def asserts_positive(x):
    for i in range(len(x)):
        assert x[i] > 0, f"element {i} is {x[i]:.1f}"
    return x.sum()


def asserts_rank(x):
    assert x.ndim == 2, "need a matrix"
    return x.T
