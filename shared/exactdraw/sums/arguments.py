"""From a user's arguments to a `Law`, with an error for whatever is known to be wrong."""

import math
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any, NamedTuple, NoReturn

import numpy as np

from exactdraw.arrays import shape_of
from exactdraw.backend import Array, Backend, Shape
from exactdraw.counts.arguments import check_order, make_mask
from exactdraw.counts.inputs import as_numpy, broadcast, first, to_array, to_floats
from exactdraw.sums.law import RANGES, SHORT, Bound, Law, largest_sum
from exactdraw.sums.special import negligible
from exactdraw.sums.tables import Choices, window_width, workspace
from exactdraw.sums.tree import node_counts

MAX_COUNTS = 1_000_000
"""The most counts in a sum."""
MAX_SCORE = 5_000
"""The largest sum that Categoricals may be able to reach."""
MAX_WORKSPACE = 2**26
"""The most numbers that one level of a row's tables may need: nodes times width to the 1.5."""
MAX_TRACED_WIDTH = 16_384
"""The widest table if the upper bound is traced or absent, and no value can be read."""
_TRACED_LEAVES = (128, 1024)
"""The narrower leaves that a traced computation tries first."""


class Base(NamedTuple):
    """A host's distribution, as an adapter reads it."""

    kind: str
    """A key of `RANGES`."""
    parameters: Mapping[str, Any]
    batch_shape: Shape


def refuse_base(base: Any) -> NoReturn:
    """Raise the error for a base that an adapter cannot read."""
    remedy = {
        "Independent": "Pass it without to_event: TruncatedSum makes the last axis the event.",
        "BernoulliProbs": "For coins use TruncatedBernoulli.",
        "BernoulliLogits": "For coins use TruncatedBernoulli.",
        "Bernoulli": "For coins use TruncatedBernoulli.",
        "MaskedDistribution": "Mask the truncated distribution instead, or pass active.",
    }.get(type(base).__name__, "A bounded count of another law can be written as a Categorical.")
    raise ValueError(
        "base must be the host's Binomial, Poisson, negative binomial, Geometric or Categorical, "
        f"but it is of the class {type(base).__name__}. {remedy}"
    )


def sum_law(
    be: Backend, base: Base, at_least: Any, at_most: Any, exactly: Any, active: Any
) -> tuple[Law, Shape]:
    """The law of `TruncatedSum` and its batch shape. Shapes and concrete bounds are checked."""
    if not base.batch_shape:
        raise ValueError(
            "base is a single count, but needs a last batch axis with one entry for each count. "
            "For m equal counts use base.expand([m]), and for one count use TruncatedCount."
        )
    parameters = _parameters(be, base)
    if active is not None:
        active = make_mask(be, active, next(iter(parameters.values())))
    shape = broadcast({"the batch of base": base.batch_shape, "active": shape_of(active)})
    if not 1 <= shape[-1] <= MAX_COUNTS:
        raise ValueError(
            f"base has the batch shape {shape}, but its last axis must hold from 1 to "
            f"{MAX_COUNTS:,} counts."
        )
    return _law(be, base.kind, parameters, active, shape, _bounds(be, at_least, at_most, exactly))


def count_law(be: Backend, base: Base, at_least: Any, at_most: Any) -> tuple[Law, Shape]:
    """The law of `TruncatedCount`, whose rows hold one count each, and its batch shape."""
    axis = -2 if base.kind == "Categorical" else -1
    parameters = {k: be.xp.expand_dims(x, axis=axis) for k, x in _parameters(be, base).items()}
    bounds = _bounds(be, at_least, at_most, None)
    return _law(be, base.kind, parameters, None, (*base.batch_shape, 1), bounds)


def check_values(be: Backend, law: Law) -> None:
    """Refuse concrete parameters that are out of range, or that cannot meet the bounds."""
    if not all(map(be.is_concrete, (*law.parameters.values(), law.active))):
        return
    active = np.array(True) if law.active is None else be.to_numpy(law.active)
    ranges = RANGES[law.kind]
    values = {}
    for name, given in law.parameters.items():
        x = be.to_numpy(given)
        x = np.where(active[..., None] if law.has_scores else active, x, ranges[name].null)
        if (bad := ~ranges[name].admits(np, x)).any():
            shown = (x, bad) if law.size > 1 or law.has_scores else (x[..., 0], bad[..., 0])
            raise ValueError(
                f"The {name} of base must be {ranges[name]}, but {first(name, *shown)}. "
                "In a sum, mark the counts that are missing with active=False."
            )
        values[name] = x
    if be.is_concrete(law.at_least) and be.is_concrete(law.at_most):
        low, high = (as_numpy(be, bound) for bound in (law.at_least, law.at_most))
        if law.has_scores:
            _check_scores(law, values, active, low, high)
        else:
            _check_counts(law, values, low, high, largest_sum(be, law.like))


def outcome(be: Backend, value: Any, batch_shape: Shape, event_shape: Shape) -> Array:
    """`value` as an array, if its shape is that of outcomes."""
    value = to_array(be, value, "value")
    shape = shape_of(value)
    rank = len(shape) - len(event_shape)
    if shape[rank:] != event_shape:
        raise ValueError(
            f"value has shape {shape}, but its last axis must hold the {event_shape[0]} counts."
        )
    broadcast({"a batch of values": shape[:rank], "the distribution's batch": batch_shape})
    return value


def table_widths(
    be: Backend, law: Law, needed_widths: Callable[[], Array], draws: int = 0
) -> Choices:
    """The widths that the tables may take: one choice if enough is concrete, or else a few.

    `needed_widths` gives those of each row, and is called only if the law is concrete. `draws`
    is how many draws the tables are for.
    """
    if law.has_scores:
        return ()
    limits = [int((MAX_WORKSPACE / nodes) ** (2 / 3)) for nodes in node_counts(law.size)]
    known = (*law.parameters.values(), law.active, law.at_least, law.at_most)
    if all(map(be.is_concrete, known)) and be.is_concrete(needed := needed_widths()):
        widths = be.to_numpy(needed).reshape(-1, len(limits)).max(0, initial=1)
        if (bad := widths > limits).any():
            raise ValueError(
                f"A partial sum is spread over {widths[bad][0]:,.0f} values, but with {law.size:,} "
                f"counts the limit for draws, variances and the entropy is "
                f"{limits[bad.argmax()]:,}. Use fewer or smaller counts. log_prob, log_normalizer "
                "and mean have no such limit."
            )
        return (tuple(map(min, map(_power_of_two, widths), limits)),)

    widest = MAX_TRACED_WIDTH
    high = as_numpy(be, law.at_most).max(initial=0) if be.is_concrete(law.at_most) else math.inf
    if high < math.inf:
        # A tilted binomial or Poisson sum has a variance of at most its mean.
        spread = window_width(high + 1, 0, negligible(be, law.like))
        light = law.kind in ("Binomial", "Poisson")
        widest = _power_of_two(min(high + 1, spread) if light else high + 1)
    last = tuple(min(widest, limit) for limit in limits)
    # Each further choice must be compiled, which does not pay if the widest is little work.
    if workspace(law.size, last) + draws * law.size * math.sqrt(widest) <= MAX_WORKSPACE // 64:
        return (last,)
    # The standard deviation of a sum of similar counts doubles with every second level.
    narrower = (
        tuple(min(leaf << (height + 1) // 2, width) for height, width in enumerate(last))
        for leaf in _TRACED_LEAVES
    )
    return tuple(dict.fromkeys((*narrower, last)))


def _power_of_two(width: float) -> int:
    return 2 ** math.ceil(math.log2(max(width, 4)))


def _parameters(be: Backend, base: Base) -> dict[str, Array]:
    """The parameters in one float dtype, of single precision at least."""
    xp = be.xp
    arrays = {name: to_floats(be, x, name) for name, x in base.parameters.items()}
    dtype = xp.result_type(xp.float32, *(x.dtype for x in arrays.values()))
    return {name: xp.astype(x, dtype, copy=False) for name, x in arrays.items()}


def _bounds(be: Backend, at_least: Any, at_most: Any, exactly: Any) -> dict[str, Bound]:
    """The bounds that were given, by name."""
    if exactly is not None and (at_least is not None or at_most is not None):
        raise ValueError("exactly cannot be combined with at_least or at_most. Drop one.")
    given = {"at_least": at_least, "at_most": at_most, "exactly": exactly}
    return {name: _bound(be, name, bound) for name, bound in given.items() if bound is not None}


def _bound(be: Backend, name: str, bound: Any) -> Bound:
    bound = bound if isinstance(bound, Real) else to_array(be, bound, name)
    if not be.is_concrete(bound):
        return bound
    values = as_numpy(be, bound).astype(float)
    whole = (values >= 0) & (values == np.floor(values))
    if (bad := ~whole | (np.isinf(values) & (name != "at_most"))).any():
        raise ValueError(
            f"{name} must be a whole number that is not negative, but {first(name, values, bad)}."
        )
    if values.ndim > 0:
        return bound
    if name == "at_most" and values >= 2**31:
        return math.inf
    if values >= 2**31:
        raise ValueError(f"{name} is {values:,.0f}, which is past the limit of 2^30 on a sum.")
    return int(values)


def _law(
    be: Backend,
    kind: str,
    parameters: dict[str, Array],
    active: Array | None,
    shape: Shape,
    bounds: dict[str, Bound],
) -> tuple[Law, Shape]:
    """The law and its batch shape, for counts of shape `shape`."""
    shapes = {name: shape_of(bound) for name, bound in bounds.items()}
    batch_shape = broadcast({"the batch of base": shape[:-1], **shapes})
    low: Bound = bounds.get("exactly", bounds.get("at_least", 0))
    high: Bound = bounds.get("exactly", bounds.get("at_most", math.inf))
    check_order(be, low, high)

    def with_size(x: Array) -> Array:
        event = (shape[-1], shape_of(x)[-1]) if kind == "Categorical" else shape[-1:]
        return be.xp.broadcast_to(x, (*shape_of(x)[: -len(event)], *event))

    numbers = isinstance(low, Real) and isinstance(high, Real)
    law = Law(
        kind,
        parameters={name: with_size(x) for name, x in parameters.items()},
        at_least=low,
        at_most=high,
        active=active,
        exact=low == high if numbers else low is high,
        zero_truncated=numbers and low == 1 and high == math.inf,
        is_short=numbers and high - low < SHORT,
    )
    if law.has_scores and (top := law.size * (shape_of(law.like)[-1] - 1)) > MAX_SCORE:
        raise ValueError(
            f"The scores of base can add up to {top:,}, but the limit is {MAX_SCORE:,}. "
            "Use fewer items or fewer categories."
        )
    return law.with_batch_rank(be, len(batch_shape)), batch_shape


def _check_counts(law: Law, values: dict[str, Any], low: Any, high: Any, limit: int) -> None:
    ranges = RANGES[law.kind]
    *sizes, (name, x) = sorted(values.items(), key=lambda item: item[0] not in _SIZES)
    size = sizes[0][1] if sizes else np.ones(())
    never = (x == ranges[name].null) | (size == 0)
    if law.kind == "Binomial":
        least = np.where(x == ranges[name].high, size, 0).sum(-1)
        greatest = np.where(never, 0, size).sum(-1)
    else:
        least = 0
        greatest = np.where(never.all(-1), 0, np.inf)
    _check_reach(law, low, high, least, greatest)

    with np.errstate(all="ignore"):
        mean = np.where(never, 0, size * _UNIT_MEANS[law.kind, name](x.astype(float))).sum(-1)
    likely = np.maximum(low, np.minimum(high, mean))
    if (bad := np.asarray(likely > limit)).any():
        raise ValueError(
            f"The sum would be near {np.asarray(likely)[bad][0]:,.0f}, but the limit in this "
            f"precision is {limit:,}. Count in larger units, or use float64, which goes to 2^30."
        )


_SIZES = ("total_count", "concentration")
_UNIT_MEANS: dict[tuple[str, str], Callable[[Any], Any]] = {
    ("Binomial", "probs"): lambda probs: probs,
    ("Binomial", "logits"): lambda logits: 1 / (1 + np.exp(-logits)),
    ("Poisson", "rate"): lambda rate: rate,
    ("NegativeBinomial", "probs"): lambda probs: probs / (1 - probs),
    ("NegativeBinomial", "logits"): np.exp,
    ("GammaPoisson", "rate"): lambda rate: 1 / rate,
    ("Geometric", "probs"): lambda probs: 1 / probs - 1,
    ("Geometric", "logits"): lambda logits: np.exp(-logits),
}
"""The mean of a count of size 1."""


def _check_scores(law: Law, values: dict[str, Any], active: Any, low: Any, high: Any) -> None:
    ((name, x),) = values.items()
    possible = x != RANGES[law.kind][name].null
    if (bad := active & ~possible.any(-1)).any():
        place = np.argwhere(bad)[0].tolist()
        raise ValueError(f"The {name}{place} of base leave no score possible. Allow one at least.")
    possible[..., 0] |= ~active
    least = possible.argmax(-1)
    greatest = x.shape[-1] - 1 - possible[..., ::-1].argmax(-1)
    _check_reach(law, low, high, least.sum(-1), greatest.sum(-1))
    if (possible.sum(-1) == greatest - least + 1).all():
        return

    sums = np.arange(greatest.sum(-1).max() + 1)
    reached = np.broadcast_to(sums == 0, (*possible.shape[:-2], sums.size))
    for item in np.moveaxis(possible, (-2, -1), (0, 1)):
        moves = [np.roll(reached, k, -1) & can[..., None] for k, can in enumerate(item)]
        reached = np.any(moves, axis=0)
    inside = (sums >= low[..., None]) & (sums <= high[..., None])
    if (bad := ~(reached & inside).any(-1)).any():
        bound = first("exactly" if law.exact else "at_least", np.broadcast_to(low, bad.shape), bad)
        raise ValueError(
            f"No outcome is possible: {bound}, but the scores with a probability above 0 skip "
            "every sum within the bounds. Widen the bounds or drop the row."
        )


def _check_reach(law: Law, low: Any, high: Any, least: Any, greatest: Any) -> None:
    low, high, least, greatest = np.broadcast_arrays(low, high, least, greatest)
    lower, upper = ("exactly", "exactly") if law.exact else ("at_least", "at_most")
    if (bad := low > greatest).any():
        raise ValueError(
            f"No outcome is possible: {first(lower, low, bad)}, but base can reach "
            f"{greatest[bad][0]:.0f} at most. Lower the bound or drop the row."
        )
    if (bad := high < least).any():
        raise ValueError(
            f"No outcome is possible: {first(upper, high, bad)}, but base is sure to reach "
            f"{least[bad][0]:.0f}. Raise the bound or drop the row."
        )
