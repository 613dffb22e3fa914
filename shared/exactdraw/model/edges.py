"""Mass that lies closer to a bound than the dtype resolves.

A Gamma, Beta or Dirichlet density is a power of the distance to its bound, and with a small power
much of its mass is out of reach: in float32, a tenth of Beta(0.1, 0.1) rounds to 1. So one value
near the bound, the edge, stands for all beyond it, and has their whole mass. On the unconstrained
scale the density goes on past the edge as the exponential tail that it is, and a value at the edge
enters that tail at a random depth.
"""

import math
from typing import Any, NamedTuple

from exactdraw.backend import Array, Backend
from exactdraw.model.factors import Factor
from exactdraw.model.families import Family
from exactdraw.tracing import graph
from exactdraw.tracing.graph import Node


class Edge(NamedTuple):
    side: int
    """-1 at the low end and 1 at the high end."""
    value: float
    free: float
    """Its place on the unconstrained scale, or its log in a simplex."""
    power: Node
    """The rate of the exponential tail."""

    def holds(self, value: Array) -> Array:
        """Whether each element of a site's value is at the edge."""
        return value <= self.value if self.side < 0 else value >= self.value


def edges_of(be: Backend, factor: Factor, dtype: Any) -> list[Edge]:
    """The edges of a latent factor, of which most families have none."""
    family = factor.family
    if family not in (Family.GAMMA, Family.INVERSE_GAMMA, Family.BETA, Family.DIRICHLET):
        return []
    if any(node.depends_on(factor.value.inputs) for node in factor.parameters.values()):
        return []  # In a chain, each element's tail would depend on how deep the last one lies.
    info = be.xp.finfo(dtype)
    tiny = 1024 * float(info.smallest_normal)
    gap = 8 * float(info.eps)

    def power(parameter: str, shift: int = -1) -> Node:
        def weighted(shape: Array, weight: Array) -> Array:
            return be.xp.where(weight == 0, 1.0, weight * (shape + shift) - shift)

        return graph.elementwise("edge", weighted, factor.parameters[parameter], factor.weight)

    if family is Family.INVERSE_GAMMA:
        return [Edge(1, 1 / tiny, -math.log(tiny), power("concentration", shift=1))]
    if family is Family.BETA:
        return [
            Edge(-1, tiny, math.log(tiny), power("concentration1")),
            Edge(1, 1 - gap, math.log((1 - gap) / gap), power("concentration0")),
        ]
    return [Edge(-1, tiny, math.log(tiny), power("concentration"))]


def tail_mass(be: Backend, edge: Edge, value: Node) -> Node:
    """The term that turns the density at the edge into the mass of the whole tail."""

    def log_mass(value: Array, power: Array) -> Array:
        return be.xp.where(edge.holds(value), -be.xp.log(power), 0.0)

    return graph.elementwise("edge", log_mass, value, edge.power)
