"""Evidence that a target is not concave. The lack of it is no proof that a target is."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from exactdraw.backend import Array, Backend
from exactdraw.envelope.target import (
    NEGLIGIBLE,
    Tangent,
    Target,
    column,
    evaluate,
    horizon,
    tangent,
)

if TYPE_CHECKING:
    from exactdraw.envelope.search import Survey

# Distances beyond each flank, in spans. Each sparse one is 4.3 times as far from the mode as the
# point before, which is near enough for their tangents to betray a like mode between them.
_SPARSE, _DENSE = np.array([1.7, 8.7]), np.geomspace(0.125, 512, 64)


def broken(be: Backend, tangents: Tangent, top: Array, span: Array, slack: Array) -> Array:
    """Whether neighbours among ascending `tangents` contradict concavity, where there is mass."""
    xp = be.xp
    left, right = tangents.neighbours()
    # Between close points only the slopes can show a gentle bend.
    bends = (right.slope - left.slope) / (1 / span + xp.abs(left.slope)) > slack
    matters = xp.maximum(left.value, right.value) > top - NEGLIGIBLE
    return xp.any(matters & (bends | _clash(be, left, right, top, slack)), axis=0)


def probe(
    be: Backend, target: Target, found: "Survey", inside: tuple[Array, Array], thrifty: bool
) -> tuple[Array, Any]:
    """Which lanes are not concave, as with a heavy tail or a second mode, and the evaluations.

    Draws seldom go where the hull is low, so they alone would miss these. A `thrifty` search looks
    closely only if a few far tangents show that the fall slackens. That is no verdict in itself,
    as a clamp inside log_density does the same and does no harm.
    """
    xp, flanks, top, slack = be.xp, found.flanks, found.centre.value, found.slack
    outward = column(be, [-1, 1], top) * found.span
    bent = broken(be, found.tangents(be), top, found.span, slack)

    def beyond(distances: Any) -> tuple[Array, Array]:
        x = xp.clip(flanks.x + column(be, distances, outward) * outward, *inside)
        return x, (x < found.limits[0]) | (x > found.limits[1])

    def look_closely() -> tuple[Array, int]:
        x, past_limit = beyond(_DENSE)
        value = evaluate(be, target, x)
        escapes = (past_limit | (value > flanks.at(x) + slack)) & (value > top - NEGLIGIBLE)
        rises = value[1:] - value[:-1] > 1 + 1e-3 * xp.abs(top - value[1:])
        evidence = xp.any(escapes, axis=(0, 1)) | xp.any(rises, axis=(0, 1))
        return bent | evidence, 2 * (thrifty * len(_SPARSE) + len(_DENSE))

    if not thrifty:
        return look_closely()
    x, past_limit = beyond(_SPARSE)
    far = tangent(be, target, x, found.centre.x)
    near = Tangent(xp.concat([flanks.parts[:, None], far.parts[:, :-1]], axis=1))
    suspect = _clash(be, near, far, top, slack) | (past_limit & (far.value > -math.inf))
    suspect = xp.any(suspect & ((found.fault == 0) & ~bent))
    return be.cond(suspect, look_closely, lambda: (bent, 2 * len(_SPARSE)))


def _clash(be: Backend, one: Tangent, other: Tangent, top: Array, slack: Array) -> Array:
    """Whether either point lies above the other's tangent, by more than rounding."""
    xp = be.xp
    excess = xp.maximum(other.value - one.at(other.x), one.value - other.at(one.x))
    depth = xp.clip(top - xp.minimum(one.value, other.value), 0.0, horizon(be, top))
    return excess > slack + 1e-3 * depth
