"""How a computation is spread over the rows of a batch."""

import math
from collections.abc import Callable
from dataclasses import replace

from exactdraw.arrays import arange, row_numbers, shape_of
from exactdraw.backend import Array, Backend
from exactdraw.counts.law import Coins, Law
from exactdraw.loops import in_chunks

Results = tuple[Array, ...]
"""Arrays that all start with the batch axes."""
Computation = Callable[[Backend, Law], Results]


def over_rows(be: Backend, fn: Computation, law: Law) -> Results:
    """`fn(be, law)`. Rows that share their coins and differ in one bound share the work."""
    xp, batch, like = be.xp, law.batch_shape, law.coins.given
    varying = [math.prod(shape_of(bound)) > 1 for bound in (law.at_least, law.at_most)]
    # A bad bound is -1 or m + 1, and needs its blank result too.
    entries, rows = law.coins.size + 3, law.coins.shape[:-1]
    if math.prod(batch) <= entries * math.prod(rows) or (all(varying) and not law.exact):
        return _in_pieces(be, fn, law)
    counts = xp.reshape(arange(be, entries, like) - 1, (entries, *(1,) * len(batch)))
    low, high = (counts if varying[0] else law.at_least), (counts if varying[1] else law.at_most)
    tables = _in_pieces(be, fn, replace(law, at_least=low, at_most=high))
    bound = law.at_least if varying[0] else law.at_most
    index = (bound + 1) * math.prod(rows) + row_numbers(be, rows, batch, like)
    return tuple(xp.reshape(t, (-1, *shape_of(t)[1 + len(batch) :]))[index] for t in tables)


def _in_pieces(be: Backend, fn: Computation, law: Law) -> Results:
    """`fn` of a few rows at a time, so that its workspace stays in the cache."""
    xp, batch, size = be.xp, law.batch_shape, law.coins.size
    rows = math.prod(batch)
    rows_at_once = max(be.chunks.coins // size, 1)
    if rows <= rows_at_once or law.non_zero:
        return fn(be, law)

    def flat(x: Array, *event: int) -> Array:
        return xp.reshape(xp.broadcast_to(x, (*batch, *event)), (rows, *event))

    def chunk(low: Array, high: Array, given: Array, active: Array | None = None) -> Results:
        coins = Coins(*law.coins.with_given(given)[:2], active)
        return tuple(fn(be, replace(law, coins=coins, at_least=low, at_most=high)))

    bounds = [flat(be.asarray(b, law.coins.given, xp.int32)) for b in (law.at_least, law.at_most)]
    coins = [flat(x, size) for x in law.coins if x is not None]
    results = in_chunks(be, be.recomputed(chunk), [*bounds, *coins], rows_at_once)
    return tuple(xp.reshape(x, (*batch, *shape_of(x)[1:])) for x in results)
