"""Evidence that a target is not concave. The lack of it is no proof that a target is.

Draws seldom go where the hull is low, so they alone would miss a heavy tail or a second mode.
"""

import math

import numpy as np

from exactdraw.backend import Array, Backend
from exactdraw.envelope.search import Survey
from exactdraw.envelope.tangent import Tangent
from exactdraw.envelope.target import NEGLIGIBLE, Target, column, evaluate, horizon, interior, sides

# Distances beyond each flank, in spans.
_TAIL_DISTANCES = np.geomspace(0.125, 512, 64)
TAIL_PROBES = 2 * len(_TAIL_DISTANCES)
"""The evaluations that `probe_tails` makes in each lane."""


def tangents_bend(be: Backend, tangents: Tangent, top: Array, span: Array, slack: Array) -> Array:
    """Whether neighbours among ascending `tangents` contradict concavity, where there is mass.

    `top` is the value at the centre, and `span` and `slack` are those of the survey.
    """
    xp = be.xp
    left, right = tangents.neighbours()
    # Between close points only the slopes can show a gentle bend.
    slope_rises = right.slope - left.slope > slack * (1 / span + xp.abs(left.slope))
    matters = xp.maximum(left.value, right.value) > top - NEGLIGIBLE
    return xp.any(matters & (slope_rises | clash(be, left, right, top, slack)), axis=0)


def clash(be: Backend, one: Tangent, other: Tangent, top: Array, slack: Array) -> Array:
    """Whether either point lies above the other's tangent, by more than rounding."""
    xp = be.xp
    excess = xp.maximum(other.value - one.at(other.x), one.value - other.at(one.x))
    depth = xp.clip(top - xp.minimum(one.value, other.value), 0.0, horizon(be, top))
    return excess > slack + 1e-3 * depth


def probe_tails(be: Backend, target: Target, survey: Survey) -> tuple[Array, Array]:
    """Evaluate each lane far from its mode.

    Returns:
        Whether it has mass above the hull there or climbs again, and whether it stops being finite
        before it is negligible.
    """
    xp = be.xp
    top = survey.centre.value
    x, past_limit = beyond_flanks(be, target, survey, _TAIL_DISTANCES)
    value = evaluate(be, target, x)
    above_hull = past_limit | (value > survey.flanks.at(x) + survey.slack)
    escapes = above_hull & (value > top - NEGLIGIBLE)
    previous = xp.concat([survey.flanks.value[None], value[:-1]])
    climbs = value - previous > 1 + 1e-3 * xp.abs(top - value)
    ends_early = (value == -math.inf) & (previous > top - NEGLIGIBLE)
    return xp.any(escapes | climbs, axis=(0, 1)), xp.any(ends_early, axis=(0, 1))


def beyond_flanks(
    be: Backend, target: Target, survey: Survey, distances: np.ndarray
) -> tuple[Array, Array]:
    """Points so many spans beyond the flanks, and whether the support seemed to end before them.

    The axes of both are the distance, the side and the lane.
    """
    outward = sides(be, survey.span) * survey.span
    x = survey.flanks.x + column(be, distances, outward) * outward
    x = be.xp.clip(x, *interior(be, target))
    return x, (x < survey.limits[0]) | (x > survey.limits[1])
