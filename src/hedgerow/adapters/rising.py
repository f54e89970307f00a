"""Telling whether a function never falls, from the operations that it is made of."""

from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np

from hedgerow.core.arrays import Bools, Floats, Ints

LARGEST = 1e36  # no search goes past it, so that later steps do not overflow
_RISING: set[np.ufunc] = {np.log1p, np.log, np.log2, np.log10, np.sqrt, np.cbrt, np.arcsinh}
_RISING |= {np.arctan, np.tanh, np.positive, np.add, np.maximum, np.minimum}

Curve = Callable[[Floats], Floats]


class _Recorder(np.lib.mixins.NDArrayOperatorsMixin):
    """Stands in for a table, and raises TypeError at any operation that could lower a value."""

    def __init__(self, curve: Curve) -> None:
        self.curve = curve

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        constants = [one for one in inputs if isinstance(one, Real)]
        if method != "__call__" or options or len(constants) != len(inputs) - 1:
            return NotImplemented
        comes_first = inputs[0] is self
        scales = ufunc is np.multiply or (ufunc is np.divide and comes_first)
        shifts = ufunc is np.subtract and comes_first
        if not (ufunc in _RISING or shifts or (scales and float(constants[0]) > 0)):
            return NotImplemented
        return _Recorder(lambda x: ufunc(*(self.curve(x) if v is self else v for v in inputs)))

    def __array_function__(self, function: Any, _types: Any, given: Any, options: Any) -> Any:
        if function is not np.clip or given[0] is not self:
            return NotImplemented
        return self.clip(*given[1:], *(options[k] for k in ("a_min", "a_max") if k in options))

    def __array__(self, *_given: Any, **_options: Any) -> np.ndarray:
        raise TypeError

    def __bool__(self) -> bool:
        raise TypeError

    def clip(self, lower: Any = None, upper: Any = None) -> Any:
        raised = self if lower is None else np.maximum(self, lower)
        return raised if upper is None else np.minimum(raised, upper)

    def astype(self, kind: Any) -> "_Recorder":
        if np.dtype(kind) != np.float64:
            raise TypeError
        return self


def as_rising(function: Callable[[Any], Any]) -> Curve | None:
    """What it does to each cell, if it treats each alone and never gives less for more."""
    try:
        recorded = function(_Recorder(lambda x: x))
    except Exception:  # the user's code may fail in any way on a stand-in
        return None
    return recorded.curve if isinstance(recorded, _Recorder) else None


def _ordered(bits: Ints) -> Ints:
    """Between a double's bits and its rank among doubles, in either direction."""
    return np.where(bits < 0, np.iinfo(np.int64).min - bits, bits)


def last_where(holds: Callable[[Floats], Bools], start: Floats) -> Floats:
    """By bisection, the largest doubles for which a test holds that fails from some value on.

    It is taken to hold at `start`, and is tried only above that.
    """
    low = _ordered(np.maximum(start, -LARGEST).view(np.int64))
    first, past = low, _ordered(np.full(len(low), LARGEST).view(np.int64))
    high = past
    while (low + 1 < high).any():
        middle = np.maximum((low >> 1) + (high >> 1), low + 1)
        with np.errstate(all="ignore"):
            held = holds(_ordered(middle).view(np.float64)) & (middle < high)
        low, high = np.where(held, middle, low), np.where(held, high, middle)
    found = _ordered(low).view(np.float64)
    return np.where(low == first, start, np.where(high == past, np.inf, found))


def domain_of(curve: Curve) -> tuple[float, float]:
    """The largest value that gives NaN, and the largest that gives no finite number."""
    start = np.array([-np.inf])
    return (
        last_where(lambda x: np.isnan(curve(x)), start).item(),
        last_where(lambda x: ~(curve(x) > -np.inf), start).item(),
    )
