"""The checks of what users pass to `LogConcave`, `ars` and `arms`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from exactdraw.backend import Array, Backend, Shape
from exactdraw.envelope.target import Target

_MOST_SAMPLES = 2**30


class ForeignFunctionError(ValueError):
    """A log density leaves the host's operations, and comes without a derivative."""

    def __init__(self, host: str) -> None:
        super().__init__(
            f"log_density cannot be differentiated, as it uses code outside {host}, such as NumPy, "
            f"SciPy or math. Write it in {host}, or pass its derivative to ars or arms as "
            "derivative=, and then both may be plain NumPy or SciPy functions."
        )


def not_one_number(shape: Sequence[int]) -> ValueError:
    """The error for a log density whose value at one point has this `shape`."""
    return ValueError(
        f"log_density must give one number for one x, but gave shape {tuple(shape)}. Sum over "
        "any data, and pass arrays that index a batch as params of LogConcave."
    )


def check_function(name: str, fn: Any) -> None:
    """Refuse an argument that cannot be called."""
    if not callable(fn):
        raise ValueError(f"{name} must be a function of x, but got {fn!r}.")


def make_target(
    be: Backend, log_density: Callable[..., Any], params: Sequence[Any], low: Any, high: Any
) -> Target:
    """Bring the parameters and bounds to one shape and one float dtype.

    Integer arrays stay integers, so that `log_density` can index with them. The adapter still has
    to wrap the user's function as a `LogDensity`.
    """
    check_function("log_density", log_density)
    xp = be.xp
    given = [x if type(x) in (int, float) else _as_array(be, x) for x in (*params, low, high)]
    arrays = [x for x in given if type(x) not in (int, float)]
    default = be.as_float(0.0)
    floats = [x for x in arrays if xp.isdtype(x.dtype, "real floating")] or [default]
    dtype = xp.result_type(xp.float32, *(x.dtype for x in floats))
    like = be.asarray(0.0, arrays[0] if arrays else default, dtype)

    def is_index(x: Any) -> bool:
        return type(x) not in (int, float) and xp.isdtype(x.dtype, "integral")

    converted = [x if is_index(x) else be.asarray(x, like) for x in given[:-2]]
    converted += [be.asarray(bound, like) for bound in given[-2:]]
    shape = batch_shape(*(tuple(x.shape) for x in converted))
    *params, low, high = (xp.broadcast_to(x, shape) for x in converted)
    unwrapped: Any = log_density
    return Target(unwrapped, tuple(params), low, high)


def batch_shape(*shapes: Sequence[int]) -> Shape:
    """The shape to which parameters and bounds of these shapes broadcast."""
    try:
        return np.broadcast_shapes(*map(tuple, shapes))
    except ValueError:
        raise ValueError(
            f"params, low and high must broadcast, but have shapes {list(shapes)}. "
            "Close over data that is not a batch axis."
        ) from None


def expanded_shape(old: Sequence[int], new: Sequence[int]) -> Shape:
    """`new` as a batch shape, if `old` expands to it."""
    trailing = zip(reversed(old), reversed(new), strict=False)
    if len(new) < len(old) or any(size not in (1, wanted) for size, wanted in trailing):
        raise ValueError(
            f"Cannot broadcast distribution of shape {tuple(old)} to shape {tuple(new)}. "
            "Cannot expand an axis unless it is new or has length 1."
        )
    return tuple(new)


def check_bounds(be: Backend, low: Any, high: Any) -> None:
    """Refuse bounds that are known to be out of order, or NaN."""
    low = known(be, low)
    high = known(be, high)
    if low is None or high is None or np.all(low < high):
        return
    low, high = (bound[~(low < high)][0] for bound in np.broadcast_arrays(low, high))
    raise ValueError(f"low must be below high, but got low={low} and high={high}.")


def check_single(target: Target, num_samples: Any) -> None:
    """Check the arguments of a sampler that takes one target."""
    if target.low.ndim:
        raise ValueError(
            f"low and high must be scalars, but have shape {tuple(target.low.shape)}. "
            "Use LogConcave for a batch of targets."
        )
    if not isinstance(num_samples, int | np.integer) or not 0 <= num_samples <= _MOST_SAMPLES:
        raise ValueError(
            f"num_samples must be a Python integer from 0 to 2**30, but got {num_samples!r}."
        )


def check_probabilities(be: Backend, q: Any) -> None:
    """Refuse arguments of `icdf` that are known to lie outside [0, 1]."""
    q = known(be, q)
    if q is not None and (outside := ~((q >= 0) & (q <= 1))).any():
        raise ValueError(f"icdf takes probabilities in [0, 1], but got {q[outside][0]}.")


def known(be: Backend, x: Any) -> Any:
    """An argument as a NumPy array, or None while the host traces it."""
    if isinstance(x, list | tuple):
        parts = [known(be, part) for part in x]
        return None if any(part is None for part in parts) else np.asarray(parts)
    if isinstance(x, int | float | np.ndarray | np.generic) or _is_column(x):
        return np.asarray(x)
    return be.to_numpy(be.asarray(x)) if be.is_concrete(x) else None


def as_values(be: Backend, x: Any, like: Array) -> Array:
    """Data, as users have it, as an array in the dtype of `like`."""
    return be.asarray(np.array(x) if _is_column(x) else x, like)


def _as_array(be: Backend, x: Any) -> Array:
    return be.asarray(np.array(x) if _is_column(x) else x)


def _is_column(x: Any) -> bool:
    """Whether `x` comes from a table, whose labels torch would take for positions."""
    return hasattr(x, "to_numpy")
