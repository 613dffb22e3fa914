"""How a computation is spread over the rows of a batch."""

import math
from collections.abc import Callable
from dataclasses import replace

from exactdraw.arrays import arange, row_numbers, shape_of
from exactdraw.backend import Array, Backend
from exactdraw.counts.law import Law
from exactdraw.loops import in_chunks

Results = tuple[Array, ...]
"""Arrays that all start with the batch axes."""
Computation = Callable[[Backend, Law], Results]


def over_rows(be: Backend, fn: Computation, law: Law) -> Results:
    """`fn(be, law)`. Rows that share their coins and differ in one bound share the work."""
    xp = be.xp
    batch = law.batch_shape
    coin_rows = law.coins.shape[:-1]
    low_varies = math.prod(shape_of(law.at_least)) > 1
    high_varies = math.prod(shape_of(law.at_most)) > 1
    # A bad bound is -1 or m + 1, and needs its blank result too.
    values = law.coins.size + 3
    one_bound_varies = law.exact or low_varies != high_varies
    if math.prod(batch) <= values * math.prod(coin_rows) or not one_bound_varies:
        return _in_row_chunks(be, fn, law)

    every_bound = arange(be, values, law.coins.given) - 1
    every_bound = xp.reshape(every_bound, (values, *(1,) * len(batch)))
    every_law = replace(
        law,
        at_least=every_bound if low_varies else law.at_least,
        at_most=every_bound if high_varies else law.at_most,
    )
    tables = _in_row_chunks(be, fn, every_law)
    bound = law.at_least if low_varies else law.at_most
    index = (bound + 1) * math.prod(coin_rows) + row_numbers(be, coin_rows, batch, every_bound)
    return tuple(xp.reshape(x, (-1, *shape_of(x)[1 + len(batch) :]))[index] for x in tables)


def _in_row_chunks(be: Backend, fn: Computation, law: Law) -> Results:
    """`fn` of a few rows at a time, so that its workspace stays in the cache."""
    xp = be.xp
    batch = law.batch_shape
    size = law.coins.size
    rows = math.prod(batch)
    rows_at_once = max(be.chunks.coins // size, 1)
    if rows <= rows_at_once or law.non_zero:
        return fn(be, law)

    def flat(x: Array, *event: int) -> Array:
        return xp.reshape(xp.broadcast_to(x, (*batch, *event)), (rows, *event))

    def chunk(low: Array, high: Array, given: Array, active: Array | None = None) -> Results:
        coins = law.coins.with_given(given, active)
        return tuple(fn(be, replace(law, coins=coins, at_least=low, at_most=high)))

    bounds = [flat(be.asarray(b, law.coins.given, xp.int32)) for b in (law.at_least, law.at_most)]
    coins = [flat(x, size) for x in law.coins if x is not None]
    results = in_chunks(be, be.recomputed(chunk), [*bounds, *coins], rows_at_once)
    return tuple(xp.reshape(x, (*batch, *shape_of(x)[1:])) for x in results)
