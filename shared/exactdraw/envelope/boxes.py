"""Boxes of equal area under a squeeze, and the thin remainder between them and the hull.

A draw from a box needs one random word, no search and no logarithm. If F is the cdf of a
log-concave density f, then f / F decreases, so f(a) (b - a) >= F(a) log(F(b) / F(a)), and likewise
from the right. One grid of quantiles therefore leaves room for the same box under every squeeze.
"""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from exactdraw.backend import Array, Backend, Key
from exactdraw.envelope import hull as hulls
from exactdraw.envelope.tangents import TangentSet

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
    share: Array
    """The remainder's part of the whole area."""


def build(be: Backend, tangents: TangentSet) -> Boxes:
    xp, origin = be.xp, tangents.centre.x
    x, value, slope = tangents.points.parts
    x, value = x - origin, value - tangents.centre.value
    squeeze = hulls.of_chords(be, x, value)
    edges, _ = hulls.quantiles(be, squeeze, be.asarray(_grid(), x))
    log_area = be.logsumexp(squeeze.log_mass) + math.log(_AREA)
    left, right = edges[:-1], edges[1:]
    floor = xp.exp(log_area) / (right - left)

    # Above each box, a flat lid that clears one tangent. Beyond the boxes, the hull itself.
    hull = hulls.build(be, x, value, slope, *xp.unstack(tangents.limits - origin))
    piece = be.searchsorted(hull.edges[1:-1], (left + right) / 2)
    at, height, rate = be.take(xp.stack([x, value, slope]), piece)
    lid = height + xp.maximum(rate * (left - at), rate * (right - at))
    log_room = xp.log(xp.maximum(xp.exp(lid) - floor, 1e-7 * floor))
    tails = xp.minimum(hull.edges, edges[0]), xp.maximum(hull.edges, edges[-1])
    remainder = hulls.from_lines(
        be,
        xp.concat([tails[0], edges[1:-1], tails[1]]),
        xp.concat([x, left, x]),
        xp.concat([value, log_room, value]),
        xp.concat([slope, xp.zeros_like(left), slope]),
    )
    share = be.sigmoid(be.logsumexp(remainder.log_mass) - log_area - math.log(_BOXES))
    none = xp.zeros_like(x)
    return Boxes(origin, edges, remainder, xp.concat([none, floor, none]), share)


def draw(be: Backend, boxes: Boxes, key: Key, count: int) -> Array:
    """Points spread evenly over the area of the boxes."""
    xp, edges, (key, fine_key) = be.xp, boxes.edges, be.split(key)
    words, width = be.bits(key, (count,), edges), edges[1:] - edges[:-1]
    fine = be.uniform(fine_key, (count,), edges) if edges.dtype == xp.float64 else None

    def place() -> Array:
        box = words & (_BOXES - 1)
        x = xp.astype(words, edges.dtype) if fine is None else fine - 0.5
        x *= be.take(width * 2.0**-32 if fine is None else width, box)
        x += be.take((edges[1:] + edges[:-1]) / 2, box)
        x += boxes.origin
        return x

    # The branch also keeps XLA from fusing the words with the look-ups, at thrice the cost.
    return be.cond(boxes.share < 1, place, lambda: xp.zeros_like(words, dtype=edges.dtype))


def propose(be: Backend, boxes: Boxes, u: Array) -> tuple[Array, Array, Array]:
    """From 4 rows of uniforms: remainder points, their log heights, and box draws before each."""
    xp = be.xp
    x, log_room, piece = hulls.propose_many(be, boxes.remainder, u[0], u[1])
    level = xp.log(be.take(boxes.floor, piece) + u[2] * xp.exp(log_room))
    skipped = xp.clip(xp.log(u[3]) / xp.log1p(-boxes.share), max=2.0**20)
    return x + boxes.origin, level, xp.astype(skipped, xp.int32)


@cache
def _grid() -> Any:
    """Quantiles, symmetric about 1/2, of which neighbours satisfy F log(F' / F) >= the area."""
    half = [0.5]
    for _ in range(_BOXES // 2):
        lower = half[-1] - _AREA
        for _ in range(40):
            lower = half[-1] * math.exp(-_AREA / lower)
        half.append(lower)
    return np.concatenate([half[::-1], 1 - np.array(half[1:])])
