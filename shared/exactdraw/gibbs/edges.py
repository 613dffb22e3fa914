"""Mass that lies closer to a bound than the dtype resolves.

A Gamma or Beta density is a power of the distance to its bound, and with a small power much of its
mass is out of reach: in float32, a tenth of Beta(0.1, 0.1) rounds to 1. So one value near the
bound, the edge, stands for all beyond it. On the unconstrained scale the density goes on past the
edge as the exponential tail that it is, and a value at the edge enters that tail at a random depth.
"""

import math
from typing import Any, NamedTuple

from exactdraw.backend import Array, Backend
from exactdraw.gibbs.sites import Statement

# The parameters that give the power at 0 and at 1.
_POWERS = {"Gamma": ("concentration",), "Beta": ("concentration1", "concentration0")}


class _Edge(NamedTuple):
    side: int
    value: float
    free: float
    parameter: str


def has_edges(law: Any) -> bool:
    return bool(_parameters(law))


def depth_key(name: str) -> str:
    """The key among a model's inputs of the standard exponential depths of a site."""
    return f"<depth of {name}>"


def extend(
    be: Backend, statement: Statement, free: Array, depth: Array, fields: dict[str, Array]
) -> dict[str, Array]:
    """The `fields` of a site with the tails added. They must be those of `clip(free)`."""
    xp, value, weight, fields = be.xp, statement.value, statement.weight, dict(fields)
    for edge in _edges(be, statement):
        power = weight * getattr(statement.law, edge.parameter) + (1 - weight)
        beyond = xp.clip(edge.side * (free - edge.free), min=0.0)
        at_edge = edge.side * (value - edge.value) >= 0
        within = xp.astype(edge.free + edge.side * depth / power, value.dtype)
        fields["constrained"] = xp.where(beyond > 0, edge.value, fields["constrained"])
        fields["log_jacobian"] = fields["log_jacobian"] - power * beyond
        fields["unconstrained"] = xp.where(at_edge, within, fields["unconstrained"])
        # Moves of other sites see the whole tail's mass, and not only the density at its edge.
        fields["inside"] = fields["inside"] - xp.where(at_edge, xp.log(power), 0.0)
    return fields


def clip(be: Backend, statement: Statement, free: Array) -> Array:
    """`free`, moved back to the edges if the site has any."""
    for edge in _edges(be, statement):
        free = be.xp.where(edge.side * (free - edge.free) > 0, edge.free, free)
    return free


def _parameters(law: Any) -> tuple[str, ...]:
    return next((_POWERS[c.__name__] for c in type(law).__mro__ if c.__name__ in _POWERS), ())


def _edges(be: Backend, statement: Statement) -> list[_Edge]:
    info = be.xp.finfo(statement.value.dtype)
    tiny, gap = 1024 * float(info.smallest_normal), 8 * float(info.eps)
    places = (-1, tiny, math.log(tiny)), (1, 1 - gap, math.log((1 - gap) / gap))
    return [_Edge(*at, name) for at, name in zip(places, _parameters(statement.law), strict=False)]
