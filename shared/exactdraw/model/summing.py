"""Sums of log-density terms that stay accurate in float32, however many rows they have."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence

import numpy as np

from exactdraw.backend import Array
from exactdraw.model.host import Values
from exactdraw.model.model import Model, Term
from exactdraw.tracing import graph, rolling

# A scatter adds one element at a time, so its error grows with the run that it adds.
_LONGEST_RUN = 256
# A term is measured from a baseline once rounding its total could cost this many nats.
_MOST_ROUNDING = 1e-3
_BASELINE = "<baseline of"


class SegmentSum:
    """Sums a vector into `size` bins, by `ids` known in advance. An id of -1 is dropped."""

    def __init__(self, model: Model, ids: np.ndarray, size: int) -> None:
        self._model = model
        self._size = size
        self._grid = _grid(ids, size)
        ids = np.where(ids < 0, size, ids)
        self._runs = math.ceil(np.bincount(ids, minlength=1)[:size].max(initial=1) / _LONGEST_RUN)
        if self._runs > 1 and not self._grid:
            order = np.argsort(ids, kind="stable")
            rank = np.empty_like(ids)
            rank[order] = np.arange(len(ids)) - np.searchsorted(ids[order], ids[order])
            ids = ids * self._runs + rank // _LONGEST_RUN % self._runs
        self._ids = ids

    def __call__(self, vector: Array) -> Array:
        be = self._model.be
        xp = be.xp
        if self._grid == (1, self._size, 1):
            return vector
        if self._grid:
            return xp.sum(xp.reshape(vector, self._grid), axis=(0, 2))
        runs = be.segment_sum(vector, self._model.index(self._ids), (self._size + 1) * self._runs)
        return xp.sum(xp.reshape(runs, (-1, self._runs)), axis=1)[:-1]


def _grid(ids: np.ndarray, size: int) -> tuple[int, int, int] | None:
    """The shape in which `ids` count along the middle axis, if any: a sum then beats a scatter."""
    run = int(np.argmax(ids != 0)) if size > 1 and ids.size else ids.size
    if run == 0 or ids.size % (size * run):
        return None
    shape = (ids.size // (size * run), size, run)
    return shape if (ids.reshape(shape) == np.arange(size)[:, None]).all() else None


def prepare(
    model: Model,
    values: Values,
    terms: Sequence[Term],
    changing: Collection[str],
    is_summed: Callable[[Term], bool] = lambda term: True,
) -> Values:
    """`values` with the work that evaluations of `terms` share while only some sites change.

    That is the costly parts which rest on the other sites, and a baseline for each long term that
    `is_summed`. Far from the bulk a baseline costs digits, so the others are better without.
    """
    parts = graph.fixed_parts([term.node for term in terms], changing)
    shared = zip(parts, graph.evaluate(parts, values), strict=True)
    values = values | {part.key: array for part, array in shared}
    return with_baselines(model, values, list(filter(is_summed, terms)))


def is_long(model: Model, rows: int) -> bool:
    """Whether a sum of this many rows needs a baseline."""
    return rows * model.eps > _MOST_ROUNDING


def with_baselines(model: Model, values: Values, terms: Sequence[Term]) -> Values:
    """`values` with the present rows of each long term, from which later ones are measured."""
    values = dict(values)
    long = [t for t in terms if is_long(model, t.node.size) and _baseline(t) not in values]
    xp = model.be.xp
    for term, array in zip(long, arrays(model, values, long), strict=True):
        values[_baseline(term)] = xp.where(xp.isfinite(array), array, 0.0)
    return values


def without_baselines(values: Values) -> Values:
    return {key: x for key, x in values.items() if not key.startswith(_BASELINE)}


def arrays(model: Model, values: Values, terms: Sequence[Term]) -> list[Array]:
    """Each term as a vector, measured from its baseline if `values` has one."""
    found: dict[int, Array] = {}
    for places, vector in _rolled(model, values, terms):
        rows = [vector] if len(places) == 1 else model.be.xp.reshape(vector, (len(places), -1))
        found |= dict(zip(places, rows, strict=True))
    return [found[place] for place in range(len(terms))]


def total(model: Model, values: Values, terms: Sequence[Term]) -> Array:
    """The sum of some terms, up to a constant if `values` has been prepared."""
    # Terms of one length are added first, so that many scalar sites cost one sum.
    by_length: dict[int, Array] = {}
    for _, vector in _rolled(model, values, terms):
        length = vector.shape[0]
        by_length[length] = by_length[length] + vector if length in by_length else vector
    return sum((model.be.xp.sum(vector) for vector in by_length.values()), model.like)


def _rolled(
    model: Model, values: Values, terms: Sequence[Term]
) -> Iterator[tuple[list[int], Array]]:
    """The places of terms that are alike, and their vectors end to end, less any baselines."""
    xp = model.be.xp
    rolls = rolling.roll(model.be, [term.node for term in terms], values)
    found = graph.evaluate([each.node for each in rolls], values)
    for (places, _), array in zip(rolls, found, strict=True):
        vector = xp.reshape(model.array(array), (-1,))
        baselines = [values.get(_baseline(terms[place])) for place in places]
        if any(baseline is not None for baseline in baselines):
            none = model.zeros(vector.shape[0] // len(places))
            parts = [none if baseline is None else baseline for baseline in baselines]
            vector = vector - (xp.concat(parts) if len(parts) > 1 else parts[0])
        yield places, vector


def valid(model: Model, log_density: Array) -> Array:
    """-inf in place of NaN and +inf, which overflow or a point outside a support gives."""
    return model.be.xp.where(log_density < math.inf, log_density, -math.inf)


def _baseline(term: Term) -> str:
    return f"{_BASELINE} {term.node.key}>"
