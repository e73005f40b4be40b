"""The types and shapes that a NumPy or SciPy function will return, found without the real data.

A function is called once on dummy data. That only tells the truth for those listed here, whose results
have types and shapes that follow from the types and shapes of their arguments.
"""

from __future__ import annotations

import copy
import sys
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jitcore.errors import UnsupportedError, error_like
from jitcore.frontend.objects import is_generator, world
from jitcore.frontend.packages import package_of
from jitcore.frontend.text import map_members, members_of
from jitcore.ir import graph, index
from jitcore.ir.dtypes import DType, dtype_of
from jitcore.ir.expr import Index, variables_of
from jitcore.tracing import primitives
from jitcore.tracing.array import Array, Kind
from jitcore.tracing.merging import Form, is_number

Fill = Callable[[Sequence[Any]], Any]
Predictor = Callable[[Fill, list[Array]], Any]

_TRANSFORMS = "fft ifft fft2 ifft2 fftn ifftn rfft irfft rfft2 irfft2 rfftn irfftn hfft ihfft"
_LIBRARY_CALLS = {
    "numpy": "polyfit",
    "numpy.fft": f"{_TRANSFORMS} fftshift ifftshift fftfreq rfftfreq",
    "numpy.linalg": "cholesky cond cross det eig eigh eigvals eigvalsh inv lstsq matrix_norm matrix_power "
    "matrix_rank multi_dot norm pinv qr slogdet solve svd svdvals tensorinv tensorsolve vector_norm",
    "scipy.fft": f"{_TRANSFORMS} dct idct dst idst dctn idctn dstn idstn fftshift ifftshift",
    "scipy.linalg": "block_diag cho_factor cho_solve cho_solve_banded cholesky cholesky_banded circulant det "
    "eigh eigh_tridiagonal eigvals eigvalsh expm hankel hessenberg inv lu lu_factor lu_solve norm pinv pinvh "
    "polar qr rq solve solve_banded solve_toeplitz solve_triangular solveh_banded svd svdvals toeplitz",
}
_FALLBACKS = {
    "numpy": "argpartition argsort convolve corrcoef correlate cov cross digitize gradient i0 interp isin "
    "kron lexsort median nanmedian nanpercentile nanquantile packbits partition percentile "
    "polyadd polyder polyint polysub polyval "
    "quantile searchsorted sinc sort sort_complex trapezoid unpackbits unwrap vander",
    "numpy.polynomial.chebyshev": "chebfit chebval",
    "numpy.polynomial.legendre": "legfit legval",
    "numpy.polynomial.polynomial": "polyfit polyval",
    "scipy.integrate": "cumulative_trapezoid simpson trapezoid",
    "scipy.ndimage": "convolve convolve1d correlate correlate1d gaussian_filter gaussian_filter1d laplace "
    "binary_closing binary_dilation binary_erosion binary_opening distance_transform_edt label shift "
    "map_coordinates maximum_filter median_filter minimum_filter sobel uniform_filter uniform_filter1d",
    "scipy.signal": "convolve convolve2d correlate correlate2d fftconvolve filtfilt hilbert lfilter medfilt "
    "decimate detrend oaconvolve periodogram resample savgol_filter sosfilt sosfiltfilt spectrogram welch",
    "scipy.spatial.distance": "cdist pdist",
    "scipy.special": "log_softmax logsumexp softmax",
    "scipy.stats": "entropy gmean hmean iqr kurtosis median_abs_deviation rankdata sem skew trim_mean zscore",
}
_DISTRIBUTION_METHODS = ("cdf", "isf", "logcdf", "logpdf", "logpmf", "logsf", "pdf", "pmf", "ppf", "sf")
_TRIED_SIZES = 301, 338
_NOT_DRAWS = ("bytes", "get_state", "set_state", "spawn")
# These make a function write to an argument, or let the data decide a shape.
_REFUSED_OPTIONS = ("out", "output", "overwrite", "where", "subset_by_value", "select", "full")


def _unchanged(shape: graph.Shape) -> list[graph.Shape]:
    return [shape]


# For calls of NumPy with nothing but these arrays, the shapes of the results: sizes may then stay symbolic.
_SHAPE_RULES: dict[str, Callable[..., list[graph.Shape]]] = {
    **dict.fromkeys(["inv", "cholesky", "fft", "ifft", "fft2", "ifft2", "fftn", "ifftn"], _unchanged),
    **dict.fromkeys(["rfft", "rfft2", "rfftn"], lambda a: [(*a[:-1], a[-1] // 2 + 1)]),
    "det": lambda a: [a[:-2]],
    "slogdet": lambda a: [a[:-2], a[:-2]],
    "eigh": lambda a: [a[:-1], a],
    "eigvalsh": lambda a: [a[:-1]],
    "solve": lambda a, b: [
        (*a[:-2], *b) if len(b) == 1 else (*primitives.broadcast_shapes(a[:-2], b[:-2]), *b[-2:])
    ],
}


@dataclass(frozen=True)
class Prediction:
    dtype: DType
    shape: graph.Shape
    kind: Kind
    is_guess: bool = False  # whether the shape has to be checked at run time

    @property
    def fixed_shape(self) -> graph.Shape | None:
        return self.shape if all(isinstance(extent, int) for extent in self.shape) else None


def _is_listed(function: Any, table: dict[str, str]) -> bool:
    name = getattr(function, "__name__", "")
    return any(
        name in names.split() and getattr(sys.modules.get(module), name, None) is function
        for module, names in table.items()
        if name in names
    )


def is_library_call(function: Any) -> bool:
    return _is_listed(function, _LIBRARY_CALLS)


def is_of_distribution(owner: Any, method: Any) -> bool:
    """Whether `method` is a density or the like, and `owner` one of the distributions in `scipy.stats`."""
    name = getattr(owner, "name", None) if package_of(type(owner)) == "scipy" else None
    is_named = isinstance(name, str) and getattr(sys.modules.get("scipy.stats"), name, None) is owner
    return is_named and method.__name__ in _DISTRIBUTION_METHODS


def is_predictable(function: Any) -> bool:
    is_elementwise = isinstance(function, np.ufunc) and function.signature is None
    is_listed = is_library_call(function) or _is_listed(function, _FALLBACKS)
    return is_elementwise or is_listed or is_of_distribution(getattr(function, "__self__", None), function)


def is_random(function: Any) -> bool:
    return is_generator(getattr(function, "__self__", None)) and function.__name__ not in _NOT_DRAWS


def private_twin(method: Any) -> Any:
    """The same method of a copy of its generator, which can be tried without drawing from the original."""
    return getattr(copy.deepcopy(method.__self__), method.__name__)


def as_kind(array: Any, kind: Kind) -> Any:
    return array if kind is Kind.ARRAY else array[()] if kind is Kind.NUMPY_SCALAR else array.item()


def _dummy(shape: Sequence[int], dtype: DType) -> Any:
    """Positive, increasing, at most one, and well conditioned: acceptable to most functions."""
    data = np.ones(shape)
    if dtype.kind in "fc":
        data = np.cumsum(data).reshape(shape) / max(data.size, 1)
        data /= max(np.sum(data), 1) if len(shape) == 1 else max(shape, default=2)
    if len(shape) > 1:
        data += 2 * np.eye(shape[-2], shape[-1])
    data = np.asarray(data, dtype.numpy)
    data.flags.writeable = False
    return data


def _probe(function: Any, name: str, fill: Fill, dummies: list[Any]) -> Any:
    arguments, keywords = fill(dummies)
    for option, value in keywords.items():
        is_refused = option.startswith(_REFUSED_OPTIONS) and option != "full_matrices"
        if is_refused and value is not None and value is not False:
            raise UnsupportedError(f"{name} with `{option}` cannot be compiled")
    try:
        with warnings.catch_warnings(action="ignore"):
            result = function(*arguments, **keywords)
    except Exception as error:
        if isinstance(error, np.linalg.LinAlgError) and "dimension" in str(error):
            raise error_like(type(error), str(error)) from None
        raise UnsupportedError(f"the result of {name} cannot be predicted ({error})") from None

    def predict(item: Any) -> Prediction | None:
        if item is None:
            return None
        if is_number(item):
            return Prediction(Form.of(item).dtype, (), Form.of(item).kind)
        if type(item) is not np.ndarray or any(np.may_share_memory(item, dummy) for dummy in dummies):
            raise UnsupportedError(f"{name} returns a view of its argument, or what is not an array")
        return Prediction(dtype_of(item.dtype), item.shape, Kind.ARRAY)

    return map_members(predict, result)


def by_probing(function: Any, name: str) -> Predictor:
    def probe(fill: Fill, arrays: list[Array], open_sizes: list[Index], size: int) -> Any:
        dummies = []
        for array in arrays:
            if array.element_type.kind in "biu" and not array.ndim:
                array.concrete(f"an argument of {name}")  # it may be a size or an axis
            shape = [size if n in open_sizes else Array.of_index(n).__index__() for n in array.extents]
            dummies.append(_dummy(shape, array.element_type))
        arguments, keywords = fill(dummies)
        for item in members_of((arguments[2:], keywords)):
            if isinstance(item, np.ndarray) and item.dtype.kind in "iu" and item.ndim == 1:
                raise UnsupportedError(f"an array of integers may decide the shape that {name} returns")
        return _probe(function, name, fill, dummies)

    def predict(fill: Fill, arrays: list[Array]) -> Any:
        # The sizes of inputs can be compiled in. For those that the data decides, two are tried.
        inputs = [item.declaration for item in world().inputs.items]
        given = {*variables_of(n for item in inputs for n in item.value.shape), *(x.symbol for x in inputs)}
        open_sizes = [n for array in arrays for n in array.extents if not variables_of([n]) <= given]
        predicted = probe(fill, arrays, open_sizes, _TRIED_SIZES[0])
        if not open_sizes:
            return predicted
        larger = iter(members_of(probe(fill, arrays, open_sizes, _TRIED_SIZES[1])))

        def extent(small: Index, large: Index) -> Index:
            if small != large and large - small != _TRIED_SIZES[1] - _TRIED_SIZES[0]:
                raise UnsupportedError(
                    f"the shape that {name} returns depends on a size that the data decides"
                )
            return (
                small
                if small == large
                else index.plain(index.maximum(open_sizes[0] + small - _TRIED_SIZES[0], 0))
            )

        def guess(item: Prediction | None) -> Prediction | None:
            other = next(larger)
            return item and replace(item, shape=tuple(map(extent, item.shape, other.shape)), is_guess=True)

        return map_members(guess, predicted)

    return predict


def _with_shapes(predicted: Any, shapes: Sequence[graph.Shape]) -> Any:
    supply = iter(shapes)
    return map_members(lambda item: replace(item, shape=index.plain_all(next(supply))), predicted)


def elementwise(function: Any, name: str) -> Predictor:
    def predict(fill: Fill, arrays: list[Array]) -> Any:
        dummies = [_dummy([0] * array.ndim, array.element_type) for array in arrays]
        arguments, _ = fill(dummies)
        if len(arguments) > function.nin or any(isinstance(item, list | tuple | range) for item in arguments):
            raise UnsupportedError(f"{name} with an output or a list cannot be compiled")
        shape = primitives.broadcast_shapes(*(array.extents for array in arrays))
        predicted = _probe(function, name, fill, dummies)
        return _with_shapes(predicted, [shape] * len(members_of(predicted)))

    return predict


def predictor(function: Any, name: str) -> Predictor:
    if isinstance(function, np.ufunc):
        return elementwise(function, name)

    def predict(fill: Fill, arrays: list[Array]) -> Any:
        is_real = any(array.element_type.kind != "c" for array in arrays)
        if function in (np.linalg.eig, np.linalg.eigvals) and is_real:
            raise UnsupportedError(f"only the data decides whether {name} returns real or complex numbers")
        small = [_dummy([2] * array.ndim, array.element_type) for array in arrays]
        arguments, keywords = fill(small)
        is_plain = not keywords and list(map(id, arguments)) == list(map(id, small))
        rule = _SHAPE_RULES.get(function.__name__) if package_of(function) == "numpy" else None
        if rule is None or not is_plain:
            return by_probing(function, name)(fill, arrays)
        predicted = _probe(function, name, fill, small)
        return _with_shapes(predicted, rule(*(array.extents for array in arrays)))

    return predict
