"""Reading what users pass, and wording what is wrong with it."""

import math
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exactdraw.arrays import broadcast_shapes, index_dtype
from exactdraw.backend import Array, Backend, Shape

MAX_ENTRIES = 2**29
"""The largest result whose size the caller did not state."""


def is_host_array(be: Backend, x: Any) -> bool:
    """Whether `x` is an array of the host, and not a list or an object of NumPy or pandas."""
    return isinstance(x, be.array_type)


def to_ndarray(x: Any) -> NDArray[Any]:
    """A NumPy copy of a list, an array or a pandas object, with NaN for missing numbers."""
    if isinstance(x, np.ma.MaskedArray) and np.ma.is_masked(x):
        return np.where(x.mask, np.nan, x.data)
    # The copy is writable and has no negative strides, as torch requires.
    values = np.array(x)
    if values.dtype != object:
        return values
    # Frames of mixed dtypes come as objects, and so do columns that hold None or pandas.NA.
    if hasattr(x, "isna"):
        values[np.asarray(x.isna())] = np.nan
    try:
        return values.astype(float)
    except (TypeError, ValueError):
        return values


def to_array(be: Backend, x: Any, name: str = "An argument", dtype: Any = None) -> Array:
    """`x` as the host's array. It may be a number, a list, a NumPy array or a pandas object.

    Args:
        name: What to call it in an error.
        dtype: The dtype of the result. By default it follows `x`.
    """
    if is_host_array(be, x) or not (isinstance(x, np.ndarray) or hasattr(x, "to_numpy")):
        return be.asarray(x, None, dtype)
    if not be.is_concrete(x):
        return be.asarray(x, None, dtype)
    values = to_ndarray(x)
    if values.dtype.kind not in "biuf":
        raise ValueError(f"{name} is not numeric. Encode it as numbers.")
    if dtype is None and values.dtype.kind in "iu":
        _check_integers_fit(be, name, values)
        # torch has almost no operations on unsigned integers that are wider than a byte.
        dtype = index_dtype(be) if values.dtype.kind == "u" and values.itemsize > 1 else None
    return be.asarray(values, None, dtype)


def to_floats(be: Backend, x: Any, name: str) -> Array:
    """`to_array` for real numbers. Integers of any size take the host's default float dtype."""
    if not is_host_array(be, x) and be.is_concrete(x) and _holds_integers(x):
        return to_array(be, to_ndarray(x).astype(float), name, be.xp.asarray(0.0).dtype)
    return be.as_float(to_array(be, x, name))


def at_least_single(be: Backend, x: Array) -> Array:
    """`x` in single precision if it is in half precision, and as it is otherwise."""
    xp = be.xp
    is_half = xp.isdtype(x.dtype, "real floating") and xp.finfo(x.dtype).bits < 32
    return xp.astype(x, xp.float32) if is_half else x


def as_numpy(be: Backend, x: Any) -> NDArray[Any]:
    """The values of a concrete array or a number."""
    return np.asarray(x) if isinstance(x, Real) else be.to_numpy(at_least_single(be, x))


def broadcast(shapes: dict[str, Shape]) -> Shape:
    """The broadcast of named shapes, or an error that names them."""
    try:
        return broadcast_shapes(*shapes.values())
    except ValueError:
        listed = ", ".join(f"{name} has shape {shape}" for name, shape in shapes.items())
        raise ValueError(f"These shapes must broadcast together, but do not: {listed}.") from None


def check_entries(what: str, shape: Shape, remedy: str) -> None:
    """Refuse a result that is too large to hold."""
    if (entries := math.prod(shape)) > MAX_ENTRIES:
        raise ValueError(
            f"{what} would have shape {shape}: {entries:,} entries, or "
            f"{entries * 4 // 2**30:,} GiB of memory in single precision. "
            f"The limit is {MAX_ENTRIES:,} entries. {remedy}"
        )


def first(name: str, values: NDArray[Any], bad: NDArray[np.bool_]) -> str:
    """The first bad entry of an array in words, such as "probs[1] is 1.5"."""
    index = tuple(np.argwhere(bad)[0].tolist())
    return f"{name}{list(index) if bad.size > 1 else ''} is {values[index]!s}"


def _holds_integers(x: Any) -> bool:
    if isinstance(x, list | tuple):
        return all(isinstance(item, int) or _holds_integers(item) for item in x)
    return (isinstance(x, np.ndarray) or hasattr(x, "to_numpy")) and to_ndarray(
        x
    ).dtype.kind in "iu"


def _check_integers_fit(be: Backend, name: str, values: NDArray[Any]) -> None:
    """Refuse integers that the host would wrap around without a word."""
    limits = be.xp.iinfo(index_dtype(be))
    if (bad := (values < limits.min) | (values > limits.max)).any():
        raise ValueError(
            f"{name} holds {values[bad][0]}, which does not fit the host's {limits.bits}-bit "
            "integers. Number ids from 0, or convert amounts to floats."
        )
