"""A beta-distributed probability that all the coins share, integrated out of their prior.

Given the share, the number of columns can only creep. Without it, the odds of one more column rest
on how many others are on (Ley and Steel 2009).
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from exactdraw.backend import Array, Key
from exactdraw.gibbs import variates
from exactdraw.model.families import Family
from exactdraw.model.host import Values
from exactdraw.model.model import Model, Role
from exactdraw.model.sites import Kind
from exactdraw.tracing.linearity import without_copies


class Share(NamedTuple):
    """The site `name`, with the parameters of its beta prior, and the number of coins."""

    model: Model
    name: str
    heads: float
    tails: float
    size: int

    def logit(self, others_on: Array) -> Array:
        """The log odds of one coin, given how many of the others are on."""
        others_off = self.size - 1 - others_on
        xp = self.model.be.xp
        return xp.log((self.heads + others_on) / (self.tails + xp.clip(others_off, min=0.0)))

    def redraw(self, key: Key, values: Values, on: Array) -> Values:
        """`values` with an exact draw of the share, given the coins."""
        be = self.model.be
        xp = be.xp
        count = xp.sum(on)
        shapes = xp.stack([self.heads + count, self.tails + (self.size - count)])
        heads, tails = xp.unstack(variates.log_gamma(be, key, shapes))
        share = xp.clip(be.sigmoid(heads - tails), max=1 - self.model.eps)
        for edge in self.model.edges[self.name]:
            share = xp.where(edge.holds(share), edge.value, share)
        site = self.model.sites[self.name]
        return values | {self.name: xp.astype(xp.reshape(share, site.shape), site.dtype)}


def find(model: Model, coins: str, names: Collection[str]) -> Share | None:
    """The one of `names` that is the probability of plain coins, and is used for nothing else."""
    factor = model.factors[coins]
    if model.sites[coins].kind is not Kind.COINS or factor.family is not Family.BERNOULLI:
        return None
    source = without_copies(factor.parameters["probs"])
    name = source.value if source.run is None and source.inputs else ""
    if name not in names or model.sites[name].size != 1 or model.parents(name):
        return None
    prior = model.factors[name]
    users = {term.site for term in model.terms_on([name]) if term.role is Role.DENSITY}
    weights = [model.known(each.weight) for each in (factor, prior)]
    if users - {name, coins} or not all(w is not None and np.all(w == 1) for w in weights):
        return None
    if prior.family not in (Family.BETA, Family.UNIFORM):
        return None
    parameters = [model.known(prior.parameters[each]) for each in prior.family.parameters]
    if any(x is None for x in parameters):
        return None
    first, second = (float(np.asarray(x).item()) for x in parameters)
    if prior.family is Family.UNIFORM:
        return (
            Share(model, name, 1, 1, model.sites[coins].size) if (first, second) == (0, 1) else None
        )
    return Share(model, name, first, second, model.sites[coins].size)
