"""Rows that share their coins and differ in one bound need one result for each count."""

import math
from collections.abc import Callable
from dataclasses import replace

from exactdraw.backend import Array
from exactdraw.counts.arrays import arange, row_numbers, shape_of
from exactdraw.counts.backend import CountsBackend
from exactdraw.counts.law import Law

Results = tuple[Array, ...]


def shared(be: CountsBackend, fn: Callable[[CountsBackend, Law], Results], law: Law) -> Results:
    """`fn(be, law)`, whose results all start with the batch axes, by way of a table if smaller."""
    xp, batch, like = be.xp, law.batch_shape, law.coins.given
    varying = [n for n in ("at_least", "at_most") if math.prod(shape_of(getattr(law, n))) > 1]
    # A bad bound is -1 or m + 1, and needs its blank result too.
    entries, rows = law.coins.size + 3, law.coins.shape[:-1]
    if math.prod(batch) <= entries * math.prod(rows) or (len(varying) == 2 and not law.exact):
        return fn(be, law)
    counts = xp.reshape(arange(be, entries, like) - 1, (entries, *(1,) * len(batch)))
    tables = fn(be, replace(law, **dict.fromkeys(varying, counts)))  # type: ignore[arg-type]
    bound = xp.clip(getattr(law, varying[0]), -1, entries - 2)
    index = xp.reshape((bound + 1) * math.prod(rows) + row_numbers(be, rows, batch, like), (-1,))

    def look_up(table: Array) -> Array:
        event = shape_of(table)[1 + len(batch) :]
        return xp.reshape(xp.reshape(table, (-1, *event))[index], (*batch, *event))

    return tuple(look_up(table) for table in tables)
