"""The prior of a site of coins: log odds, and bounds on the count within each cell.

A cell is a row of the site, or a group within a row.
"""

from typing import NamedTuple

import numpy as np

from exactdraw.backend import Array
from exactdraw.model.elements import Elements
from exactdraw.model.host import Values
from exactdraw.model.model import Model
from exactdraw.model.sites import Kind


class Odds(NamedTuple):
    """For each active coin, its log odds and the bounds of its cell."""

    logits: Array
    at_least: Array
    at_most: Array


def has_odds(model: Model, name: str) -> bool:
    """Whether log odds and bounds that are free of the coins describe their prior."""
    parameters = model.factors[name].parameters
    return "logits" in parameters and not any(p.depends_on([name]) for p in parameters.values())


def cells(coins: Elements) -> np.ndarray:
    """The cell of each active coin. Coins without bounds are each a cell of their own."""
    (name,) = coins.names
    site = coins.model.sites[name]
    if site.kind is not Kind.SUBSET:
        return np.arange(coins.size)
    width = site.shape[-1]
    groups = np.zeros(width, int) if site.groups is None else np.asarray(site.groups)
    rows = np.arange(site.size // width).reshape(*site.shape[:-1], 1)
    return np.unique(coins.spread({name: rows * (groups.max() + 1) + groups}), return_inverse=True)[
        1
    ]


def logits(model: Model, values: Values, name: str) -> Array:
    """The log odds with the statement's weight, in a shape that broadcasts with the site."""
    xp = model.be.xp
    factor = model.factors[name]
    weight = model.get(values, factor.weight)
    return weight * xp.where(weight == 0, 0.0, model.get(values, factor.parameters["logits"]))


def odds(coins: Elements, values: Values) -> Odds:
    """The prior of a site that `has_odds`, given the other sites."""
    model = coins.model
    (name,) = coins.names
    site = model.sites[name]

    def bound(which: str) -> Array:
        found = model.get(values, model.factors[name].parameters[which])
        if site.groups is None or found.shape[-1:] in [(), (1,)]:
            return found if site.groups is not None else found[..., None]
        return found[..., model.index(np.asarray(site.groups))]

    bounds = (bound("at_least"), bound("at_most")) if site.kind is Kind.SUBSET else (0, 1)
    return Odds(*(coins.join({name: x}) for x in (logits(model, values, name), *bounds)))
