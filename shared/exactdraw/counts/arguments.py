"""From a user's arguments to a `Law`, with an error for whatever is known to be wrong."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exactdraw.arrays import broadcast_shapes, index_dtype, shape_of
from exactdraw.backend import Array, Backend, Shape
from exactdraw.counts.groups import Groups, totals
from exactdraw.counts.inputs import as_numpy, at_least_single, broadcast, first, to_array, to_floats
from exactdraw.counts.law import Bound, Coins, Law, with_batch_rank
from exactdraw.counts.long_table import make_groups

MAX_COINS = 50_000_000
"""Keeps products of counts and frequencies within 32-bit integers."""
MISSING_COINS = (
    "Give a missing coin active=False. If it is computed from covariates, also replace their NaN "
    "by a number such as 0, since a NaN there makes the gradients of their coefficients NaN."
)


def make_coins(be: Backend, probs: Any, logits: Any, active: Any) -> Coins:
    """Coins from the arguments of those names. Only shapes and the mask are checked."""
    if (probs is None) == (logits is None):
        given = "neither was" if probs is None else "both were"
        raise ValueError(f"Give exactly one of probs and logits, but {given} given.")
    if probs is None:
        coins = Coins(None, coin_array(be, "logits", logits), None)
    else:
        coins = Coins(coin_array(be, "probs", probs), None, None)
    if active is None:
        return coins
    active = make_mask(be, active, coins.given)
    size = broadcast({coins.name: shape_of(coins.given), "active": shape_of(active)})[-1]
    return coins.with_given(_with_size(be, coins.given, size), _with_size(be, active, size))


def coin_array(be: Backend, name: str, values: Any) -> Array:
    """`values` as floats, if they have a last axis with one entry for each coin."""
    x = to_floats(be, values, name)
    if x.ndim == 0:
        raise ValueError(
            f"{name} is a scalar, but needs a last axis with one entry for each coin. "
            f"For m equal coins, broadcast {name} to shape (m,)."
        )
    if not 1 <= shape_of(x)[-1] <= MAX_COINS:
        raise ValueError(
            f"{name} has shape {shape_of(x)}, but its last axis must hold from 1 to "
            f"{MAX_COINS:,} coins."
        )
    return x


def make_mask(be: Backend, active: Any, like: Array | None = None) -> Array:
    """The argument `active` as booleans, on the device of `like`."""
    active = to_array(be, active, "active")
    if active.dtype != be.xp.bool and be.is_concrete(active):
        values = as_numpy(be, active)
        if (bad := (values != 0) & (values != 1)).any():
            raise ValueError(f"active must be a boolean mask, but {first('active', values, bad)}.")
    return be.asarray(active, like, be.xp.bool)


def make_law(
    be: Backend,
    coins: Coins,
    at_least: Any = None,
    at_most: Any = None,
    exactly: Any = None,
    groups: Any = None,
) -> Law:
    """The law of `coins` under the arguments of these names, which are checked where concrete."""
    if exactly is not None and (at_least is not None or at_most is not None):
        raise ValueError("exactly cannot be combined with at_least or at_most. Drop one.")
    groups = make_groups(be, groups, coins.size)
    named = {"at_least": at_least, "at_most": at_most, "exactly": exactly}
    named = {name: read_bound(be, name, x) for name, x in named.items() if x is not None}
    bound_shapes = {name: shape_of(bound) for name, bound in named.items()}
    batch_shape = batch_of(coins.name, coins.shape, bound_shapes, groups is not None)
    if groups is not None:
        check_one_for_each_group(bound_shapes, groups)
    for name, bound in named.items():
        if name != "at_most":
            _check_enough_coins(be, name, bound, coins.size, groups)
    if at_least is not None and at_most is not None:
        check_order(be, named["at_least"], named["at_most"])

    bounds = {name: _as_bound(be, bound, coins) for name, bound in named.items()}
    low = bounds.get("exactly", bounds.get("at_least", 0))
    high = bounds.get("exactly", bounds.get("at_most", coins.size))
    widened = at_least_single(be, coins.given)
    law = replace(
        bounded(coins.with_given(widened, coins.active), low, high),
        capped=exactly is not None or at_most is not None,
        groups=groups,
        half_dtype=None if widened.dtype == coins.given.dtype else coins.given.dtype,
    )
    return with_batch_rank(be, law, len(batch_shape))


def bounded(coins: Coins, at_least: Bound, at_most: Bound) -> Law:
    """The law of `coins` under bounds that are taken on trust."""
    if isinstance(at_least, int) and isinstance(at_most, int):
        non_zero = at_least == 1 and at_most >= coins.size
        return Law(coins, at_least, at_most, exact=at_least == at_most, non_zero=non_zero)
    return Law(coins, at_least, at_most, exact=at_least is at_most)


def batch_of(name: str, shape: Shape, bounds: dict[str, Shape], grouped: bool) -> Shape:
    """The batch shape of coins of this name and shape, under bounds of these shapes."""
    if grouped:
        bounds = {f"a batch of {key}": value[:-1] for key, value in bounds.items()}
    return broadcast({f"a batch of {name}": shape[:-1], **bounds})


def infer_shapes(**shapes: Sequence[int] | None) -> tuple[Shape, Shape]:
    """The batch and event shapes of a `TruncatedBernoulli`, from the shapes of its arguments."""
    given = {name: tuple(shape) for name, shape in shapes.items() if shape is not None}
    coins = broadcast({name: given.get(name, ()) for name in ("probs", "logits", "active")})
    bounds = {name: given.get(name, ()) for name in ("at_least", "at_most", "exactly")}
    return batch_of("coins", coins, bounds, bool(given.get("groups"))), coins[-1:]


def expanded_shape(batch_shape: Shape, wanted: Shape, *, exactly: bool = False) -> Shape:
    """The batch shape after `expand`. A 1 in `wanted` keeps its axis, unless `exactly`."""
    sizes = zip(batch_shape[::-1], wanted[::-1], strict=False)
    clash = any(own not in (1, new) and (exactly or new != 1) for own, new in sizes)
    if clash or len(batch_shape) > len(wanted):
        raise ValueError(
            f"Cannot broadcast distribution of shape {tuple(batch_shape)} to {tuple(wanted)}."
        )
    return broadcast_shapes(tuple(batch_shape), tuple(wanted))


def read_bound(be: Backend, name: str, bound: Any) -> Any:
    """A bound as a number or an array. If it is concrete, it must be whole and not negative."""
    if isinstance(bound, int) and bound >= 0:
        return bound
    if not isinstance(bound, Real):
        bound = at_least_single(be, to_array(be, bound, name))
    if isinstance(bound, Real) or be.is_concrete(bound):
        values = as_numpy(be, bound)
        if (bad := ~((values >= 0) & (values == np.floor(values)))).any():
            hint = " Leave missing responses out of a sum." if np.isnan(values).any() else ""
            raise ValueError(
                f"{name} counts coins, so it must be a whole number that is not negative, "
                f"but {first(name, values, bad)}.{hint}"
            )
    return bound


def check_one_for_each_group(shapes: dict[str, Shape], groups: Groups) -> None:
    """Refuse arrays whose last axis does not broadcast to the groups."""
    for name, shape in shapes.items():
        if shape[-1:] not in [(), (1,), (len(groups),)]:
            raise ValueError(
                f"{name} has shape {shape}, but its last axis must have one entry for each of the "
                f"{len(groups):,} groups, whose ids run from 0 to {len(groups) - 1}."
            )


def check_order(be: Backend, at_least: Any, at_most: Any) -> None:
    """Refuse concrete bounds that are the wrong way round."""
    if isinstance(at_least, int) and isinstance(at_most, int) and at_least <= at_most:
        return
    if be.is_concrete(at_least) and be.is_concrete(at_most):
        low, high = np.broadcast_arrays(as_numpy(be, at_least), as_numpy(be, at_most))
        if (bad := low > high).any():
            raise ValueError(
                f"at_least cannot exceed at_most, but {first('at_least', low, bad)} and "
                f"{first('at_most', high, bad)}: no outcome is possible. Swap or widen them."
            )


def check_values(be: Backend, law: Law) -> None:
    """Refuse concrete coins that are no probabilities, or that cannot meet the bounds."""
    coins = law.coins
    if not (be.is_concrete(coins.given) and be.is_concrete(coins.active)):
        return
    values = be.to_numpy(coins.given)
    never, always = (-np.inf, np.inf) if coins.probs is None else (0, 1)
    if coins.active is not None:
        values = np.where(be.to_numpy(coins.active), values, never)
    if values.size == 0 or never < values.min() <= values.max() < always:
        return
    if (bad := ~((values >= never) & (values <= always))).any():
        raise ValueError(
            f"{coins.name} must lie in [{never}, {always}] and not be NaN, but "
            f"{first(coins.name, values, bad)}. {MISSING_COINS}"
        )
    if be.is_concrete(law.at_least) and be.is_concrete(law.at_most):
        sure = totals(law.groups, values == always)
        possible = totals(law.groups, values > never)
        _check_feasible(be, law, sure, possible)


def whole(be: Backend, x: Array, cap: int, like: Array) -> Array:
    """`x` as 32-bit integers up to `cap`, with -1 for what is negative, fractional or NaN."""
    xp = be.xp
    if xp.isdtype(x.dtype, "real floating"):
        x = at_least_single(be, be.stop_gradient(x))
        x = xp.where(x == xp.floor(x), x, -1)
    else:
        x = xp.astype(x, index_dtype(be))
    return be.asarray(xp.clip(x, -1, cap), like, xp.int32)


def in_group(groups: Groups | None, bad: NDArray[np.bool_]) -> str:
    """Words that name the group of the first bad entry, or none if there are no groups."""
    return "" if groups is None else f" in group {np.argwhere(bad)[0, -1]}"


def _check_enough_coins(
    be: Backend, name: str, bound: Any, size: int, groups: Groups | None
) -> None:
    sizes: Any = size if groups is None else groups.sizes
    if groups is None and isinstance(bound, int) and bound <= size:
        return
    if not (be.is_concrete(bound) and be.is_concrete(sizes)):
        return
    values, sizes = np.broadcast_arrays(as_numpy(be, bound), sizes)
    if (bad := values > sizes).any():
        remedy = "Lower the bound." if sizes[bad][0] else "Number the groups from 0, with no gaps."
        raise ValueError(
            f"No outcome is possible: {first(name, values, bad)}, but there are only "
            f"{sizes[bad][0]} coins{in_group(groups, bad)}. {remedy}"
        )


def _check_feasible(be: Backend, law: Law, sure: NDArray[Any], possible: NDArray[Any]) -> None:
    bounds = as_numpy(be, law.at_least), as_numpy(be, law.at_most)
    low, high, sure, possible = np.broadcast_arrays(*bounds, sure, possible)
    lower, upper = ("exactly", "exactly") if law.exact else ("at_least", "at_most")
    if (bad := low > possible).any():
        raise ValueError(
            f"No outcome is possible: {first(lower, low, bad)}, but only {possible[bad][0]:.0f} "
            f"coins{in_group(law.groups, bad)} are active with a probability above 0. "
            "Lower the bound or drop the row."
        )
    if (bad := high < sure).any():
        raise ValueError(
            f"No outcome is possible: {first(upper, high, bad)}, but {sure[bad][0]:.0f} "
            f"coins{in_group(law.groups, bad)} have probability 1. "
            "Raise the bound or drop the row."
        )


def _as_bound(be: Backend, bound: Any, coins: Coins) -> Bound:
    if isinstance(bound, Real) or (bound.ndim == 0 and be.is_concrete(bound)):
        return int(min(float(bound), coins.size))
    return whole(be, bound, coins.size + 1, coins.given)


def _with_size(be: Backend, x: Array, size: int) -> Array:
    if shape_of(x)[-1:] == (size,):
        return x
    return be.xp.broadcast_to(x, (*shape_of(x)[:-1], size))
