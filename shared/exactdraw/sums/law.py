"""What a truncated law holds, and the rows of clean numbers that are computed from it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from operator import and_
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from exactdraw.arrays import ByRow, safe_log, shape_of
from exactdraw.backend import Array, Backend, Key, Shape
from exactdraw.loops import draw_in_chunks, in_chunks
from exactdraw.sums.families import Binomial, Family, NegativeBinomial, Poisson, mapped
from exactdraw.sums.special import is_double
from exactdraw.sums.tree import Table

Bound: TypeAlias = Any
"""A Python number, which is infinite for no upper bound, or an array of the batch's rank."""
RowsLike = TypeVar("RowsLike", bound=Any)
"""A named tuple of a `Family` and then arrays of its batch shape, such as `Rows`."""


class Range(NamedTuple):
    """The values that a parameter may take, and one that makes the count 0 for certain."""

    low: float
    high: float
    null: float
    excluded: float = math.nan
    whole: bool = False

    def admits(self, xp: Any, x: Any) -> Any:
        """Which elements of `x`, an array of the namespace `xp`, are in the range."""
        inside = (x >= self.low) & (x <= self.high) & (x != self.excluded)
        return inside & (x == xp.floor(x)) if self.whole else inside

    def __str__(self) -> str:
        opening = "(" if self.excluded == self.low else "["
        closing = ")" if self.excluded == self.high else "]"
        number = "a whole number" if self.whole else "a number"
        return f"{number} in {opening}{self.low}, {self.high}{closing}"


SHORT = 16
"""So few values of a single count are added up without a search for those that matter."""

_INF = math.inf
RANGES = {
    "Binomial": {
        "total_count": Range(0, _INF, null=0, excluded=_INF, whole=True),
        "probs": Range(0, 1, null=0),
        "logits": Range(-_INF, _INF, null=-_INF),
    },
    "Poisson": {"rate": Range(0, _INF, null=0, excluded=_INF)},
    "NegativeBinomial": {
        "total_count": Range(0, _INF, null=1, excluded=_INF),
        "probs": Range(0, 1, null=0, excluded=1),
        "logits": Range(-_INF, _INF, null=-_INF, excluded=_INF),
    },
    "GammaPoisson": {
        "concentration": Range(0, _INF, null=1, excluded=_INF),
        "rate": Range(0, _INF, null=_INF, excluded=0),
    },
    "Geometric": {
        "probs": Range(0, 1, null=1, excluded=0),
        "logits": Range(-_INF, _INF, null=_INF, excluded=-_INF),
    },
    "Categorical": {
        "probs": Range(0, _INF, null=0, excluded=_INF),
        "logits": Range(-_INF, _INF, null=-_INF, excluded=_INF),
    },
}
"""The parameters of each kind of base, under the names that both hosts give them."""


@dataclass(frozen=True)
class Law:
    """Independent counts and the bounds on their sum. A single count is a row of length 1."""

    kind: str
    """A key of `RANGES`."""
    parameters: dict[str, Array]
    """Of shape (..., m), or (..., m, scores) for a Categorical."""
    at_least: Bound
    at_most: Bound
    active: Array | None
    exact: bool
    """Whether the bounds are known to be equal."""
    zero_truncated: bool
    """Whether the bounds are known to exclude 0 and nothing else."""
    is_short: bool
    """Whether the bounds are known to leave at most `SHORT` values."""

    @property
    def has_scores(self) -> bool:
        return self.kind == "Categorical"

    @property
    def like(self) -> Array:
        """A parameter, for its dtype and device."""
        return next(iter(self.parameters.values()))

    @property
    def counts_shape(self) -> Shape:
        """The shape (..., m) of the independent counts."""
        shapes = [shape_of(x)[: x.ndim - self.has_scores] for x in self.parameters.values()]
        return np.broadcast_shapes(*shapes, shape_of(self.active))

    @property
    def size(self) -> int:
        return self.counts_shape[-1]

    @property
    def batch_shape(self) -> Shape:
        bounds = shape_of(self.at_least), shape_of(self.at_most)
        return np.broadcast_shapes(self.counts_shape[:-1], *bounds)

    def with_batch_rank(self, be: Backend, rank: int) -> "Law":
        """The law with `rank` batch axes in every array, so that a host can stack it."""

        def promoted(x: Any, event_rank: int) -> Any:
            if not hasattr(x, "shape") or x.ndim >= rank + event_rank:
                return x
            return be.xp.reshape(x, (1,) * (rank + event_rank - x.ndim) + shape_of(x))

        return replace(
            self,
            parameters={k: promoted(x, 1 + self.has_scores) for k, x in self.parameters.items()},
            at_least=promoted(self.at_least, 0),
            at_most=promoted(self.at_most, 0),
            active=promoted(self.active, 1),
        )


class Rows(NamedTuple):
    """A law of a `Family`, broadcast to its batch. A row that is not valid is a certain 0."""

    family: Family
    low: Array
    high: Array


class Scores(NamedTuple):
    """A law of Categoricals. The items keep their own batch shape, as rows often share them."""

    items: Table
    low: Array
    high: Array


def largest_sum(be: Backend, like: Array) -> int:
    """The largest sum that the dtype of `like`, and a 32-bit draw, can count in ones."""
    return 2**30 if is_double(be, like) else 2**24


def rows_of(be: Backend, law: Law) -> tuple[Rows, Array]:
    """The rows of a law that has no scores, and which of them are valid."""
    xp = be.xp
    parameters, valid = _admitted(be, law)
    low, high, ordered = _bounds(be, law)
    family = mapped(_family(be, law.kind, parameters), be.stop_gradient)
    least, greatest = (xp.sum(x, axis=-1) for x in family.extremes(be))
    likely_sum = xp.maximum(low, xp.minimum(high, xp.sum(family.mean(), axis=-1)))
    countable = likely_sum <= largest_sum(be, low)
    valid = valid & ordered & (low <= greatest) & (high >= least) & countable

    ranges = RANGES[law.kind]
    parameters = {k: xp.where(valid[..., None], x, ranges[k].null) for k, x in parameters.items()}
    family = _family(be, law.kind, parameters)
    return Rows(family, xp.where(valid, low, 0), xp.where(valid, high, 0)), valid


def scores_of(be: Backend, law: Law) -> tuple[Scores, Array]:
    """The items of a law of Categoricals, and which rows are valid if they can meet the bounds."""
    xp = be.xp
    parameters, valid = _admitted(be, law)
    ((name, given),) = parameters.items()
    logits = be.stop_gradient(given if name == "logits" else safe_log(be, given))
    possible = logits > -math.inf
    exponent = xp.where(possible, xp.round(logits), 0)
    mantissa = xp.exp(given - exponent) if name == "logits" else given * xp.exp(-exponent)

    empty = ~xp.any(possible, axis=-1)
    valid = valid & ~xp.any(empty if law.active is None else empty & law.active, axis=-1)
    items = Table(mantissa, exponent).or_zero(be, empty).normalized(be)
    low, high, ordered = _bounds(be, law)
    valid = valid & ordered
    return Scores(items, xp.where(valid, low, 0), xp.where(valid, high, 0)), valid


def by_rows(
    be: Backend, fn: Callable[[RowsLike], tuple[Array, ...]], rows: RowsLike, entries: int
) -> tuple[Array, ...]:
    """`fn(rows)`, a few rows at a time, for a function that holds `entries` numbers for a row."""
    batch = shape_of(rows[1])
    arrays, rebuilt = _flat_rows(be, rows)

    def of_chunk(*arrays: Array) -> tuple[Array, ...]:
        return fn(rebuilt(*arrays))

    chunk = rows_at_once(entries)
    work = be.recomputed(of_chunk) if math.prod(batch) > chunk else of_chunk
    results = in_chunks(be, work, arrays, chunk)
    return tuple(be.xp.reshape(x, (*batch, *shape_of(x)[1:])) for x in results)


def draw_by_rows(
    be: Backend,
    key: Key,
    draw: Callable[[Key, RowsLike, int], Array],
    rows: RowsLike,
    shape: Shape,
    entries: int,
) -> Array:
    """Draws of `shape`, which ends in the batch, from `draw(key, a few rows, draws for each)`."""
    layout = ByRow(be, shape_of(rows[1]), shape)
    draws = layout.shape[1]
    arrays, rebuilt = _flat_rows(be, rows)

    def of_chunk(key: Key, *arrays: Array) -> Array:
        return draw(key, rebuilt(*arrays), draws)

    return layout.ungroup(draw_in_chunks(be, key, of_chunk, arrays, rows_at_once(entries + draws)))


def rows_at_once(entries: int) -> int:
    """How many rows of so many numbers make a chunk."""
    return max(2**18 // entries, 1)


def flattened(be: Backend, x: Array, rank: int) -> Array:
    """`x` with its first `rank` axes as one."""
    shape = shape_of(x)
    return be.xp.reshape(x, (math.prod(shape[:rank]), *shape[rank:]))


def _flat_rows(be: Backend, rows: RowsLike) -> tuple[list[Array], Callable[..., RowsLike]]:
    """The arrays of `rows` with one batch axis, and the function that puts such arrays together."""
    family, *others = rows

    def rebuilt(*arrays: Array) -> RowsLike:
        return type(rows)(type(family)(*arrays[: len(family)]), *arrays[len(family) :])

    return [flattened(be, x, others[0].ndim) for x in (*family, *others)], rebuilt


def _admitted(be: Backend, law: Law) -> tuple[dict[str, Array], Array]:
    """The parameters, made null where they are bad or inactive, and which rows had no bad one."""
    xp = be.xp
    ranges = RANGES[law.kind]
    good = reduce(and_, (ranges[name].admits(xp, x) for name, x in law.parameters.items()))
    good = xp.all(good, axis=-1) if law.has_scores else good
    used = good if law.active is None else good & law.active
    valid = xp.all(good if law.active is None else good | ~law.active, axis=-1)
    used = used[..., None] if law.has_scores else used
    return {k: xp.where(used, x, ranges[k].null) for k, x in law.parameters.items()}, valid


def _bounds(be: Backend, law: Law) -> tuple[Array, Array, Array]:
    """The bounds as floats, and whether they are whole and in order."""
    xp = be.xp
    low, high = (be.stop_gradient(be.asarray(x, law.like)) for x in (law.at_least, law.at_most))
    whole = (low == xp.floor(low)) & (high == xp.floor(high))
    return low, high, whole & (low >= 0) & (low <= high) & (low < math.inf)


def _family(be: Backend, kind: str, parameters: dict[str, Array]) -> Family:
    xp = be.xp
    if kind == "Poisson":
        return Poisson(parameters["rate"], safe_log(be, parameters["rate"]))
    if kind == "Binomial":
        return Binomial(be.stop_gradient(parameters["total_count"]), *_trial(be, parameters))
    if kind == "Geometric":
        stop, go, log_stop, log_go = _trial(be, parameters)
        return NegativeBinomial(xp.ones_like(go), go, stop, log_go, log_stop)
    if kind == "GammaPoisson":
        size = parameters["concentration"]
        trial = _trial(be, {"logits": -safe_log(be, _finite(be, parameters["rate"]))})
        empty = (size == 0) | (parameters["rate"] == math.inf)
    else:
        size = parameters["total_count"]
        trial = _trial(be, parameters)
        empty = size == 0
    arrays = zip((size, *trial), (1, 0, 1, -math.inf, 0), strict=True)
    return NegativeBinomial(*(xp.where(empty, null, x) for x, null in arrays))


def _finite(be: Backend, x: Array) -> Array:
    return be.xp.where(be.xp.isfinite(x), x, 1)


def _trial(be: Backend, parameters: dict[str, Array]) -> tuple[Array, Array, Array, Array]:
    """The probabilities of success and failure, and their logs."""
    xp = be.xp
    if "probs" in parameters:
        on = parameters["probs"]
        log_off = xp.where(on < 1, xp.log1p(-xp.where(on < 1, on, 0)), -math.inf)
        return on, 1 - on, safe_log(be, on), log_off
    logits = parameters["logits"]
    likely = logits > 0
    log_odds = xp.where(likely, -logits, logits)
    log_common = -xp.log1p(xp.exp(log_odds))
    log_on = xp.where(likely, 0, log_odds) + log_common
    log_off = xp.where(likely, log_odds, 0) + log_common
    return xp.exp(log_on), xp.exp(log_off), log_on, log_off
