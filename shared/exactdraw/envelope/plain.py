"""A log density and its derivative that are written in plain Python, NumPy or SciPy."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

from exactdraw.envelope.arguments import check_function, not_one_number

# Up to this many points, checking a vectorised call would cost more than it saves.
_FEW_POINTS = 8
_MOST_ERRORS_AT_FIRST = 256


class PlainDensity:
    """A `LogDensity` on NumPy arrays. The functions are called in float64."""

    def __init__(self, log_density: Callable[[Any], Any], derivative: Callable[[Any], Any]) -> None:
        check_function("derivative", derivative)
        self._log_density = _Elementwise(log_density)
        self._derivative = _Elementwise(derivative)

    def __call__(self, x: Any) -> Any:
        return self._log_density(x)

    def differentiate(self, x: Any, step: Any = None) -> tuple[Any, Any]:
        """See `LogDensity`. A step cannot be carried through, but NumPy reports an overflow."""
        value = self._log_density(x)
        finite = np.isfinite(value)
        slope = np.zeros_like(value)
        slope[finite] = self._derivative(np.asarray(x)[finite])
        if step is None:
            return value, slope
        broken = np.zeros_like(finite)
        broken[~finite] = [self._log_density.breaks_down(point) for point in x[~finite]]
        return np.where(broken, np.nan, value), np.where(broken, np.nan, slope * step)


class _Elementwise:
    """A function of one number, applied to arrays. It need not be vectorised itself."""

    def __init__(self, fn: Callable[[Any], Any]) -> None:
        self._fn = fn
        self._errors_at_first: int | None = 0
        """How often it has raised, or None once it has returned."""

    def __call__(self, x: Any) -> Any:
        points = np.ravel(x).astype(np.float64)
        values = self._at_once(points) if len(points) > _FEW_POINTS else None
        if values is None:
            values = np.array([self._at_point(point) for point in points])
        return values.reshape(np.shape(x)).astype(x.dtype)

    def breaks_down(self, point: Any) -> bool:
        """Whether a value that is not finite comes from an overflow, an underflow or 0 * log(0)."""
        signals: set[str] = set()
        with np.errstate(all="call", call=lambda signal, _: signals.add(signal)):
            try:
                self._fn(np.float64(point))
            except (ArithmeticError, ValueError) as error:
                return isinstance(error, OverflowError)
        out_of_range = bool(signals & {"overflow", "underflow"})
        return out_of_range or signals >= {"divide by zero", "invalid value"}

    def _at_once(self, points: Any) -> Any:
        """The values from one call, if they match separate calls. A sum over data would not."""
        with contextlib.suppress(Exception):
            values = np.asarray(self._fn(points.copy()), np.float64)
            if values.shape == points.shape:
                highest = np.argmax(np.where(np.isfinite(values), values, -np.inf))
                checked = [0, len(points) // 2, int(highest)]
                alone = [self._at_point(point) for point in points[checked]]
                agree = np.allclose(values[checked], alone, rtol=1e-6, atol=0, equal_nan=True)
                if agree and np.isfinite(alone).any():
                    return values
        return None

    def _at_point(self, point: Any) -> float:
        """The value at one point. Where `math` raises instead of giving NaN, it is NaN."""
        try:
            value = np.asarray(self._fn(point), np.float64)
        except (ArithmeticError, ValueError):
            if self._errors_at_first is None:
                return np.nan
            # A function that has never returned is more likely wrong than outside its support.
            self._errors_at_first += 1
            if self._errors_at_first > _MOST_ERRORS_AT_FIRST:
                raise
            return np.nan
        self._errors_at_first = None
        if value.size != 1:
            raise not_one_number(value.shape)
        return value.item()
