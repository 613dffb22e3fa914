"""Boxes of equal area under a squeeze, and the thin remainder between them and the hull.

As in the table method of Ahrens (1995), a draw from a box needs one random word, no search and no
logarithm. If F is the cdf of a log-concave density f, then f / F decreases, so
f(a) (b - a) >= F(a) log(F(b) / F(a)), and likewise from the right. One grid of quantiles therefore
leaves room for the same box under every squeeze.
"""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from exactdraw.backend import Array, Backend, Key
from exactdraw.envelope import hull as hulls
from exactdraw.envelope.tangent_set import TangentSet

_BOXES = 2048
_AREA = 1 / (_BOXES + 10)
"""The share of the squeeze in each box. The ten to spare are lost in the tails."""


class Boxes(NamedTuple):
    """Positions are measured from `origin`, and heights from the value there."""

    origin: Array
    edges: Array
    remainder: hulls.Hull
    floor: Array
    """The height of the box under each piece of the remainder."""
    remainder_share: Array
    """The remainder's part of the whole area."""


def build(be: Backend, tangents: TangentSet) -> Boxes:
    """The boxes under the squeeze of `tangents`, and what is left of their hull."""
    xp = be.xp
    origin = tangents.centre.x
    x, value, slope = tangents.points.parts
    x = x - origin
    value = value - tangents.centre.value
    limits = tangents.limits - origin

    squeeze = hulls.of_chords(be, x, value)
    edges, _ = hulls.quantiles(be, squeeze, be.asarray(_quantile_grid(), x))
    left = edges[:-1]
    right = edges[1:]
    area = _AREA * xp.sum(xp.exp(squeeze.log_mass))
    floor = area / (right - left)

    # Above each box the remainder has a flat lid that clears one tangent.
    crossings = hulls.crossings(be, x, value, slope)
    piece = be.searchsorted(crossings, (left + right) / 2)
    touch, height, rate = be.take(xp.stack([x, value, slope]), piece)
    lid = height + xp.maximum(rate * (left - touch), rate * (right - touch))
    log_room = xp.log(xp.maximum(xp.exp(lid) - floor, 1e-7 * floor))

    # Beyond the boxes it is the hull itself.
    hull_edges = xp.concat([limits[:1], crossings, limits[1:]])
    left_tail = xp.minimum(hull_edges, edges[0])
    right_tail = xp.maximum(hull_edges, edges[-1])
    remainder = hulls.from_lines(
        be,
        edges=xp.concat([left_tail, edges[1:-1], right_tail]),
        points=xp.concat([x, left, x]),
        values=xp.concat([value, log_room, value]),
        slopes=xp.concat([slope, xp.zeros_like(left), slope]),
    )
    remainder_area = xp.sum(xp.exp(remainder.log_mass))
    share = remainder_area / (remainder_area + _BOXES * area)
    no_floor = xp.zeros_like(x)
    return Boxes(origin, edges, remainder, xp.concat([no_floor, floor, no_floor]), share)


def draw(be: Backend, boxes: Boxes, key: Key, count: int) -> Array:
    """`count` points spread evenly over the area of the boxes."""
    xp = be.xp
    edges = boxes.edges
    middle = (edges[1:] + edges[:-1]) / 2
    # In float32 the word that picks a box also places the point. In float64 that is too coarse.
    is_double = edges.dtype == xp.float64
    width = (edges[1:] - edges[:-1]) * (1.0 if is_double else 2.0**-32)

    def draw_chunk(size: int) -> Array:
        word_key, offset_key = be.split(key)
        words = be.bits(word_key, (size,), edges)
        uniforms = be.uniform(offset_key, (size,), edges) if is_double else None

        def place() -> Array:
            box = words & (_BOXES - 1)
            x = xp.astype(words, edges.dtype) if uniforms is None else uniforms - 0.5
            x *= be.take(width, box)
            x += be.take(middle, box)
            x += boxes.origin
            return x

        # The branch also keeps XLA from fusing the words with the look-ups, at thrice the cost.
        usable = boxes.remainder_share < 1
        return be.cond(usable, place, lambda: xp.zeros_like(words, dtype=edges.dtype))

    if be.traces_loops:
        return draw_chunk(count)
    # Chunks are written in place: joining them afterwards would take as long as drawing them.
    samples: Any = xp.empty(count, dtype=edges.dtype)
    for start in range(0, count, be.chunks.draws):
        chunk = samples[start : start + be.chunks.draws]
        chunk[:] = draw_chunk(len(chunk))
    return samples


def propose(be: Backend, boxes: Boxes, key: Key, count: int) -> tuple[Array, Array, Array]:
    """`count` points of the remainder, their log heights, and the box draws due before each."""
    xp = be.xp
    u = be.uniform(key, (4, count), boxes.origin)
    x, log_room, piece = hulls.propose_many(be, boxes.remainder, u[0], u[1])
    height = xp.log(be.take(boxes.floor, piece) + u[2] * xp.exp(log_room))
    geometric = xp.log(u[3]) / xp.log1p(-boxes.remainder_share)
    return x + boxes.origin, height, xp.astype(xp.clip(geometric, max=2.0**20), xp.int32)


@cache
def _quantile_grid() -> np.ndarray:
    """Quantiles, symmetric about 1/2, of which neighbours satisfy F log(F' / F) >= the area."""
    half = [0.5]
    for _ in range(_BOXES // 2):
        lower = half[-1] - _AREA
        for _ in range(40):
            lower = half[-1] * math.exp(-_AREA / lower)
        half.append(lower)
    return np.concatenate([half[::-1], 1 - np.array(half[1:])])
