"""From a user's arguments to a `Law`, with an error for whatever is known to be wrong."""

import math
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from exactdraw.arrays import shape_of
from exactdraw.backend import Array, Backend, Shape
from exactdraw.counts.law import Bound, Coins, Law, with_batch_rank

MAX_COINS = 50_000_000
"""Keeps products of counts and frequencies within 32-bit integers."""
MAX_ENTRIES = 2**29
"""The largest result whose size the caller did not state."""


def make_coins(be: Backend, probs: Any, logits: Any, active: Any) -> Coins:
    """Coins from the arguments of that name. Only shapes and the mask are checked."""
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
    shape = broadcast({_name(coins): shape_of(coins.given), "active": shape_of(active)})
    return Coins(*(_with_size(be, x, shape[-1]) for x in coins._replace(active=active)))


def coin_array(be: Backend, name: str, values: Any) -> Array:
    """One float for each coin, in single precision at least."""
    x = be.as_float(to_array(be, values))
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
    return x if be.xp.finfo(x.dtype).bits >= 32 else be.xp.astype(x, be.xp.float32)


def to_array(be: Backend, x: Any) -> Array:
    """`x` as the host's array. It may be a list, a NumPy array or a pandas column."""
    if isinstance(x, np.ndarray) or hasattr(x, "to_numpy"):
        # The copy is writable and has no negative strides, as torch requires. Frames of mixed
        # dtypes come as objects.
        x = np.array(x)
        x = x.astype(float) if x.dtype == object else x
    return be.asarray(x)


def make_law(be: Backend, coins: Coins, at_least: Any, at_most: Any, exactly: Any) -> Law:
    """The law of `coins` under the bounds of that name, which are checked where concrete."""
    size = coins.size
    if exactly is not None:
        if at_least is not None or at_most is not None:
            raise ValueError("exactly cannot be combined with at_least or at_most. Drop one.")
        low = high = _bound(be, "exactly", exactly, coins)
        broadcast({f"a batch of {_name(coins)}": coins.shape[:-1], "exactly": shape_of(low)})
    else:
        low = 0 if at_least is None else _bound(be, "at_least", at_least, coins)
        high = size if at_most is None else _bound(be, "at_most", at_most, coins)
        shapes = {"at_least": shape_of(low), "at_most": shape_of(high)}
        broadcast({f"a batch of {_name(coins)}": coins.shape[:-1], **shapes})
        check_order(be, low, high)
    law = replace(bounded(coins, low, high), capped=exactly is not None or at_most is not None)
    return with_batch_rank(be, law, len(law.batch_shape))


def bounded(coins: Coins, at_least: Bound, at_most: Bound) -> Law:
    """The law of `coins` under bounds that are taken on trust."""
    if isinstance(at_least, int) and isinstance(at_most, int):
        non_zero = at_least == 1 and at_most >= coins.size
        return Law(coins, at_least, at_most, at_least == at_most, non_zero)
    return Law(coins, at_least, at_most, exact=at_least is at_most)


def check_bound(be: Backend, name: str, bound: Any) -> None:
    """Refuse a concrete bound that is not a whole number of at least 0."""
    if be.is_concrete(bound):
        values = as_numpy(be, bound)
        if (bad := ~((values >= 0) & (values == np.floor(values)))).any():
            raise ValueError(
                f"{name} counts coins, so it must be a whole number that is not negative, "
                f"but {first(name, values, bad)}."
            )


def check_order(be: Backend, at_least: Any, at_most: Any) -> None:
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
    name, values = _name(coins), be.to_numpy(coins.given)
    never, always = (-np.inf, np.inf) if coins.probs is None else (0, 1)
    if coins.active is not None:
        values = np.where(be.to_numpy(coins.active), values, never)
    if values.size == 0 or never < values.min() <= values.max() < always:
        return
    if (bad := ~((values >= never) & (values <= always))).any():
        raise ValueError(
            f"{name} must lie in [{never}, {always}] and not be NaN, but "
            f"{first(name, values, bad)}. Mark coins that are missing with active=False."
        )
    _check_feasible(be, law, (values == always).sum(-1), (values > never).sum(-1))


def check_entries(what: str, shape: tuple[int, ...], remedy: str) -> None:
    """Refuse a result that is too large to hold."""
    if (entries := math.prod(shape)) > MAX_ENTRIES:
        raise ValueError(
            f"{what} would have shape {shape}: {entries:,} entries, or "
            f"{entries * 4 // 2**30:,} GiB of memory in single precision. "
            f"The limit is {MAX_ENTRIES:,} entries. {remedy}"
        )


def broadcast(shapes: dict[str, Shape]) -> Shape:
    """The broadcast of named shapes."""
    try:
        return np.broadcast_shapes(*shapes.values())
    except ValueError:
        listed = ", ".join(f"{name} has shape {shape}" for name, shape in shapes.items())
        raise ValueError(f"These shapes must broadcast together, but do not: {listed}.") from None


def expanded_shape(batch_shape: Shape, wanted: Shape) -> Shape:
    """The batch shape after `expand`."""
    shape = broadcast({"the batch": tuple(batch_shape), "batch_shape": tuple(wanted)})
    if len(shape) > len(wanted):
        raise ValueError(f"Cannot expand a batch of shape {batch_shape} to the shape {wanted}.")
    return shape


def first(name: str, values: Any, bad: Any) -> str:
    """The first bad entry of a NumPy array, in words."""
    index = tuple(np.argwhere(bad)[0].tolist())
    return f"{name}{list(index) if bad.size > 1 else ''} is {values[index]!s}"


def _check_feasible(be: Backend, law: Law, sure: Any, possible: Any) -> None:
    if not (be.is_concrete(law.at_least) and be.is_concrete(law.at_most)):
        return
    low, high = as_numpy(be, law.at_least), as_numpy(be, law.at_most)
    low, high, sure, possible = np.broadcast_arrays(low, high, sure, possible)
    lower, upper = ("exactly", "exactly") if law.exact else ("at_least", "at_most")
    if (bad := low > possible).any():
        raise ValueError(
            f"No outcome is possible: {first(lower, low, bad)}, but only {possible[bad][0]} "
            "coins are active with a probability above 0. Lower the bound or drop the row."
        )
    if (bad := high < sure).any():
        raise ValueError(
            f"No outcome is possible: {first(upper, high, bad)}, but {sure[bad][0]} coins have "
            "probability 1. Raise the bound or drop the row."
        )


def _bound(be: Backend, name: str, bound: Any, coins: Coins) -> Bound:
    size = coins.size
    bound = bound if isinstance(bound, Real) else to_array(be, bound)
    check_bound(be, name, bound)
    if name != "at_most" and be.is_concrete(bound):
        values = as_numpy(be, bound)
        if (bad := values > size).any():
            raise ValueError(
                f"No outcome is possible: {first(name, values, bad)}, but there are only "
                f"{size} coins. Lower the bound."
            )
    if isinstance(bound, Real) or (bound.ndim == 0 and be.is_concrete(bound)):
        return int(min(float(bound), size))
    return whole(be, bound, size + 1, coins.given)


def whole(be: Backend, x: Array, cap: int, like: Array) -> Array:
    """`x` as 32-bit integers up to `cap`, with -1 for what is negative, fractional or NaN."""
    xp = be.xp
    if xp.isdtype(x.dtype, "real floating"):
        x = be.stop_gradient(x)
        x = xp.where(x == xp.floor(x), x, -1)
    else:
        x = xp.astype(x, xp.asarray(0).dtype)
    return be.asarray(xp.clip(x, -1, cap), like, xp.int32)


def make_mask(be: Backend, active: Any, like: Array | None = None) -> Array:
    active = to_array(be, active)
    if active.dtype != be.xp.bool and be.is_concrete(active):
        values = be.to_numpy(active)
        if (bad := (values != 0) & (values != 1)).any():
            raise ValueError(f"active must be a boolean mask, but {first('active', values, bad)}.")
    return be.asarray(active, like, be.xp.bool)


def _with_size(be: Backend, x: Array | None, size: int) -> Array | None:
    if x is None or shape_of(x)[-1:] == (size,):
        return x
    return be.xp.broadcast_to(x, (*shape_of(x)[:-1], size))


def _name(coins: Coins) -> str:
    return "logits" if coins.probs is None else "probs"


def as_numpy(be: Backend, x: Any) -> Any:
    """A concrete bound, which may be a number."""
    return np.asarray(x) if isinstance(x, Real) else be.to_numpy(x)
